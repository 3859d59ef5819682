"""Training speed through `framesift.models.train`, from a store, beside the plain trainer.

    python -m benchmarks.train_speed [--questions N] [--videos N] [--features stream]

The store has the `mstr` recipe's shapes, with 81% zeros as in real features. The questions have MSVD-QA's
vocabulary sizes, its share of validation questions, and lengths like its own; on a GPU, also its numbers of
questions and videos. The first epoch is a warm-up.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import train_plain as plain
from framesift.models import train
from framesift.models.devices import has_fast_bfloat16, resolve_devices
from framesift.schemas.questions import Question
from tests.stores import write_store

VALIDATION_SHARE = 6415 / 30933
QUESTIONS_A_VIDEO = 26


def make_store(path, videos, rng):
    shapes = {"appearance": (plain.SAMPLES, 4, 4, plain.CHANNELS), "motion": (plain.SAMPLES, plain.CHANNELS)}
    some = [
        {name: (rng.random(shape) * (rng.random(shape) > 0.81)).astype(np.float16) for name, shape in shapes.items()}
        for _ in range(16)
    ]
    return write_store(path, {f"{number}.mp4": some[number % len(some)] for number in range(videos)})


def make_questions(count, videos, rng):
    def question(video, answer, split):
        words = rng.integers(plain.WORDS, size=min(21, 3 + rng.negative_binomial(7, 0.61)))
        return Question(f"{video}.mp4", " ".join(f"w{word}" for word in words), f"a{answer}", split=split)

    validation = round(count * VALIDATION_SHARE)
    return [
        *(question(i % videos, i % plain.ANSWERS, "train") for i in range(count)),
        *(question(videos + i // QUESTIONS_A_VIDEO, i % plain.ANSWERS, "val") for i in range(validation)),
        question(0, 0, "test"),
    ]


def measure(store, questions, run_dir, epochs, **options):
    """Seconds an epoch after the first: in the steps alone, and with validation and checkpoints too."""
    last_step, finished = {}, {}

    def note(progress):
        if progress.finished:
            finished[progress.epoch] = time.perf_counter()
        elif progress.step == progress.steps:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            last_step[progress.epoch] = time.perf_counter()

    train(store, questions, run_dir, epochs=epochs, word_vectors="none", on_progress=note, **options)
    steps = np.mean([last_step[epoch + 1] - finished[epoch] for epoch in range(1, epochs)])
    return steps, (finished[epochs] - finished[1]) / (epochs - 1)


def main():
    device = resolve_devices()[0]
    on_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--questions", type=int, default=30933 if on_gpu else 1856)
    parser.add_argument("--videos", type=int, default=1200)
    parser.add_argument("--epochs", type=int, default=4 if on_gpu else 2)
    parser.add_argument("--features", nargs="+", default=["auto"])
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    questions = make_questions(arguments.questions, arguments.videos, rng)
    hardware = torch.cuda.get_device_name(device) if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, {'bfloat16' if has_fast_bfloat16(device) else 'float32'}, torch {torch.__version__}")
    # The better of two runs, so that a disturbance can't flatter us.
    baseline = max(plain.questions_per_second(device, steps=200 if on_gpu else 10) for _ in range(2))
    print(f"plain trainer: {baseline:,.0f} questions/s")
    with tempfile.TemporaryDirectory() as scratch:
        store = make_store(Path(scratch, "store"), 1 + max(int(q.video.split(".")[0]) for q in questions), rng)
        for place in arguments.features:
            times = measure(store, questions, Path(scratch, place), arguments.epochs, features=place)
            for name, seconds in zip(("steps", "with validation and checkpoints"), times, strict=True):
                rate = arguments.questions / seconds
                print(f"framesift, features {place}, {name}: {rate:,.0f} questions/s, {rate / baseline:.2f}×")


if __name__ == "__main__":
    main()
