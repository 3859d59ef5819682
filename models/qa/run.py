"""A run directory: all that `evaluate` and `ask` need, and all that `train` needs to go on."""

import csv
import fcntl
import io
import json
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec import Struct

from framesift.models.qa.model import Problem, QaModel
from framesift.models.qa.settings import Settings, model_class
from framesift.models.qa.tasks import Task
from framesift.models.qa.vocabulary import Vocabulary
from framesift.schemas import FramesiftError, Recipe, Store
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.questions import Question, Split
from framesift.schemas.storage import TEMPORARY_PREFIX, Folder, Location

FORMAT_VERSION = 1
MANIFEST, BEST, LAST, HISTORY, CURVES = "run.json", "best.pt", "last.pt", "history.csv", "curves.png"
QUESTIONS = "run_questions.jsonl"


class Manifest(Struct, frozen=True, kw_only=True):
    """What is settled before the first epoch."""

    framesift_run_format: int = FORMAT_VERSION
    settings: Settings
    recipe: Recipe
    data: str  # a fingerprint of the training and validation rows
    counts: dict[str, int]  # questions in each split, and those skipped
    word_size: int
    task: Task
    words: list[str]
    splits: dict[str, Split]  # of each video that the table offered for training


class Epoch(Struct, frozen=True):
    epoch: int
    learning_rate: float
    train_loss: float
    val_loss: float
    val_figure: float  # accuracy, or MSE
    seconds: float


def open_run(location: "Run | Location") -> "Run":
    """The run in a local or cloud folder."""
    if isinstance(location, Run):
        return location
    folder = Folder(location)
    if (manifest := find_manifest(folder)) is None:
        raise WrongPlaceError(f"There is no run at {folder}. `framesift train STORE QUESTIONS RUN_DIR` makes one.")
    return Run(folder, manifest)


def find_manifest(folder: Folder) -> Manifest | None:
    data = folder.read_if_present(MANIFEST)
    if data is None:
        return None
    try:
        fields = json.loads(data)
        if (version := fields["framesift_run_format"]) > FORMAT_VERSION:
            raise FramesiftError(
                f"{folder} has run format {version}, which is newer than this framesift's {FORMAT_VERSION}. "
                "Upgrade framesift to use it."
            )
        return msgspec.convert(fields, Manifest)
    except (ValueError, KeyError, TypeError) as error:
        raise FramesiftError(f"{folder}/{MANIFEST} is damaged, or is not framesift's ({error}).") from error


