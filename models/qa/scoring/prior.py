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
    guess = Prior("guess", None, [run.task.guess(row) for row in rows])
    found, guess_figure = _blind_run(run, device), run.manifest.guess_figure
    if found is None or guess_figure is None:
        return guess
    blind, figure = found
    gain = figure - guess_figure if run.task.higher_is_better else guess_figure - figure
    if gain > 0:
        return Prior("blind", figure, [answer for answer, _ in answer_all(blind, store, rows, device)])
    return guess._replace(val_figure=guess_figure)


def _blind_run(run: Run, device: torch.device) -> tuple[Run, float] | None:
    """With its validation figure. A blind run is its own."""
    if not run.sees_video:
        return (run, run.best_of(run.history).val_figure) if run.history else None
    if (saved := run.read_checkpoint(PRIOR)) is None:
        return None
    blind = run.with_model(msgspec.convert(saved["settings"], TrainingSettings), saved["word_size"])
    blind.best_models[device] = blind.model_from(saved, device)
    return blind, saved["val_figure"]
