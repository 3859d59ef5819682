"""Scoring a run on held-out questions, beside the best that can be done without the video."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import msgspec

from framesift.models.hardware import resolve_devices
from framesift.models.qa.data.video_ids import in_store
from framesift.models.qa.run import Run, open_run
from framesift.models.qa.scoring.intervals import Difference, Interval, Resampling
from framesift.models.qa.scoring.predictions import answer_all
from framesift.models.qa.scoring.prior import PriorKind, ask_prior
from framesift.models.qa.scoring.selection import Selection, select
from framesift.models.qa.tasks import UNKNOWN_ANSWER
from framesift.schemas import Store
from framesift.schemas.io import Location
from framesift.schemas.io.sheets import write_table
from framesift.schemas.questions.table import Questions
from framesift.schemas.questions.unanswered import check_destination
from framesift.schemas.store.reader import as_store


class Prediction(msgspec.Struct, frozen=True):
    video: str
    question: str
    type: str
    answer: str
    prediction: str
    probability: float | None
    correct: bool


class Marked(msgspec.Struct, frozen=True):
    """A value for each question."""

    model: list[float]
    prior: list[float]
    group: list[str]


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns."""

    split: str
    metric: str  # "accuracy" or "mse"
    figure: float
    interval: Interval | None  # the figure's 95% range; None with a single video or group
    prior: float  # the same figure without the video
    prior_kind: PriorKind
    prior_interval: Interval | None
    prior_val_figure: float | None  # by which it was chosen; None if the run has no blind model to choose
    difference: Difference  # the figure less the prior
    questions: int
    groups: int  # what the ranges rest on: videos, where clips of a file and the videos of a group count as one
    by_type: dict[str, float]
    prior_by_type: dict[str, float]
    questions_by_type: dict[str, int]
    skipped: int  # questions whose video isn't in the store
    unknown_answers: int  # questions whose answer the model can't give; they count as wrong
    on_training_videos: int | None  # questions about videos that the run was trained on; None if that can't be known
    on_validation_videos: int | None  # and about other videos that picked its best epoch
    in_seen_groups: int  # and about yet others that share a group with either, or are near copies of them
    other_figures: dict[str, float]
    predictions: list[Prediction] = field(repr=False)
    marks: Marked = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """What `framesift evaluate --json` prints."""
        apart = ("metric", "figure", "other_figures", "predictions", "marks")
        rest = {name: value for name, value in vars(self).items() if name not in apart}
        return {self.metric: self.figure} | self.other_figures | json.loads(msgspec.json.encode(rest))

    def write_predictions(self, file: Location) -> None:
        """As .csv, .xlsx, .jsonl or .parquet."""
        check_predictions_file(file)
        write_table(msgspec.to_builtins(self.predictions), file)


def evaluate(
    run: Run | Location,
    store: Store | Location,
    questions: Questions | None = None,
    *,
    split: str = "test",
    skip_missing: bool = False,
    device: str = "auto",
) -> Evaluation:
    """Scores the run's best checkpoint, by default on its own questions. `split` is train, val, test or all."""
    run, store = open_run(run), as_store(store)
    return score(run, store, select(run, store, questions, split), skip_missing, device)


def score(run: Run, store: Store, asked: Selection, skip_missing: bool, device: str) -> Evaluation:
    rows, where, task = in_store(asked.rows, store, skip_missing), resolve_devices(device)[0], run.task
    best, prior = answer_all(run, store, rows, where), ask_prior(run, store, rows, where)
    answers, groups = [answer for answer, _ in best], [asked.family[row.video] for row in rows]
    marks, resampling = Marked(task.marks(answers, rows), task.marks(prior.answers, rows), groups), Resampling(groups)

    of_type = defaultdict(list)
    for number, row in enumerate(rows):
        of_type[row.type_or_word].append(number)
    types = sorted(of_type, key=lambda name: (-len(of_type[name]), name))

    def by_type(of_each: Sequence[float]) -> dict[str, float]:
        return {name: fmean(of_each[number] for number in of_type[name]) for name in types}

    return Evaluation(
        split=asked.split,
        metric=task.metric,
        figure=fmean(marks.model),
        interval=resampling.interval(marks.model, task.metric),
        prior=fmean(marks.prior),
        prior_kind=prior.kind,
        prior_interval=resampling.interval(marks.prior, task.metric),
        prior_val_figure=prior.val_figure,
        difference=resampling.difference(marks.model, marks.prior),
        questions=len(rows),
        groups=resampling.count,
        by_type=by_type(marks.model),
        prior_by_type=by_type(marks.prior),
        questions_by_type={name: len(of_type[name]) for name in types},
        skipped=len(asked.rows) - len(rows),
        unknown_answers=task.targets(rows).count(UNKNOWN_ANSWER),
        on_training_videos=asked.count_seen_in("train"),
        on_validation_videos=asked.count_seen_in("val"),
        in_seen_groups=asked.count_only_related(),
        other_figures=task.other_figures(answers, rows, prior.answers),
        marks=marks,
        predictions=[
            Prediction(row.video, row.question, row.type, row.answer, answer, probability, row.is_answered_by(answer))
            for row, (answer, probability) in zip(rows, best, strict=True)
        ],
    )


def check_predictions_file(file: Location) -> None:
    check_destination(file, columns=Prediction.__struct_fields__)