class Run:
    """Its `settings`, `recipe`, `task` and `history`, and its files."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.settings, self.recipe, self.task = manifest.settings, manifest.recipe, manifest.task
        self.vocabulary = Vocabulary(manifest.words)
        self._best_models: dict[torch.device, QaModel] = {}

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.settings.model}, {self.settings.task}>"

    @cached_property
    def history(self) -> list[Epoch]:
        """The finished epochs."""
        try:
            rows = csv.DictReader((self.folder.read_if_present(HISTORY) or b"").decode("utf-8-sig").splitlines())
            return msgspec.convert(list(rows), list[Epoch], strict=False)
        except (ValueError, csv.Error) as error:
            raise FramesiftError(
                f"{self.folder}/{HISTORY} is damaged. Run `framesift train` on the run, which writes it anew."
            ) from error

    def best_of(self, history: Sequence[Epoch]) -> Epoch:
        """Small validation sets often tie, and then the loss decides."""
        sign = -1 if self.task.higher_is_better else 1
        return min(history, key=lambda epoch: (sign * epoch.val_figure, epoch.val_loss))

    def stops_after(self, history: Sequence[Epoch]) -> bool:
        idle = len(history) - self.best_of(history).epoch if history else 0
        return len(history) >= self.settings.epochs or 0 < self.settings.patience <= idle

    def new_model(self) -> QaModel:
        model = model_class(self.settings.model)
        samples, words = self.recipe.sampler.samples, len(self.vocabulary)
        problem = Problem(self.task, samples, self.recipe.streams, words, self.manifest.word_size)
        return model(problem, msgspec.convert(self.settings.options, model.Options))

    def best_model(self, device: torch.device) -> QaModel:
        """The model of the epoch with the best validation figure, ready to predict."""
        loaded = self._best_models  # the trainer's writing thread may replace it meanwhile
        if device not in loaded:
            if (checkpoint := self.read_checkpoint(BEST)) is None:
                raise FramesiftError(f"{self.folder} has no {BEST}. Run `framesift train` on it until an epoch ends.")
            with torch.random.fork_rng([]):
                model = self.new_model()
            self.load_weights(model, checkpoint)
            loaded[device] = model.to(device).eval()
        return loaded[device]

    def load_weights(self, model: QaModel, checkpoint: dict[str, Any]) -> None:
        try:
            model.load_state_dict(checkpoint["model"])
        except (KeyError, RuntimeError) as error:
            raise FramesiftError(f"The checkpoints in {self.folder} don't belong to its {MANIFEST}.") from error

    def check_store(self, store: Store) -> None:
        if differences := self.recipe.differences(store.recipe):
            raise FramesiftError(
                f"{store.folder} was made by another recipe than the run's (run → store):\n  "
                + "\n  ".join(differences)
                + "\nUse a store made by the run's recipe, or train a new run on this one."
            )

    def read_checkpoint(self, name: str) -> dict[str, Any] | None:
        data = self.folder.read_if_present(name)
        if data is None:
            return None
        try:
            if zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch.load doesn't look at the checksums
                raise ValueError("a checksum is wrong")
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except (ValueError, RuntimeError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
            raise FramesiftError(
                f"{self.folder}/{name} is damaged. Restore it from a copy, or train into a new folder."
            ) from error

    def write_checkpoint(self, name: str, checkpoint: dict[str, Any]) -> None:
        file = io.BytesIO()
        torch.save(checkpoint, file)
        self.folder.write(name, file.getvalue())
        if name == BEST:
            self._best_models = {}  # `on_progress` may have evaluated an earlier epoch

    def write_manifest(self) -> None:
        self.folder.write(MANIFEST, msgspec.json.format(msgspec.json.encode(self.manifest), indent=1))

    def write_questions(self, rows: Sequence[Question]) -> None:
        lines = (json.dumps(msgspec.structs.asdict(row), default=str) + "\n" for row in rows)
        self.folder.write(QUESTIONS, "".join(lines).encode())

    def read_questions(self) -> list[Question]:
        """The rows of all its splits; none if their file is missing."""
        try:
            rows = map(json.loads, (self.folder.read_if_present(QUESTIONS) or b"").splitlines())
            return [Question(**row | {"choices": tuple(row["choices"])}) for row in rows]
        except (ValueError, TypeError, KeyError) as error:
            raise FramesiftError(f"{self.folder}/{QUESTIONS} is damaged. Name the questions' table instead.") from error

    def write_history(self, history: Sequence[Epoch]) -> None:
        rows = [Epoch.__struct_fields__, *map(msgspec.structs.astuple, history)]
        self.folder.write(HISTORY, "".join(",".join(map(str, row)) + "\n" for row in rows).encode())
        self.history = list(history)


def check_is_free(folder: Folder) -> None:
    try:
        is_free = not folder.names()
    except NotADirectoryError:
        is_free = False
    if not is_free:
        raise WrongPlaceError(f"{folder} exists and is not a run. Name a new or empty folder.")


@contextmanager
def sole_writer(folder: Folder) -> Iterator[None]:
    """Keeps a second trainer out of a local run. The lock dies with its process. Buckets have no locks."""
    if not folder.is_local:
        yield
        return
    path = Path(folder.url)
    path.mkdir(parents=True, exist_ok=True)
    with (path / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FramesiftError(
                f"Another process is training {folder}. Wait for it, or name another folder."
            ) from None
        for half_written in path.glob(TEMPORARY_PREFIX + "*"):
            half_written.unlink()
        yield
