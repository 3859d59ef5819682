"""What the benchmarks of question answering's accuracy share: their command line, and folds of real clips."""

import argparse
import csv
import os
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import hardware
from framesift.schemas.questions import read_questions

FOLDS, SEEDS = 5, (0, 1, 2)
SAMPLES = 4  # half the paper's, which halves the time


def chosen_case(description, name, functions, *switches):
    """The function that the command line names, and its arguments."""
    cases = {function.__name__.replace("_", "-"): function for function in functions}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--work", type=Path, default=Path("build", name))
    for switch in switches:
        parser.add_argument(switch, action="store_true")
    arguments = parser.parse_args()
    print(hardware())
    return cases[arguments.case], arguments


def data(*parts):
    return Path(os.environ["FRAMESIFT_DATA"], *parts)


def in_folds(questions, folds):
    """A table for each fold to be tested in. The next fold validates, so the test fold has no say."""
    for fold in range(FOLDS):
        splits = {fold: "test", (fold + 1) % FOLDS: "val"}
        yield [replace(row, split=splits.get(folds[row.video], "train")) for row in questions]


def fight_tables():
    file = data("videos", "fight", "questions.csv")
    with file.open() as lines:
        folds = {row["video"]: int(row["fold"]) % FOLDS for row in csv.DictReader(lines)}
    return list(in_folds(read_questions(file), folds))


def msvd_questions():
    return [row for file in sorted(data("annotations", "msvd-qa").glob("*_qa.json")) for row in read_questions(file)]


def youtube_video(clip):
    """That an MSVD clip was cut from."""
    return clip[:11]


def msvd_folds(questions):
    """Clips of one YouTube video share a fold."""
    sources = sorted({youtube_video(row.video) for row in questions})
    return {row.video: sources.index(youtube_video(row.video)) % FOLDS for row in questions}
