"""Everything before the first epoch: the rows, the splits, the vocabularies, and a new or resumed run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from framesift.models.qa.data.old_readings import with_saved_letters, with_saved_videos
from framesift.models.qa.data.training_data import TrainingData
from framesift.models.qa.data.video_ids import contents_of, in_store, with_store_ids
from framesift.models.qa.run import BEST, LAST, Manifest, Run, find_manifest
from framesift.models.qa.settings import GLOVE, LEARNED_VECTORS, TrainingSettings, resolve_settings
from framesift.schemas import FramesiftError, Store
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import Folder, absolute, redact
from framesift.schemas.questions.question import Question, Split
from framesift.schemas.questions.splits import choose_splits
from framesift.schemas.questions.tasks import select_task

LEARNED_WORD_SIZE = 300
MAY_CHANGE = ("epochs", "patience")  # they say when to stop, and change no epoch


@dataclass(frozen=True)
class TrainingPlan:
    run: Run
    found: Manifest | None  # what the folder held when the plan was made
    data: TrainingData
    word_vectors: Mapping[str, np.ndarray]  # empty when they are learned, or already in a checkpoint


def plan_training(
    store: Store, questions: Sequence[Question], folder: Folder, given: Mapping[str, Any], skip_missing: bool
) -> TrainingPlan:
    """Writes nothing, so a mistake leaves no run behind."""
    found = find_manifest(folder)
    settings, source = settle(given, found.settings if found else None)
    task_name, asked = select_task(questions, settings.task)
    if found and found.is_of_0_2_0 and _has_epochs(folder):
        saved = Run(folder, found).questions_if_readable()
        asked = with_saved_videos(with_saved_letters(asked, saved), saved, store)
    rows = in_store(with_store_ids(asked, store), store, skip_missing)
    data = TrainingData(store, rows, splits_for([folder], rows, store, settings.split_seed), len(asked) - len(rows))
    return plan_run(folder, data, replace(settings, task=task_name), source)


def splits_for(runs: Iterable[Folder], rows: Sequence[Question], store: Store, seed: int) -> dict[str, Split]:
    """One set of splits for all the runs, of which some may have begun."""
    begun = (Run(folder, saved) for folder in filter(_has_epochs, runs) if (saved := find_manifest(folder)))
    earlier = (run.manifest_with_videos(store, rows).run_splits for run in begun)
    return choose_splits(rows, seed, contents_of(store), earlier)


def settle(given: Mapping[str, Any], saved: TrainingSettings | None = None) -> tuple[TrainingSettings, str]:
    """All the settings, and where the word vectors are. That address may hold a secret, which the settings don't."""
    source = given.get("word_vectors") and _full_name(os.fspath(given["word_vectors"]))
    settings = resolve_settings({**given, "word_vectors": source and redact(source)}, saved)
    return settings, source or settings.word_vectors


def plan_run(folder: Folder, data: TrainingData, settings: TrainingSettings, vectors_source: str) -> TrainingPlan:
    """The folder must be free, or hold this very run."""
    found, saved = find_manifest(folder), None
    if found is None and not folder.is_free():
        raise WrongPlaceError(f"{folder} exists and is not a run. Name a new or empty folder.")
    if found and _has_epochs(folder):
        saved = _resumed(Run(folder, found), data, settings)
    is_pretrained = settings.word_vectors != LEARNED_VECTORS
    vectors = data.word_vectors(vectors_source) if is_pretrained and LAST not in folder.names() else {}
    manifest = saved or Manifest(
        framesift_run_format=data.store.recipe.oldest_format,
        settings=settings,
        recipe=data.store.recipe,
        data=data.fingerprint,
        counts=data.counts,
        word_size=next(map(len, vectors.values()), LEARNED_WORD_SIZE),
        task=data.task(settings.max_answers),
        words=data.words,
        splits=data.splits,
        all_streams=True,
    )
    # Since the run began, its videos may have got other ids, and its test rows may have changed.
    run = Run(folder, replace(manifest, settings=settings, counts=data.counts, splits=data.splits, videos=data.videos))
    return TrainingPlan(run, found, data, vectors)


def _has_epochs(folder: Folder) -> bool:
    """Until an epoch is saved there is nothing to spoil, so a false start may be corrected in place."""
    return bool({BEST, LAST} & set(folder.names()))


def _full_name(word_vectors: str) -> str:
    return word_vectors.lower() if word_vectors.lower() in (GLOVE, LEARNED_VECTORS) else absolute(word_vectors)


def _resumed(run: Run, data: TrainingData, settings: TrainingSettings) -> Manifest:
    run.check_store(data.store)
    before, after = run.settings.flat(), settings.flat()
    if changed := [name for name in after if name not in MAY_CHANGE and before.get(name) != after[name]]:
        changed = ["model"] if "model" in changed else changed  # the rest follows from it
        differences = "; ".join(f"{name}: {before.get(name)} → {after[name]}" for name in changed)
        raise FramesiftError(
            f"{run.folder} was started with other settings ({differences}). Leave them out to resume it, "
            "or train into a new folder."
        )
    manifest = run.manifest_with_videos(data.store, data.fitted)
    if manifest.data != data.fingerprint:
        raise FramesiftError(
            f"{run.folder} was started on other questions or videos. Give it the same ones, or train into a new folder."
        )
    return manifest
