"""SigLIP embeddings as its model card and torchcodec's guide have a user write them. Prints videos a second.

Where torchcodec can't load, PyAV decodes. `--seeded` needs no download, and costs the same.
"""

import argparse
import time
from pathlib import Path

import av
import numpy as np
import torch
import transformers

MODEL, SAMPLES = "google/siglip2-base-patch16-224", 8

try:
    from torchcodec.decoders import VideoDecoder
except (ImportError, OSError, RuntimeError):
    VideoDecoder = None


def points(length):
    return [int((number + 0.5) * length / SAMPLES) for number in range(SAMPLES)]


def frames_of(path):
    if VideoDecoder:
        decoder = VideoDecoder(path)
        return decoder.get_frames_at(points(len(decoder))).data
    with av.open(path) as file:
        frames = list(file.decode(video=0))
    return [frames[point].to_ndarray(format="rgb24") for point in points(len(frames))]


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("--autocast", action="store_true")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.seeded:
        model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).eval()
        processor = transformers.SiglipImageProcessor(resample=2)
    else:
        model = transformers.SiglipVisionModel.from_pretrained(MODEL, use_kernels=False)
        processor = transformers.AutoImageProcessor.from_pretrained(MODEL)
    model.to(device)
    options.out.mkdir(exist_ok=True)
    videos, start = sorted(options.videos.iterdir()), time.perf_counter()
    for video in videos:
        pixels = processor(images=frames_of(video), return_tensors="pt").pixel_values.to(device)
        with torch.autocast(device, enabled=options.autocast):
            np.save(options.out / video.stem, model(pixels).pooler_output.half().cpu().numpy())
    print("torchcodec" if VideoDecoder else "PyAV", len(videos) / (time.perf_counter() - start))


main()
