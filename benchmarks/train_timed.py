"""framesift's side of the rates in `cases/training.py`, each in a process of its own so that its memory shows.

    python -m benchmarks.train_timed train STORE QUESTIONS RUN_DIR MODEL FEATURES
    python -m benchmarks.train_timed load STORE {framesift,zarr} WORKERS

`train` prints questions a second, in the steps alone and over a whole epoch. `load` prints videos a second.
"""

import sys
import time
from contextlib import suppress

import numpy as np
import torch
import zarr

from framesift import models

WARM_STEPS = 8  # also enough for the last epoch's checkpoints to be written
READ_AHEAD = 12  # an epoch's last steps have no reading left to do


def train(store, questions, run_dir, model, features):
    """Times one whole epoch, from a step to the same step of the next, so with its validation and checkpoints."""
    epoch, times = 2 if torch.cuda.is_available() else 1, []  # a GPU's first epoch records its graphs

    def note(now):
        marks = [(epoch, WARM_STEPS), (epoch, now.steps - READ_AHEAD), (epoch + 1, WARM_STEPS)]
        if (now.epoch, now.step) in marks:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times.append(time.perf_counter())
        if len(times) == len(marks):
            in_steps = (now.steps - READ_AHEAD - WARM_STEPS) * now.run.settings.batch_size / (times[1] - times[0])
            print(in_steps, now.run.manifest.counts["train"] / (times[2] - times[0]))
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        models.train(store, questions, run_dir, model=model, features=features, word_vectors="none", on_progress=note)


class PlainDataset(torch.utils.data.Dataset):
    def __init__(self, store):
        group = zarr.open_group(store, mode="r")
        self.rows, self.arrays = np.flatnonzero(group["valid"][:]), [group["appearance"], group["motion"]]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        return [torch.from_numpy(array[self.rows[number]]).float() for array in self.arrays]


def load(store, reader, workers):
    dataset = {"framesift": models.Dataset, "zarr": PlainDataset}[reader](store)
    started = time.perf_counter()
    for _ in torch.utils.data.DataLoader(dataset, 32, shuffle=True, num_workers=int(workers)):
        pass
    print(len(dataset) / (time.perf_counter() - started))


if __name__ == "__main__":
    {"train": train, "load": load}[sys.argv[1]](*sys.argv[2:])
