"""A run directory: all that `evaluate` and `ask` need, and all that `train` needs to go on."""

import csv
import io
import json
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace

from framesift.models.hardware import is_out_of_memory
from framesift.models.qa.data.video_ids import fingerprint, proven_contents, with_store_ids
from framesift.models.qa.nets.model import Problem, QaModel
from framesift.models.qa.nets.text import WordEmbedding
from framesift.models.qa.settings import TrainingSettings, model_class
from framesift.models.qa.tasks import Task
from framesift.schemas import FramesiftError, Recipe, Store
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import Folder, Location
from framesift.schemas.questions.question import Question, Split
from framesift.schemas.questions.splits import RunSplits, VideosBySplit, assign_splits, of_split, videos_by_split

FORMAT_VERSION = 2  # the newest; a run is written in the oldest that can hold it
MANIFEST, BEST, LAST, HISTORY, CURVES = "run.json", "best.pt", "last.pt", "history.csv", "curves.png"
QUESTIONS = "run_questions.jsonl"


class Manifest(Struct, frozen=True, kw_only=True):
    """What is settled before the first epoch."""

    framesift_run_format: int
    settings: TrainingSettings
    recipe: Recipe
    data: str  # a fingerprint of the training and validation rows
    counts: dict[str, int]  # questions in each split, and those skipped
    word_size: int
    task: Task
    words: list[str]
    splits: dict[str, Split]  # of each video that the table offered for training
    # Runs of 0.2.0 lack the rest, and the defaults keep them as they were.
    videos: VideosBySplit | None = None
    all_streams: bool = False  # or MSTR reads only appearance and motion

    @property
    def is_of_0_2_0(self) -> bool:
        return not self.all_streams

    @property
    def run_splits(self) -> RunSplits:
        return RunSplits(self.splits, self.videos or {})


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
        self.best_models: dict[torch.device, QaModel] = {}  # those loaded so far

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

    def new_model(self, word_vectors: Mapping[str, np.ndarray] | None = None) -> QaModel:
        model, streams = model_class(self.settings.model), self.recipe.streams
        if self.settings.model == "mstr" and not self.manifest.all_streams:
            streams = {name: stream for name, stream in streams.items() if name in ("appearance", "motion")}
        problem = Problem(self.task, self.recipe.sampler.samples, streams)
        embedding = WordEmbedding(self.manifest.words, self.manifest.word_size, word_vectors)
        return model(problem, msgspec.convert(self.settings.options, model.Options), embedding)

    def best_model(self, device: torch.device) -> QaModel:
        """The model of the epoch with the best validation figure, ready to predict."""
        loaded = self.best_models  # the trainer's writing thread may replace it meanwhile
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
            if is_out_of_memory(error):
                raise
            raise FramesiftError(
                f"{self.folder}/{name} is damaged. Restore it from a copy, or train into a new folder."
            ) from error

    def read_questions(self) -> list[Question]:
        """The rows of all its splits; none if their file is missing."""
        try:
            rows = map(json.loads, (self.folder.read_if_present(QUESTIONS) or b"").splitlines())
            return [Question(**row | {"choices": tuple(row["choices"])}) for row in rows]
        except (ValueError, TypeError, KeyError) as error:
            raise FramesiftError(f"{self.folder}/{QUESTIONS} is damaged. Name the questions' table instead.") from error

    def questions_if_readable(self) -> list[Question]:
        with suppress(FramesiftError):
            return self.read_questions()
        return []

    def manifest_with_videos(self, store: Store, questions: Sequence[Question]) -> Manifest:
        """A run of 0.2.0 gets its `videos`, if the store proves them. `questions` stand in if it has no copy."""
        manifest = self.manifest
        if manifest.videos is not None:
            return manifest
        rows = self.questions_if_readable() or assign_splits(with_store_ids(questions, store), manifest.splits, "train")
        if (contents := proven_contents(rows, manifest.data, store)) is None:
            return manifest
        videos = videos_by_split([row for row in rows if row.video in contents], contents)
        return replace(manifest, videos=videos, data=fingerprint(of_split(rows, "train", "val"), contents))
