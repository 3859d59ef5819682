"""A run's score, with a few right and wrong answers to look at."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from framesift.models.qa.run import Run
from framesift.models.qa.scoring.answers import Answer, answer
from framesift.models.qa.scoring.evaluation import Evaluation, score
from framesift.models.qa.scoring.selection import select
from framesift.schemas import Store
from framesift.schemas.questions import Question, Questions
from framesift.schemas.store.care.statistics import seeded_sample

CASES = 4  # of each kind
MOST_VIDEOS = 3000  # enough for the whole test sets of MSVD-QA and MSRVTT-QA


@dataclass(frozen=True)
class Case:
    question: Question
    answer: Answer
    is_from_training: bool = False  # the run was trained on its video, under whatever name


@dataclass(frozen=True)
class Review:
    evaluation: Evaluation
    videos: int  # in the split; beyond MOST_VIDEOS, the evaluation is of a sample
    right: list[Case]
    wrong: list[Case]


def review(run: Run, store: Store, questions: Questions, *, split: str = "test", device: str = "auto") -> Review:
    """`split` is train, val, test or all. Questions about videos that the store lacks are skipped, and counted."""
    selection = select(run, store, questions, split)
    videos = sorted(video for video in {row.video for row in selection.rows} if video in store)
    left_out = set(videos) - set(seeded_sample(videos, MOST_VIDEOS))
    asked = [row for row in selection.rows if row.video not in left_out]
    evaluation = score(run, store, replace(selection, rows=asked), skip_missing=True, device=device)
    marked = list(zip((row for row in asked if row.video in store), evaluation.predictions, strict=True))

    def case(row: Question) -> Case:
        given = answer(run, store.pick(row.video, run.recipe.sampler.samples), row.question, row.choices, device=device)
        return Case(row, given, (selection.seen or {}).get(row.video) == "train")

    def some(correct: bool) -> list[Case]:
        return list(map(case, _varied([row for row, prediction in marked if prediction.correct == correct])))

    return Review(evaluation, len(videos), right=some(True), wrong=some(False))


def _varied(rows: Sequence[Question]) -> list[Question]:
    """A seeded sample that takes from each type in turn."""
    of_type = defaultdict(list)
    for row in random.Random(0).sample(rows, len(rows)):
        of_type[row.type_or_word].append(row)
    in_turn = chain.from_iterable(zip_longest(*(some[:CASES] for some in of_type.values())))
    return [row for row in in_turn if row is not None][:CASES]
