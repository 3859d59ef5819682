"""ResNet-50 features for each second, as a user would script it: python -m benchmarks.plain_timeline VIDEO OUT.npy"""

import sys

import numpy as np
import torch
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize
from torchvision.models import resnet50

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = resnet50().eval().to(device)
    network.fc = torch.nn.Identity()
    decoder = VideoDecoder(sys.argv[1], transforms=[Resize((224, 224))], num_ffmpeg_threads=0)  # on every core
    features = []
    with torch.inference_mode():
        for seconds in torch.arange(0.49, decoder.metadata.duration_seconds).split(32):
            frames = decoder.get_frames_played_at(seconds.tolist()).data
            features.append(network(((frames / 255 - MEAN) / STD).to(device)).half().cpu())
    np.save(sys.argv[2], torch.cat(features).numpy())
