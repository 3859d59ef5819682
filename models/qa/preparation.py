"""Everything before the first epoch: the rows, the splits, the vocabularies, and a new or resumed run."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from framesift.models.qa.matching import in_store, with_store_ids
from framesift.models.qa.model import QaModel
from framesift.models.qa.run import BEST, LAST, Manifest, Run, check_is_free, find_manifest
from framesift.models.qa.settings import GLOVE, LEARNED_VECTORS, Settings, resolve_settings
from framesift.models.qa.tasks import fit_task
from framesift.models.qa.vocabulary import RESERVED, Vocabulary
from framesift.models.qa.word_vectors import load_word_vectors
from framesift.schemas import FramesiftError, Store
from framesift.schemas.questions import SPLITS, Question
from framesift.schemas.questions.selection import assign_splits, hold_out, select_task
from framesift.schemas.storage import Folder, absolute, redact

LEARNED_WORD_SIZE = 300
MAY_CHANGE = ("epochs", "patience")  # they say when to stop, and change no epoch


@dataclass(frozen=True)
class Plan:
    run: Run
    found: Manifest | None  # what the folder held when the plan was made
    training: list[Question]
    validation: list[Question]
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


def prepare(
    store: Store, questions: Sequence[Question], folder: Folder, given: Mapping[str, Any], skip_missing: bool
) -> Plan:
    """Writes nothing, so a mistake leaves no run behind."""
    found = find_manifest(folder)
    if found is None:
        check_is_free(folder)
    # Until an epoch is saved there is nothing to spoil, so a false start may be corrected in place.
    saved = found if {BEST, LAST} & set(folder.names()) else None
    source = given.get("word_vectors") and _full_name(os.fspath(given["word_vectors"]))
    given = {**given, "word_vectors": source and redact(source)}
    settings = resolve_settings(given, found.settings if found else None)
    task_name, asked = select_task(questions, settings.task)
    settings = replace(settings, task=task_name)
    if saved:
        Run(folder, saved).check_store(store)
        _check_settings(folder, saved.settings, settings)

    rows = in_store(with_store_ids(asked, store), store, skip_missing)
    splits = hold_out(rows, settings.split_seed)
    rows = assign_splits(rows, splits, otherwise="train")
    training, validation = ([row for row in rows if row.split == split] for split in ("train", "val"))
    data = _fingerprint(training, validation, store)
    if saved and saved.data != data:
        raise FramesiftError(
            f"{folder} was started on other questions or videos. Give it the same ones, or train into a new folder."
        )

    vocabulary, vectors = Vocabulary.of(training), {}
    if settings.word_vectors != LEARNED_VECTORS and LAST not in folder.names():
        vectors = load_word_vectors(source or settings.word_vectors, vocabulary.known)
    sizes = Counter(row.split for row in rows)
    manifest = Manifest(
        settings=settings,
        recipe=store.recipe,
        data=data,
        counts={split: sizes[split] for split in SPLITS} | {"skipped": len(asked) - len(rows)},
        word_size=next(map(len, vectors.values()), LEARNED_WORD_SIZE),
        task=fit_task(training, settings.max_answers),
        words=list(vocabulary.known),
        splits=splits,
    )
    run = Run(folder, replace(saved, settings=settings) if saved else manifest)
    return Plan(run, found, training, validation, vectors)


def _full_name(word_vectors: str) -> str:
    return word_vectors.lower() if word_vectors.lower() in (GLOVE, LEARNED_VECTORS) else absolute(word_vectors)


def _check_settings(folder: Folder, saved: Settings, wanted: Settings) -> None:
    before, after = saved.flat(), wanted.flat()
    if changed := [name for name in after if name not in MAY_CHANGE and before.get(name) != after[name]]:
        differences = "; ".join(f"{name}: {before.get(name)} → {after[name]}" for name in changed)
        raise FramesiftError(
            f"{folder} was started with other settings ({differences}). Leave them out to resume it, "
            "or train into a new folder."
        )


def _fingerprint(training: Sequence[Question], validation: Sequence[Question], store: Store) -> str:
    stored = store.index.where("stored")
    content = dict(zip(stored["id"].to_pylist(), stored["content_hash"].to_pylist(), strict=True))
    facts = [(q.split, q.video, content[q.video], q.question, q.choices, q.answer) for q in (*training, *validation)]
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]
