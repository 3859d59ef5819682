"""One task's questions about a store's videos, in their splits."""

from collections.abc import Sequence
from functools import cache, partial

from framesift.models.qa.data.video_ids import contents_of, fingerprint
from framesift.models.qa.data.word_vectors import load_word_vectors
from framesift.models.qa.nets.text import vocabulary
from framesift.models.qa.tasks import fit_task
from framesift.schemas import Store
from framesift.schemas.questions.question import SPLITS, Question, Split
from framesift.schemas.questions.splits import assign_splits, of_split, videos_by_split


class TrainingData:
    """Runs with other models or seeds can share it."""

    def __init__(self, store: Store, rows: Sequence[Question], splits: dict[str, Split], skipped: int) -> None:
        rows = assign_splits(rows, splits, otherwise="train")
        self.store, self.splits, self.contents = store, splits, contents_of(store)
        self.training, self.validation, self.test = parts = [of_split(rows, name) for name in SPLITS]
        self.fitted = self.training + self.validation
        self.counts = dict(zip(SPLITS, map(len, parts), strict=True), skipped=skipped)
        self.videos = videos_by_split(rows, self.contents)
        self.fingerprint = fingerprint(self.fitted, self.contents)
        self.words = vocabulary(self.training)
        self.task = cache(partial(fit_task, self.training))
        self.word_vectors = cache(partial(load_word_vectors, words=self.words))
