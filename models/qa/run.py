"""A run directory: all that `evaluate` and `ask` need, and all that `train` needs to go on."""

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

from framesift.models.failures import is_out_of_memory
from framesift.models.qa.data.old_runs import proven_contents
from framesift.models.qa.data.video_ids import fingerprint, with_store_ids
from framesift.models.qa.nets.model import Problem, QaModel
from framesift.models.qa.nets.text import WordEmbedding
from framesift.models.qa.run_files import (
    BEST,
    MANIFEST,
    QUESTIONS,
    Epoch,
    best_epoch,
    is_finished,
    manifest_fields,
    no_run_at,
    read_history,
)
from framesift.models.qa.settings import BLIND, TrainingSettings, model_class
from framesift.models.qa.tasks import Task
from framesift.schemas import FramesiftError, Recipe, Store
from framesift.schemas.io import Folder, Location
from framesift.schemas.questions.question import LABEL_QUESTION, Question, Split, words
from framesift.schemas.questions.splits import RunSplits, VideosBySplit, assign_splits, of_split, videos_by_split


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
    guess_figure: float | None = None  # of the task's guess, on the validation rows
    text_only: dict[str, str] = {}  # videos that were gone, but whose questions it learned; with their groups

    @property
    def is_of_0_2_0(self) -> bool:
        return not self.all_streams

    @property
    def run_splits(self) -> RunSplits:
        return RunSplits(self.splits, self.videos or {})


def open_run(location: "Run | Location") -> "Run":
    """The run in a local or cloud folder."""
    if isinstance(location, Run):
        return location
    folder = Folder(location)
    if (manifest := find_manifest(folder)) is None:
        raise no_run_at(folder)
    return Run(folder, manifest)


def find_manifest(folder: Folder) -> Manifest | None:
    with manifest_fields(folder) as fields:
        return None if fields is None else msgspec.convert(fields, Manifest)


class Run:
    """Its `settings`, `recipe`, `task` and `history`, and its files."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.settings, self.recipe, self.task = manifest.settings, manifest.recipe, manifest.task
        self.best_models: dict[torch.device, QaModel] = {}  # those loaded so far

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.settings.model}, {self.settings.task}>"

    @property
    def is_classifier(self) -> bool:
        """Whether it was trained on a table of labels."""
        return set(self.manifest.words) == set(words(LABEL_QUESTION))

    @property
    def sees_video(self) -> bool:
        return self.settings.model != BLIND

    @cached_property
    def history(self) -> list[Epoch]:
        """The finished epochs."""
        return read_history(self.folder)

    def best_of(self, history: Sequence[Epoch]) -> Epoch:
        return best_epoch(history, self.task.higher_is_better)

    def stops_after(self, history: Sequence[Epoch]) -> bool:
        return is_finished(history, self.settings, self.task.higher_is_better)

    def with_model(self, settings: TrainingSettings, word_size: int) -> "Run":
        """Another model for the same words and answers."""
        return Run(self.folder, replace(self.manifest, settings=settings, word_size=word_size))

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
            loaded[device] = self.model_from(checkpoint, device)
        return loaded[device]

    def model_from(self, checkpoint: dict[str, Any], device: torch.device) -> QaModel:
        with torch.random.fork_rng([]):
            model = self.new_model()
        self.load_weights(model, checkpoint)
        return model.to(device).eval()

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
