"""Scoring a run on held-out questions, beside a guess that never sees the video."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from framesift.models.devices import resolve_devices
from framesift.models.qa.batches import encode
from framesift.models.qa.feature_source import FeatureSource
from framesift.models.qa.matching import in_store, with_store_ids
from framesift.models.qa.prediction import predict
from framesift.models.qa.run import Run, open_run
from framesift.models.qa.tasks import UNKNOWN_ANSWER
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.questions import SPLITS, Question
from framesift.schemas.questions.formats import SPLIT_NAMES
from framesift.schemas.questions.selection import assign_splits, select_task
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.storage import Location, read_if_present, redact, write_file
from framesift.schemas.store import as_store

PREDICTION_FORMATS = (".csv", ".jsonl")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Prediction(msgspec.Struct, frozen=True):
    video: str
    question: str
    type: str
    answer: str
    prediction: str
    probability: float | None
    correct: bool


@dataclass(frozen=True)
class Report:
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
    on_training_videos: int  # questions about videos that the run was trained on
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
        text = io.StringIO()
        rows = [Prediction.__struct_fields__, *map(msgspec.structs.astuple, self.predictions)]
        csv.writer(text).writerows(map(_inert, row) for row in rows)
        return write_file(file, text.getvalue().encode("utf-8-sig"))


def evaluate(
    run: Run | Location,
    store: Store | Location,
    questions: Questions | None = None,
    *,
    split: str = "test",
    skip_missing: bool = False,
    device: str = "auto",
) -> Report:
    """Scores the run's best checkpoint, by default on its own questions. `split` is train, val, test or all."""
    run, store, where = open_run(run), as_store(store), resolve_devices(device)[0]
    run.check_store(store)
    if questions is None and not (questions := run.read_questions()):
        raise UsageError(f"{run.folder} has no copy of its questions. Name their table.")
    asked = rows_of_split(run, store, as_rows(questions), split)
    rows = in_store(asked, store, skip_missing)
    model, task = run.best_model(where), run.task
    examples = encode(rows, run.vocabulary, task)
    # Each video is needed once, so keeping them all would only cost memory.
    features = FeatureSource(store, [row.video for row in rows], model, where, "stream")
    best = [ranking[0] for ranking in predict(model, rows, examples, features, run.settings.batch_size)[0]]
    answers, guesses = [answer for answer, _ in best], [task.guess(row) for row in rows]

    of_type = defaultdict(list)
    for number, row in enumerate(rows):
        of_type[row.type or row.question_word].append(number)
    types = sorted(of_type, key=lambda name: (-len(of_type[name]), name))

    def by_type(given: Sequence[str]) -> dict[str, float]:
        return {t: task.figure([given[i] for i in of_type[t]], [rows[i] for i in of_type[t]]) for t in types}

    return Report(
        split=SPLIT_NAMES.get(split.lower(), "all"),
        metric=task.metric,
        figure=task.figure(answers, rows),
        prior=task.figure(guesses, rows),
        questions=len(rows),
        by_type=by_type(answers),
        prior_by_type=by_type(guesses),
        questions_by_type={name: len(of_type[name]) for name in types},
        skipped=len(asked) - len(rows),
        unknown_answers=sum(example.target == UNKNOWN_ANSWER for example in examples),
        on_training_videos=_on_training_videos(run, store, rows),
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


def rows_of_split(run: Run, store: Store, questions: Sequence[Question], split: str) -> list[Question]:
    """Rows with no split follow the run's own. One about a video that the run never met is a test row."""
    if split.lower() not in (*SPLIT_NAMES, "all"):
        raise UsageError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}, all.")
    _, rows = select_task(questions, run.settings.task)
    rows = assign_splits(with_store_ids(rows, store), run.manifest.splits, otherwise="test")
    if chosen := [row for row in rows if split.lower() == "all" or row.split == SPLIT_NAMES[split.lower()]]:
        return chosen
    present = " and ".join(name for name in SPLITS if any(row.split == name for row in rows))
    raise FramesiftError(f"The table has no {split} questions, only {present}. Pick one with --split.")


def _on_training_videos(run: Run, store: Store, rows: Sequence[Question]) -> int:
    """Under any name, since a copy of a training video is not held out either."""
    contents = store.content_hashes()
    trained = {contents.get(video) or video for video, split in run.manifest.splits.items() if split == "train"}
    return sum((contents[row.video] or row.video) in trained for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
