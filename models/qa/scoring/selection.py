"""The questions that a run is scored on, and which of their videos it has seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from framesift.models.qa.data.old_readings import with_saved_letters
from framesift.models.qa.data.video_ids import by_content, contents_of, has_file_hashes, with_store_ids
from framesift.models.qa.run import Run
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.questions.question import SPLITS, Question, Split
from framesift.schemas.questions.splits import SPLIT_NAMES, assign_like_run, assign_without_contents, of_split
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.questions.tasks import select_task


@dataclass(frozen=True)
class Selection:
    split: str  # train, val, test or all
    rows: list[Question]  # by the store's ids
    seen: dict[str, Split] | None  # the store's videos that the run trained or validated on; None if unknown

    def count_seen_in(self, split: Split) -> int | None:
        return None if self.seen is None else sum(self.seen.get(row.video) == split for row in self.rows)


def select(run: Run, store: Store, questions: Questions | None, split: str) -> Selection:
    run.check_store(store)
    if split.lower() not in (*SPLIT_NAMES, "all"):
        raise UsageError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}, all.")
    split = SPLIT_NAMES.get(split.lower(), "all")
    if questions is None and not run.read_questions():
        raise UsageError(f"{run.folder} has no copy of its questions. Name their table.")
    own = run.questions_if_readable()
    _, rows = select_task(own if questions is None else as_rows(questions), run.settings.task)
    if run.manifest.is_of_0_2_0:
        rows = with_saved_letters(rows, own)
    recorded, here = run.manifest_with_videos(store, rows).run_splits, contents_of(store)

    seen = None
    if recorded.videos:
        if _essence(rows) == _essence(own):  # these name videos as the run's own store did
            rows = by_content(rows, recorded.contents, here)
        else:
            rows = assign_like_run(with_store_ids(rows, store), recorded, here)
        if run.manifest.videos or has_file_hashes(store):  # or only the ids are shown to be the run's, not the features
            seen = recorded.seen_among(here)
    elif not (rows := assign_without_contents(with_store_ids(rows, store), recorded, split)):
        raise FramesiftError(
            f"{run.folder} is from framesift 0.2.0 and knows its videos only by id, and this store can't be shown to "
            "hold the same ones. Run its `framesift train` command once more, which records them, or pass --split all."
        )

    if chosen := of_split(rows, split):
        return Selection(split, chosen, seen)
    present = " and ".join(name for name in SPLITS if of_split(rows, name))
    raise FramesiftError(f"The table has no {split} questions, only {present}. Pick one with --split.")


def _essence(rows: Sequence[Question]) -> list[tuple[str, str, Split | None]]:
    return [(row.video, row.question.strip(), row.split) for row in rows]
