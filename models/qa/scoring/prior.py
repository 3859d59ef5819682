"""The best that can be done without the video: a simple guess or a trained blind model, as validation decided."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import torch

from framesift.models.qa.run import Run
from framesift.models.qa.run_files import PRIOR
from framesift.models.qa.scoring.predictions import answer_all
from framesift.models.qa.settings import TrainingSettings
from framesift.schemas import Store
from framesift.schemas.questions import Question

PriorKind = Literal["guess", "blind"]


class Prior(NamedTuple):
    kind: PriorKind
    val_figure: float | None  # None for a run from before there were blind models
    answers: list[str]


def ask_prior(run: Run, store: Store, rows: Sequence[Question], device: torch.device) -> Prior:
    """A tie goes to the guess."""
    guessed, sign = run.manifest.guess_figure, 1 if run.task.higher_is_better else -1
    blind, figure = _blind_run(run, device)
    if blind is None or guessed is None or sign * figure <= sign * guessed:
        return Prior("guess", guessed if blind else None, [run.task.guess(row) for row in rows])
    return Prior("blind", figure, [answer for answer, _ in answer_all(blind, store, rows, device)])


def _blind_run(run: Run, device: torch.device) -> tuple[Run | None, float]:
    """With its validation figure."""
    if not run.sees_video:
        return (run, run.best_of(run.history).val_figure) if run.history else (None, 0)
    if (saved := run.read_checkpoint(PRIOR)) is None:
        return None, 0
    blind = run.with_model(msgspec.convert(saved["settings"], TrainingSettings), saved["word_size"])
    blind.best_models[device] = blind.model_from(saved, device)
    return blind, saved["val_figure"]
