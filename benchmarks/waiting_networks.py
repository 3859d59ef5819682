"""`extract` with a stand-in for a GPU, to show what the cores could feed one: python -m benchmarks.waiting_networks.

Its arguments are VIDEOS and STORE. It prints the main process's milliseconds of processor time a video, and videos a
second. Both count from when the job is under way.
"""

import sys
import time

import numpy as np

from benchmarks.interfaces import SEEDED
from framesift.pipeline import extract
from framesift.pipeline.worker.lanes import Inference

WARM_VIDEOS = 10


class WaitingNetwork:
    """Costs the host what `CudaNetwork` does: a copy of the pixels in, and one of the features out."""

    batch, precision = 32, "float32"

    def __init__(self, stream):
        rng, shape = np.random.default_rng(0), (self.batch, *stream.shape)
        self.stream, self.output = stream, (rng.random(shape) * (rng.random(shape) > 0.81)).astype("f2")
        self.input = np.zeros((self.batch, len(stream.offsets), 3, stream.size, stream.size), np.uint8)

    def run(self, samples):
        np.stack(samples, out=self.input[: len(samples)])
        time.sleep(0.002)
        return list(self.output[: len(samples)].copy())


def main(videos, store):
    def clocks():
        return np.array([time.process_time(), time.perf_counter()])

    def note(progress):
        if progress.done == WARM_VIDEOS:
            started.append(clocks())

    started = []
    Inference._networks = lambda self, name, *_: dict.fromkeys(self.devices, WaitingNetwork(self.streams[name]))
    report = extract(videos, store, on_progress=note, **SEEDED)
    processor, wall = (clocks() - started[0]) / (report.extracted - WARM_VIDEOS)
    print(1000 * processor, 1 / wall)


if __name__ == "__main__":
    main(*sys.argv[1:])
