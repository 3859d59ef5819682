"""Times `framesift extract` beside its baseline, in one run: python -m benchmarks.extract CLIPS [--videos N]."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.harness import FRAMESIFT, SEEDED, find_clips, hardware, linked, print_table, run


def main():
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of videos, which are linked over and over")
    parser.add_argument("--videos", type=int, default=1620 if has_gpu else 27)
    parser.add_argument("--baseline-videos", type=int, help="fewer for the slow baseline; best a multiple of the clips")
    options = parser.parse_args()
    clips = find_clips(options.clips)

    with tempfile.TemporaryDirectory() as scratch:
        videos = linked(clips, options.videos, Path(scratch, "videos"))
        fewer = linked(clips, options.baseline_videos or options.videos, Path(scratch, "fewer"))
        loader = ["--workers", len(os.sched_getaffinity(0)), "--batch", 4, "--autocast"] if has_gpu else []
        plain = run(sys.executable, "-m", "benchmarks.plain_extract", fewer, Path(scratch, "plain"), *loader)
        ours = run(*FRAMESIFT, "extract", videos, Path(scratch, "store.zarr"), *SEEDED)
        cases = [("loader script" if has_gpu else "plain loop", plain, plain.last_number)]
        cases.append(("framesift extract", ours, ours.rate))
        if has_gpu:
            bare = run(sys.executable, "-m", "benchmarks.bare_decode", videos)
            cases.append(("bare decoding", bare, bare.last_number))

    print(f"{options.videos} videos on {hardware()}\n{ours.messages}")
    rows = [(name, rate, rate / plain.last_number, case.seconds, case.peak_gb) for name, case, rate in cases]
    print_table(["", "videos/s", "× baseline", "whole command, s", "peak GB"], rows)


if __name__ == "__main__":
    main()
