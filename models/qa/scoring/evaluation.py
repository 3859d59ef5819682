"""Scoring a run on held-out questions, beside a guess that never sees the video."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from framesift.models.hardware import resolve_devices
from framesift.models.qa.data.feature_source import FeatureSource, explaining_lack_of_memory
from framesift.models.qa.data.video_ids import in_store
from framesift.models.qa.run import Run, open_run
from framesift.models.qa.scoring.predictions import predict
from framesift.models.qa.scoring.selection import Selection, select
from framesift.models.qa.tasks import UNKNOWN_ANSWER
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.io import Location, read_if_present, redact, write_file
from framesift.schemas.io.tables import write_csv
from framesift.schemas.questions.table import Questions
from framesift.schemas.store.reader import as_store

PREDICTION_FORMATS = (".csv", ".jsonl")


class Prediction(msgspec.Struct, frozen=True):
    video: str
    question: str
    type: str
    answer: str
    prediction: str
    probability: float | None
    correct: bool


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns."""

    split: str
    metric: str  # "accuracy" or "mse"
    figure: float
    prior: float  # the same figure for a guess that never sees the video
    questions: int
    by_type: dict[str, float]
    prior_by_type: dict[str, float]
    questions_by_type: dict[str, int]
    skipped: int  # questions whose video isn't in the store
    unknown_answers: int  # questions whose answer the model can't give; they count as wrong
    on_training_videos: int | None  # questions about videos that the run was trained on; None if that can't be known
    on_validation_videos: int | None  # and about other videos that picked its best epoch
    other_figures: dict[str, float]
    predictions: list[Prediction] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """What `framesift evaluate --json` prints."""
        apart = ("metric", "figure", "other_figures", "predictions")
        rest = {name: value for name, value in vars(self).items() if name not in apart}
        return {self.metric: self.figure} | self.other_figures | rest

    def write_predictions(self, file: Location) -> None:
        """As CSV for a spreadsheet, or as JSON Lines, which keeps every text exactly."""
        check_predictions_file(file)
        if os.fspath(file).lower().endswith(".jsonl"):
            return write_file(file, msgspec.json.Encoder().encode_lines(self.predictions))
        rows = [Prediction.__struct_fields__, *map(msgspec.structs.astuple, self.predictions)]
        return write_file(file, write_csv(rows).encode("utf-8-sig"))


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


@explaining_lack_of_memory(on_gpu="Try --device cpu.", on_host="Close other programs, or use a larger machine.")
def score(run: Run, store: Store, asked: Selection, skip_missing: bool, device: str) -> Evaluation:
    rows, where = in_store(asked.rows, store, skip_missing), resolve_devices(device)[0]
    model, task = run.best_model(where), run.task
    # Each video is needed once, so keeping them all would only cost memory.
    features = FeatureSource(store, [row.video for row in rows], model, where, "stream")
    best = [ranking[0] for ranking in predict(model, rows, features, run.settings.batch_size)[0]]
    answers, guesses = [answer for answer, _ in best], [task.guess(row) for row in rows]

    of_type = defaultdict(list)
    for number, row in enumerate(rows):
        of_type[row.type or row.question_word].append(number)
    types = sorted(of_type, key=lambda name: (-len(of_type[name]), name))

    def by_type(given: Sequence[str]) -> dict[str, float]:
        return {t: task.figure([given[i] for i in of_type[t]], [rows[i] for i in of_type[t]]) for t in types}

    return Evaluation(
        split=asked.split,
        metric=task.metric,
        figure=task.figure(answers, rows),
        prior=task.figure(guesses, rows),
        questions=len(rows),
        by_type=by_type(answers),
        prior_by_type=by_type(guesses),
        questions_by_type={name: len(of_type[name]) for name in types},
        skipped=len(asked.rows) - len(rows),
        unknown_answers=task.targets(rows).count(UNKNOWN_ANSWER),
        on_training_videos=asked.count_seen_in("train"),
        on_validation_videos=asked.count_seen_in("val"),
        other_figures=task.other_figures(answers, rows),
        predictions=[
            Prediction(row.video, row.question, row.type, row.answer, answer, probability, row.is_answered_by(answer))
            for row, (answer, probability) in zip(rows, best, strict=True)
        ],
    )


def check_predictions_file(file: Location) -> None:
    if not os.fspath(file).lower().endswith(PREDICTION_FORMATS):
        raise UsageError(f"The name of a predictions file must end in {' or '.join(PREDICTION_FORMATS)}.")
    # A slip of the hand must not overwrite a question table.
    first_line = (read_if_present(file) or b"").partition(b"\n")[0]
    if first_line and not all(column.encode() in first_line for column in Prediction.__struct_fields__):
        raise FramesiftError(f"{redact(os.fspath(file))} exists, and holds no predictions. Choose another name.")
