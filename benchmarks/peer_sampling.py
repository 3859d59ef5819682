"""The paper's frames and clips through torchcodec, on one core: python -m benchmarks.peer_sampling KIND VIDEOS...

The last line is milliseconds a video. torchcodec is no dependency, since it needs the system's own FFmpeg.
"""

import sys
import time

import numpy as np
import torch
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

from framesift.pipeline.decoding.samplers import frames_around, measure_for, sample_points
from framesift.schemas import Sampler


def sample(path, kind):
    small, large = (VideoDecoder(path, transforms=[Resize((size, size))], num_ffmpeg_threads=1) for size in (112, 224))
    if kind == "uniform":  # which needs no look at the other frames
        points = sample_points(np.zeros(len(small) - 1), Sampler(kind))
        clips = small.get_frames_at(frames_around(points, tuple(range(-8, 8)), len(small)).flatten().tolist()).data
    else:
        video = small[:]
        points = sample_points(measure_for(Sampler(kind))(video[:, 1].numpy()), Sampler(kind))  # green for luma
        clips = video[frames_around(points, tuple(range(-8, 8)), len(video))]
    return clips, large.get_frames_at(points.tolist()).data


if __name__ == "__main__":
    torch.set_num_threads(1)
    kind, *paths = sys.argv[1:]
    start = time.perf_counter()
    for path in paths:
        sample(path, kind)
    print(1000 * (time.perf_counter() - start) / len(paths))
