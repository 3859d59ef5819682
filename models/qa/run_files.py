"""The files of a run, and what can be told from them without torch, so that `info` answers at once."""

import csv
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from framesift.models.qa.settings import TrainingSettings
from framesift.schemas import FramesiftError, Recipe
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import Folder, Location

FORMAT_VERSION = 2  # the newest; a run is written in the oldest that can hold it
MANIFEST, BEST, LAST, HISTORY, CURVES = "run.json", "best.pt", "last.pt", "history.csv", "curves.png"
QUESTIONS, PRIOR = "run_questions.jsonl", "prior.pt"


class Epoch(Struct, frozen=True):
    epoch: int
    learning_rate: float
    train_loss: float
    val_loss: float
    val_figure: float  # accuracy, or MSE
    seconds: float


def best_epoch(history: Sequence[Epoch], higher_is_better: bool) -> Epoch:
    """Small validation sets often tie, and then the loss decides."""
    sign = -1 if higher_is_better else 1
    return min(history, key=lambda epoch: (sign * epoch.val_figure, epoch.val_loss))


def is_finished(history: Sequence[Epoch], settings: TrainingSettings, higher_is_better: bool) -> bool:
    idle = len(history) - best_epoch(history, higher_is_better).epoch if history else 0
    return len(history) >= settings.epochs or 0 < settings.patience <= idle


def read_history(folder: Folder) -> list[Epoch]:
    try:
        rows = csv.DictReader((folder.read_if_present(HISTORY) or b"").decode("utf-8-sig").splitlines())
        return msgspec.convert(list(rows), list[Epoch], strict=False)
    except (ValueError, csv.Error) as error:
        raise FramesiftError(
            f"{folder}/{HISTORY} is damaged. Run `framesift train` on the run, which writes it anew."
        ) from error


@contextmanager
def manifest_fields(folder: Folder) -> Iterator[dict[str, Any] | None]:
    """None if there is no run. A field that the caller finds missing or wrong counts as damage."""
    data = folder.read_if_present(MANIFEST)
    try:
        fields = None if data is None else json.loads(data)
        if data is not None and (version := (fields or {})["framesift_run_format"]) > FORMAT_VERSION:
            raise FramesiftError(
                f"{folder} has run format {version}, which is newer than this framesift's {FORMAT_VERSION}. "
                "Upgrade framesift to use it."
            )
        yield fields
    except (ValueError, KeyError, TypeError) as error:
        raise FramesiftError(f"{folder}/{MANIFEST} is damaged, or is not framesift's ({error}).") from error


def no_run_at(folder: Folder) -> WrongPlaceError:
    return WrongPlaceError(f"There is no run at {folder}. `framesift train STORE QUESTIONS RUN_DIR` makes one.")


def is_run(location: Location) -> bool:
    return Folder(location).has(MANIFEST)


def run_info(location: Location) -> dict[str, Any]:
    """What `framesift info RUN_DIR --json` prints."""
    folder = Folder(location)
    with manifest_fields(folder) as fields:
        if fields is None:
            raise no_run_at(folder)
        settings = msgspec.convert(fields["settings"], TrainingSettings)
        recipe = msgspec.convert(fields["recipe"], Recipe)
        counts, is_count = dict(fields["counts"]), fields["task"]["kind"] == "count"
    history = read_history(folder)
    return {
        "model": settings.model,
        "task": settings.task,
        "metric": "mse" if is_count else "accuracy",
        "questions": counts,
        "epochs": len(history),
        "finished": is_finished(history, settings, not is_count),
        "best": msgspec.to_builtins(best_epoch(history, not is_count)) if history else None,
        "seconds": round(sum(epoch.seconds for epoch in history), 3),
        "settings": settings.flat(),
        "recipe": msgspec.to_builtins(recipe),
        "fingerprint": recipe.fingerprint,
        "bytes": folder.size(),
    }
