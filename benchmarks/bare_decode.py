"""The ceiling on a GPU machine: decoding every frame on every core, and nothing else. Prints videos a second."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av


def decode(path):
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        return sum(1 for _ in container.decode(video=0))


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).iterdir())
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        start = time.perf_counter()
        list(pool.map(decode, paths))
        print(len(paths) / (time.perf_counter() - start))
