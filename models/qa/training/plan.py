"""Everything before the first epoch: the rows, the splits, the vocabularies, and a new or resumed run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from framesift.models.qa.data.contents import contents_of, fingerprint, made_splits, videos_by_split, with_contents
from framesift.models.qa.data.video_ids import in_store, with_store_ids
from framesift.models.qa.data.word_vectors import load_word_vectors
from framesift.models.qa.nets.model import QaModel
from framesift.models.qa.nets.text import RESERVED, Vocabulary
from framesift.models.qa.run import BEST, LAST, Manifest, Run, check_is_free, find_manifest
from framesift.models.qa.settings import GLOVE, LEARNED_VECTORS, Settings, resolve_settings
from framesift.models.qa.tasks import fit_task
from framesift.schemas import FramesiftError, Store
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import absolute, redact
from framesift.schemas.questions import SPLITS, Question, Split
from framesift.schemas.questions.splits import assign_splits, hold_out, select_task

LEARNED_WORD_SIZE = 300
MAY_CHANGE = ("epochs", "patience")  # they say when to stop, and change no epoch


@dataclass(frozen=True)
class Plan:
    run: Run
    found: Manifest | None  # what the folder held when the plan was made
    training: list[Question]
    validation: list[Question]
    test: list[Question]
    word_vectors: Mapping[str, np.ndarray]  # empty when they are learned, or already in a checkpoint

    def check_still_holds(self) -> None:
        """Planning can take minutes, and comes before the folder is locked."""
        if find_manifest(self.run.folder) != self.found:
            raise FramesiftError(f"Another process has just trained {self.run.folder}. Run the command again.")

    def new_model(self) -> QaModel:
        model = self.run.new_model()
        if self.word_vectors:
            vectors = torch.from_numpy(np.stack(list(self.word_vectors.values())))
            table = model.embedding.weight.data
            table[len(RESERVED) :] *= vectors.square().mean().sqrt()  # words with no vector start at the same scale
            table[[self.run.vocabulary.numbers[word] for word in self.word_vectors]] = vectors
        return model


class Data:
    """One task's questions about a store's videos, in their splits. Runs with other models or seeds can share it."""

    def __init__(self, store: Store, rows: Sequence[Question], splits: dict[str, Split], skipped: int) -> None:
        rows = assign_splits(rows, splits, otherwise="train")
        self.store, self.splits = store, splits
        self.training, self.validation, self.test = ([row for row in rows if row.split == name] for name in SPLITS)
        sizes = map(len, (self.training, self.validation, self.test))
        self.counts = dict(zip(SPLITS, sizes, strict=True), skipped=skipped)
        self.contents = contents_of(store)
        self.videos = videos_by_split(rows, self.contents)
        self.fingerprint = fingerprint([*self.training, *self.validation], self.contents)
        self.vocabulary = Vocabulary.of(self.training)
        self.task = cache(partial(fit_task, self.training))
        self.word_vectors = cache(partial(load_word_vectors, words=self.vocabulary.known))


def plan_training(
    store: Store, questions: Sequence[Question], folder: Folder, given: Mapping[str, Any], skip_missing: bool
) -> Plan:
    """Writes nothing, so a mistake leaves no run behind."""
    found = find_manifest(folder)
    settings, source = settle(given, found.settings if found else None)
    task_name, asked = select_task(questions, settings.task)
    settings = replace(settings, task=task_name)
    check_folder(folder, found, store, settings)
    rows = in_store(with_store_ids(asked, store), store, skip_missing)
    data = Data(store, rows, choose_splits(rows, store, settings.split_seed, [folder]), skipped=len(asked) - len(rows))
    return plan_run(folder, found, data, settings, source)


def choose_splits(rows: Sequence[Question], store: Store, seed: int, runs: Iterable[Folder]) -> dict[str, Split]:
    """Those that one of the runs has been trained with, so that it can go on; else new ones."""
    contents = contents_of(store)
    on_offer = {row.video for row in assign_splits(rows, {}, "train") if row.split == "train"}
    for folder in filter(_has_epochs, runs):
        if saved := find_manifest(folder):
            made = made_splits(with_contents(Run(folder, saved), store, rows), contents)
            if made.keys() >= on_offer:
                return {video: split for video, split in made.items() if video in on_offer}
            # A variant on imported features shares only names with this store. `plan_run` checks its videos.
            if saved.splits.keys() == on_offer:
                return saved.splits
    return hold_out(rows, seed, contents)


def settle(given: Mapping[str, Any], saved: Settings | None = None) -> tuple[Settings, str]:
    """All the settings, and where the word vectors are. That address may hold a secret, which the settings don't."""
    source = given.get("word_vectors") and _full_name(os.fspath(given["word_vectors"]))
    settings = resolve_settings({**given, "word_vectors": source and redact(source)}, saved)
    return settings, source or settings.word_vectors


def check_folder(folder: Folder, found: Manifest | None, store: Store, settings: Settings) -> None:
    """It must be free, or hold this very run."""
    if found is None:
        check_is_free(folder)
    elif _has_epochs(folder):
        Run(folder, found).check_store(store)
        _check_settings(folder, found.settings, settings)


def plan_run(folder: Folder, found: Manifest | None, data: Data, settings: Settings, vectors_source: str) -> Plan:
    vectors = {}
    saved = None
    if found and _has_epochs(folder):
        saved = with_contents(Run(folder, found), data.store, [*data.training, *data.validation])
    if saved and saved.data != data.fingerprint:
        raise FramesiftError(
            f"{folder} was started on other questions or videos. Give it the same ones, or train into a new folder."
        )
    if settings.word_vectors != LEARNED_VECTORS and LAST not in folder.names():
        vectors = data.word_vectors(vectors_source)
    manifest = saved or Manifest(
        settings=settings,
        recipe=data.store.recipe,
        data=data.fingerprint,
        counts=data.counts,
        word_size=next(map(len, vectors.values()), LEARNED_WORD_SIZE),
        task=data.task(settings.max_answers),
        words=list(data.vocabulary.known),
        splits=data.splits,
        all_streams=True,
    )
    # Since the run began, its videos may have got other ids, and its test rows may have changed.
    run = Run(folder, replace(manifest, settings=settings, counts=data.counts, splits=data.splits, videos=data.videos))
    return Plan(run, found, data.training, data.validation, data.test, vectors)


def _has_epochs(folder: Folder) -> bool:
    """Until an epoch is saved there is nothing to spoil, so a false start may be corrected in place."""
    return bool({BEST, LAST} & set(folder.names()))


def _full_name(word_vectors: str) -> str:
    return word_vectors.lower() if word_vectors.lower() in (GLOVE, LEARNED_VECTORS) else absolute(word_vectors)


def _check_settings(folder: Folder, saved: Settings, wanted: Settings) -> None:
    before, after = saved.flat(), wanted.flat()
    if changed := [name for name in after if name not in MAY_CHANGE and before.get(name) != after[name]]:
        changed = ["model"] if "model" in changed else changed  # the rest follows from it
        differences = "; ".join(f"{name}: {before.get(name)} → {after[name]}" for name in changed)
        raise FramesiftError(
            f"{folder} was started with other settings ({differences}). Leave them out to resume it, "
            "or train into a new folder."
        )
