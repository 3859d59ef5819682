"""The variants of a comparison: each is checked and planned, on the same splits, before any is trained."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from posixpath import splitext
from typing import Any

import torch

from framesift.models.qa.data.training_data import TrainingData
from framesift.models.qa.data.video_ids import by_content, contents_of, has_file_hashes, in_store, with_store_ids
from framesift.models.qa.settings import MODELS, TrainingSettings
from framesift.models.qa.training.plan import TrainingPlan, plan_run, settle, splits_for
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.clips import file_of
from framesift.schemas.io import Folder
from framesift.schemas.questions.question import Question
from framesift.schemas.questions.splits import carry_over
from framesift.schemas.questions.tasks import select_task
from framesift.schemas.store.reader import as_store

SHARED = {"task": "--task", "split_seed": "--split-seed", "seed": "--seeds"}  # or the figures wouldn't compare

Changes = Mapping[str, Any]  # `store`, fields of `TrainingSettings`, and the model's options
Draft = tuple[str, list[tuple[TrainingSettings, str]]]  # a variant's store, and what `settle` gives for each seed


@dataclass(frozen=True)
class Variant:
    name: str
    plans: list[TrainingPlan]  # one for each seed
    parameters: int


def plan_variants(
    store: Store,
    questions: Sequence[Question],
    folder: Folder,
    variants: Mapping[str, Changes],
    seeds: Sequence[int],
    common: Mapping[str, Any],
    skip_missing: bool,
) -> list[Variant]:
    """Writes nothing."""
    if folder.is_local and os.path.isfile(folder.url):
        raise FramesiftError(f"{folder} is a file. Name a folder for the runs.")
    task, asked = select_task(questions, common.get("task"))
    stores = {store.folder.url: store}
    drafts: dict[str, Draft] = {}
    for name, changes in variants.items():
        with blaming(name):
            own = as_store(changes.get("store", store))
            named = {"model": name.lower()} if name.lower() in MODELS else {}
            given = _merged({**common, **named}, changes) | {"task": task}
            seeded = [settle(given | {"seed": seed}, asked) for seed in seeds]
            draft = (stores.setdefault(own.folder.url, own).folder.url, seeded)
            if twin := next((other for other in drafts if drafts[other] == draft), None):
                raise UsageError(f"It is the same as {twin!r}. Say what differs, as in 'no SLC: slc=false'.")
            drafts[name] = draft
    runs = (_folder_of(folder, name, seed) for name in drafts for seed in seeds)
    shared = _shared_data(list(stores.values()), asked, runs, seeded[0][0].split_seed, skip_missing)

    planned = []
    for name, (url, seeded) in drafts.items():
        with blaming(name):
            plans = [_plan(_folder_of(folder, name, each.seed), shared[url], each, source) for each, source in seeded]
            planned.append(Variant(name, plans, _parameters(plans)))
    return planned


@contextmanager
def blaming(variant: str) -> Iterator[None]:
    try:
        yield
    except FramesiftError as error:
        raise type(error)(f"Variant {variant!r}: {error}") from error


def _merged(common: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """As `train` takes them. Whatever is not a setting is an option of the model."""
    if fixed := sorted(changes.keys() & SHARED):
        raise UsageError(f"It can't have its own {fixed[0]}. Give {SHARED[fixed[0]]} for the whole comparison.")
    if not isinstance(changes.get("options", {}), Mapping):
        raise UsageError("Give each option by its own name, as in slc=false.")
    settings = {name: value for name, value in changes.items() if name in TrainingSettings.__struct_fields__}
    options = {name: value for name, value in changes.items() if name not in (*settings, "store")}
    return {**common, **settings, "options": {**(common.get("options") or {}), **changes.get("options", {}), **options}}


def _shared_data(
    stores: list[Store], asked: list[Question], runs: Iterable[Folder], seed: int, skip_missing: bool
) -> dict[str, TrainingData]:
    """Stores may lack different videos, and name them differently. The splits are made once, by the first's names."""
    first = with_store_ids(asked, stores[0])
    in_each = [first, *(_in_other_store(asked, first, stores[0], store) for store in stores[1:])]
    absent: list[Question] = []
    for number, store in enumerate(stores):
        present = {row.video for row in in_store(in_each[number], store, skip_missing)}
        is_kept = [row.video in present for row in in_each[number]]
        absent += [row for row, kept in zip(in_each[0], is_kept, strict=True) if not kept]
        in_each = [list(compress(named, is_kept)) for named in in_each]
    splits = splits_for(runs, in_each[0], stores[0], seed, absent)
    return {
        store.folder.url: TrainingData(store, named, carry_over(splits, in_each[0], named), absent)
        for store, named in zip(stores, in_each, strict=True)
    }


def _in_other_store(asked: list[Question], first: list[Question], store: Store, other: Store) -> list[Question]:
    """`first` are the rows by the ids of `store`. Imported features and converted files can only be found by name."""
    named = with_store_ids(asked, other)
    if not (has_file_hashes(store) and has_file_hashes(other)):
        return named
    there, here = contents_of(store), contents_of(other)

    def will_do(ours: str, theirs: str) -> bool:
        """Two stores may give one clip different ends, if both are past the video's."""
        is_same_file = ours in there and theirs in here and file_of(there[ours]) == file_of(here[theirs])
        return is_same_file or _is_converted(ours, theirs, other)

    rows = zip(first, by_content(first, there, here), named, strict=True)
    return [
        by_name if same.video not in other and will_do(ours.video, by_name.video) else same
        for ours, same, by_name in rows
    ]


def _is_converted(ours: str, theirs: str, other: Store) -> bool:
    return theirs in other and splitext(file_of(ours))[1].lower() != splitext(file_of(theirs))[1].lower()


def _folder_of(comparison: Folder, variant: str, seed: int) -> Folder:
    """The hash keeps names apart that differ only in case or punctuation."""
    letters = re.findall(r"\w+", variant[:40].lower())
    name = "-".join([*letters, hashlib.sha256(ascii(variant).encode()).hexdigest()[:6]])
    return Folder(f"{comparison.url}/{name}/seed-{seed}")


def _plan(folder: Folder, data: TrainingData, settings: TrainingSettings, vectors_source: str) -> TrainingPlan:
    """A run that went on for longer than its settings now allow would have an unfair lead."""
    plan = plan_run(folder, data, settings, vectors_source)
    history = plan.run.history
    if any(plan.run.stops_after(history[:done]) for done in range(len(history))):
        raise FramesiftError(
            f"{folder} has had {len(history)} epochs, more than --epochs and --patience now allow. "
            "Raise them again, or give the variant a new name."
        )
    return plan


def _parameters(plans: Sequence[TrainingPlan]) -> int:
    """The size of the model that all these runs have."""
    one_of_each_age = {plan.run.manifest.is_of_0_2_0: plan.run for plan in plans}.values()
    with torch.random.fork_rng([]):
        sizes = {sum(map(torch.numel, run.new_model().parameters())) for run in one_of_each_age}
    if len(sizes) > 1:
        raise FramesiftError("Its runs from framesift 0.2.0 read fewer streams than new ones. Give it a new name.")
    return sizes.pop()
