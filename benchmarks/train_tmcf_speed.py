"""`framesift train --model tmcf` and `framesift compare`, each beside the plain script for the same work.

    python -m benchmarks.train_tmcf_speed {train,compare} [--questions N] [--videos N] [--epochs N]

train    one run: an epoch after the first, with its validation and checkpoints, and the whole run with its test
compare  two fusions with two seeds: the whole commands, and `compare` once more when all is finished

The store has the `tmcf` recipe's shapes, and the questions are like MSVD-QA's in length and in their splits' sizes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from benchmarks import train_plain_tmcf as plain
from benchmarks.harness import hardware, print_table
from benchmarks.train_speed import QUESTIONS_A_VIDEO, make_questions
from framesift.models import evaluate, train
from framesift.schemas.questions import write_questions
from tests.stores import write_store

SHAPE, FUSIONS, SEEDS = (20, 4096), ("add", "tmcf"), 2


def make_data(folder, count, videos):
    rng = np.random.default_rng(0)
    *questions, _ = make_questions(count, videos, rng)
    validation = questions[count:]
    first = videos + len(validation) // QUESTIONS_A_VIDEO + 1
    for number, question in enumerate(2 * validation):
        questions.append(replace(question, video=f"{first + number // QUESTIONS_A_VIDEO}.mp4", split="test"))
    write_questions(questions, folder / "questions.parquet")
    some = [(rng.random(SHAPE) * (rng.random(SHAPE) > 0.81)).astype(np.float16) for _ in range(16)]
    ids = sorted({question.video for question in questions})
    write_store(folder / "store", {v: {"appearance": some[i % 16], "motion": some[-i % 16]} for i, v in enumerate(ids)})
    return folder / "store", folder / "questions.parquet"


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_training(store, table, folder, epochs):
    theirs, ends = [], []

    def note(progress):
        if progress.finished:
            ends.append(time.perf_counter())

    def ours():
        run = train(store, table, folder / "run", model="tmcf", epochs=epochs, word_vectors="none", on_progress=note)
        evaluate(run, store, table)

    whole = seconds_of(lambda: plain.fit(plain.Data(store, table), "tmcf", 0, epochs, folder / "pt", theirs.append))
    return [["the whole run", whole, seconds_of(ours)], ["an epoch", fmean(theirs[1:]), fmean(np.diff(ends))]]


def time_comparing(store, table, folder, epochs):
    def command(*arguments):
        line = [sys.executable, "-m", *map(str, arguments)]
        return seconds_of(lambda: subprocess.run(line, check=True, capture_output=True))

    theirs = command(plain.__name__, store, table, folder / "plain", epochs, SEEDS, *FUSIONS)
    ours = ["framesift.cli", "compare", store, table, folder / "runs", *(f"fusion={name}" for name in FUSIONS)]
    ours += ["--model", "tmcf", "--epochs", epochs, "--seeds", SEEDS, "--word-vectors", "none"]
    return [["the whole command", theirs, command(*ours)], ["run again", theirs, command(*ours)]]


def main():
    cases = {"train": (time_training, 5120, 1200), "compare": (time_comparing, 1920, 300)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--questions", type=int)
    parser.add_argument("--videos", type=int)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    measure, questions, videos = cases[arguments.case]
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        data = make_data(Path(scratch), arguments.questions or questions, arguments.videos or videos)
        rows = measure(*data, Path(scratch), arguments.epochs)
    print_table(["seconds", "plain", "framesift", "times as fast"], [[*row, row[1] / row[2]] for row in rows])


if __name__ == "__main__":
    main()
