"""framesift's side of the rates in `cases/training.py`, each in a process of its own so that its memory shows.

    python -m benchmarks.train_timed train STORE QUESTIONS RUN_DIR MODEL FEATURES
    python -m benchmarks.train_timed load STORE {framesift,zarr}

The last line is questions, or videos, a second.
"""

import sys
import time
from contextlib import suppress

import numpy as np
import torch
import zarr

from framesift import models

WARM_STEPS = 8  # also enough for the first epoch's checkpoints to be written


def train(store, questions, run_dir, model, features):
    """Times one whole epoch, from a step to the same step of the next, so with its validation and checkpoints."""
    first, times = 2 if torch.cuda.is_available() else 1, []  # a GPU's first epoch records its graphs

    def note(now):
        if now.epoch >= first and now.step == WARM_STEPS:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times.append(time.perf_counter())
        if len(times) == 2:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        models.train(store, questions, run_dir, model=model, features=features, word_vectors="none", on_progress=note)
    print(models.open_run(run_dir).manifest.counts["train"] / (times[1] - times[0]))


class PlainDataset(torch.utils.data.Dataset):
    def __init__(self, store):
        group = zarr.open_group(store, mode="r")
        self.rows, self.arrays = np.flatnonzero(group["valid"][:]), [group["appearance"], group["motion"]]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        return [torch.from_numpy(array[self.rows[number]]).float() for array in self.arrays]


def load(store, reader):
    dataset = {"framesift": models.Dataset, "zarr": PlainDataset}[reader](store)
    started = time.perf_counter()
    for _ in torch.utils.data.DataLoader(dataset, 32, shuffle=True, num_workers=torch.get_num_threads()):
        pass
    print(len(dataset) / (time.perf_counter() - started))


if __name__ == "__main__":
    {"train": train, "load": load}[sys.argv[1]](*sys.argv[2:])
