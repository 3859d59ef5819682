"""One task's questions about a store's videos, in their splits."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from framesift.models.qa.data.feature_source import NO_VIDEO
from framesift.models.qa.data.text_only import usable_as_text
from framesift.models.qa.data.video_ids import contents_of, fingerprint
from framesift.models.qa.data.word_vectors import load_word_vectors
from framesift.models.qa.nets.text import vocabulary
from framesift.models.qa.tasks import Task, fit_task
from framesift.schemas import Store
from framesift.schemas.questions.question import SPLITS, Question, Split
from framesift.schemas.questions.splits import assign_splits, of_split, videos_by_split


class TrainingData:
    """Runs with other models or seeds can share it. `absent` are the rows whose video isn't in the store."""

    def __init__(
        self,
        store: Store,
        rows: Sequence[Question],
        splits: dict[str, Split],
        absent: Sequence[Question] = (),
        text_only: Sequence[Question] = (),
    ) -> None:
        rows = assign_splits(rows, splits, otherwise="train")
        self.store, self.splits, self.contents = store, splits, contents_of(store)
        self.absent, self.text_only = absent, text_only
        self.training, self.validation, self.test = parts = [of_split(rows, name) for name in SPLITS]
        self.fitted = self.training + self.validation
        self.lessons = self.training + [replace(row, video=NO_VIDEO) for row in text_only]  # all that is learned
        self.counts = dict(zip(SPLITS, map(len, parts), strict=True), skipped=len(absent) - len(text_only))
        self.counts |= {"text_only": len(text_only)} if text_only else {}
        self.videos = videos_by_split(rows, self.contents)
        self.fingerprint = fingerprint(self.lessons + self.validation, {**self.contents, NO_VIDEO: ""})
        self.words = vocabulary(self.lessons)
        self._tasks: dict[int, Task] = {}
        self._vectors: dict[str, Mapping[str, np.ndarray]] = {}

    @cached_property
    def with_text_only(self) -> "TrainingData":
        """For a model that also learns from training questions whose video is gone."""
        rows = self.fitted + self.test
        usable = usable_as_text(self.absent, rows, self.store) if self.absent else []
        return TrainingData(self.store, rows, self.splits, self.absent, usable) if usable else self

    def task(self, max_answers: int) -> Task:
        if max_answers not in self._tasks:
            self._tasks[max_answers] = fit_task(self.lessons, max_answers)
        return self._tasks[max_answers]

    def word_vectors(self, source: str) -> Mapping[str, np.ndarray]:
        if source not in self._vectors:
            self._vectors[source] = load_word_vectors(source, words=self.words)
        return self._vectors[source]
