"""Everything before the first epoch: the rows, the splits, the vocabularies, and a new or resumed run."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from framesift.models.qa.data.near_copies import near_copies, warn_of_crossing
from framesift.models.qa.data.old_runs import with_saved_letters, with_saved_videos
from framesift.models.qa.data.training_data import TrainingData
from framesift.models.qa.data.video_ids import contents_of, in_store, with_store_ids
from framesift.models.qa.run import Manifest, Run, find_manifest
from framesift.models.qa.run_files import BEST, LAST, PRIOR
from framesift.models.qa.settings import GLOVE, LEARNED_VECTORS, TrainingSettings, model_class, resolve_settings
from framesift.schemas import FramesiftError, Recipe, Store, UsageError
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import Folder, absolute, redact
from framesift.schemas.questions.groups import crossing_groups
from framesift.schemas.questions.question import LABEL_QUESTION, Question, Split
from framesift.schemas.questions.splits import assign_splits, choose_splits
from framesift.schemas.questions.tasks import select_task

log = logging.getLogger("framesift")

MAY_CHANGE = ("epochs", "patience")  # they say when to stop, and change no epoch


@dataclass(frozen=True)
class TrainingPlan:
    run: Run
    found: Manifest | None  # what the folder held when the plan was made
    data: TrainingData
    word_vectors: Mapping[str, np.ndarray]  # empty when they are learned, or already in a checkpoint

    @property
    def lacks_prior(self) -> bool:
        """A blind model is its own."""
        return self.run.sees_video and PRIOR not in self.run.folder.names()


def plan_training(
    store: Store, questions: Sequence[Question], folder: Folder, given: Mapping[str, Any], skip_missing: bool
) -> TrainingPlan:
    """Writes nothing, so a mistake leaves no run behind."""
    found = find_manifest(folder)
    settings, source = settle(given, questions, found.settings if found else None)
    task_name, asked = select_task(questions, settings.task)
    if found and found.is_of_0_2_0 and _has_epochs(folder):
        saved = Run(folder, found).questions_if_readable()
        asked = with_saved_videos(with_saved_letters(asked, saved), saved, store)
    named = with_store_ids(asked, store)
    rows, absent = in_store(named, store, skip_missing), [row for row in named if row.video not in store]
    data = TrainingData(store, rows, splits_for([folder], rows, store, settings.split_seed, absent), absent)
    return plan_run(folder, data, replace(settings, task=task_name), source)


def splits_for(
    runs: Iterable[Folder],
    rows: Sequence[Question],
    store: Store,
    seed: int,
    absent: Sequence[Question],
) -> dict[str, Split]:
    """One set of splits for all the runs, of which some may have begun."""
    if absent and {row.split for row in rows} in ({"val"}, {"val", "test"}):
        return {}  # no stored video is on offer, but those that are gone may teach
    begun = [Run(folder, saved) for folder in filter(_has_epochs, runs) if (saved := find_manifest(folder))]
    earlier = (run.manifest_with_videos(store, rows).run_splits for run in begun)
    contents = contents_of(store)
    copies = [] if begun else near_copies(store, {row.video for row in rows}, contents)  # a begun run keeps its splits
    splits = choose_splits(rows, seed, contents, earlier, copies)
    placed = assign_splits(rows, splits, otherwise="train")
    warn_of_crossing(copies, placed)
    if crossing := crossing_groups(placed):
        log.warning(
            "%d groups are in more than one split, such as %r, so the figures are not held out by group. "
            "A new run on a table with no splits keeps each group in one.",
            len(crossing),
            crossing[0],
        )
    return splits


def settle(
    given: Mapping[str, Any], questions: Sequence[Question], saved: TrainingSettings | None = None
) -> tuple[TrainingSettings, str]:
    """All the settings, and where the word vectors are. That address may hold a secret, which the settings don't."""
    source = given.get("word_vectors") and _full_name(os.fspath(given["word_vectors"]))
    if not (source or saved) and all(row.question == LABEL_QUESTION for row in questions):
        source = LEARNED_VECTORS  # a classifier has no use for a download of words
    settings = resolve_settings({**given, "word_vectors": source and redact(source)}, saved)
    return settings, source or settings.word_vectors


def plan_run(folder: Folder, data: TrainingData, settings: TrainingSettings, vectors_source: str) -> TrainingPlan:
    """The folder must be free, or hold this very run."""
    found, saved, model = find_manifest(folder), None, model_class(settings.model)
    settings, recipe = _with_samples(settings, data.store)
    data = data.with_text_only if model.learns_without_video else data
    if not data.lessons:
        raise FramesiftError(
            f"No training question is about a video in {data.store.folder}. Extract their videos, or try --model blind."
        )
    if found is None and not folder.is_free():
        raise WrongPlaceError(f"{folder} exists and is not a run. Name a new or empty folder.")
    if found and _has_epochs(folder):
        saved = _resumed(Run(folder, found), data, settings)
    is_pretrained = settings.word_vectors != LEARNED_VECTORS
    vectors = data.word_vectors(vectors_source) if is_pretrained and LAST not in folder.names() else {}
    manifest = saved or Manifest(
        framesift_run_format=recipe.oldest_format,
        settings=settings,
        recipe=recipe,
        data=data.fingerprint,
        counts=data.counts,
        word_size=next(map(len, vectors.values()), model.learned_word_size),
        task=data.task(settings.max_answers),
        words=data.words,
        splits=data.splits,
        all_streams=True,
    )
    guesses = [manifest.task.guess(row) for row in data.validation]
    # Since the run began, its videos may have got other ids, and its test rows may have changed.
    manifest = replace(
        manifest,
        settings=settings,
        counts=data.counts,
        splits=data.splits,
        videos=data.videos,
        guess_figure=manifest.task.figure(guesses, data.validation),
        text_only={row.video: row.group for row in data.text_only},
    )
    return TrainingPlan(Run(folder, manifest), found, data, vectors)


def _with_samples(settings: TrainingSettings, store: Store) -> tuple[TrainingSettings, Recipe]:
    """The run's recipe says how many samples its model reads. Only of a timeline is that the user's to choose."""
    sampler = store.recipe.sampler
    samples = sampler.samples if settings.samples is UNSET else settings.samples
    if sampler.is_timeline:
        return replace(settings, samples=samples), replace(store.recipe, sampler=replace(sampler, samples=samples))
    if samples != sampler.samples:
        raise UsageError(
            f"--samples picks from a timeline, but {store.folder} has {sampler.samples} samples of every video. "
            f"`framesift extract --from STORE NEW --samples {samples}` makes a store with {samples}."
        )
    return replace(settings, samples=UNSET), store.recipe


def _has_epochs(folder: Folder) -> bool:
    """Until an epoch is saved there is nothing to spoil, so a false start may be corrected in place."""
    return bool({BEST, LAST} & set(folder.names()))


def _full_name(word_vectors: str) -> str:
    return word_vectors.lower() if word_vectors.lower() in (GLOVE, LEARNED_VECTORS) else absolute(word_vectors)


def _resumed(run: Run, data: TrainingData, settings: TrainingSettings) -> Manifest:
    run.check_store(data.store)
    before, after = {"samples": run.recipe.sampler.samples} | run.settings.flat(), settings.flat()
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
