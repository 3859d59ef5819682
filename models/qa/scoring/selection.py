"""The questions that a run is scored on, and which of their videos it has seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from framesift.models.qa.data.contents import Contents, contents_of, has_file_hashes, made_splits, with_contents
from framesift.models.qa.data.video_ids import by_content, with_store_ids
from framesift.models.qa.run import Manifest, Run
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.questions import SPLITS, Question, Split
from framesift.schemas.questions.formats import SPLIT_NAMES
from framesift.schemas.questions.splits import assign_splits, select_task
from framesift.schemas.questions.table import Questions, as_rows


@dataclass(frozen=True)
class Selection:
    split: str  # train, val, test or all
    rows: list[Question]  # by the store's ids
    seen: dict[str, Split] | None  # the store's videos that the run trained or validated on; None if unknown

    def count_seen_in(self, split: Split) -> int | None:
        return None if self.seen is None else sum(self.seen.get(row.video) == split for row in self.rows)


def select(run: Run, store: Store, questions: Questions | None, split: str) -> Selection:
    """Rows with no split follow the run's own. One about a video that the run never met is a test row."""
    if split.lower() not in (*SPLIT_NAMES, "all"):
        raise UsageError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}, all.")
    split = SPLIT_NAMES.get(split.lower(), "all")
    if questions is None and not run.read_questions():
        raise UsageError(f"{run.folder} has no copy of its questions. Name their table.")
    own = run.questions_if_readable()
    _, rows = select_task(own if questions is None else as_rows(questions), run.settings.task)
    manifest, here = with_contents(run, store, rows), contents_of(store)

    if manifest.videos is None:
        rows, seen = _without_knowing_the_videos(run, with_store_ids(rows, store), split), None
    else:
        seen = seen_videos(manifest, here)
        if _essence(rows) == _essence(own):  # these name videos as the run's own store did
            rows = by_content(rows, manifest.contents, here)
        else:
            rows = with_store_ids(rows, store)
            placed = {row.video for row in rows if row.split}
            made = {video: where for video, where in seen.items() if video not in placed} | made_splits(manifest, here)
            rows = assign_splits(rows, made, otherwise="test")
        if run.manifest.videos is None and not has_file_hashes(store):
            seen = None  # the ids are those of the run, but nothing shows that the features are

    if chosen := _of_split(rows, split):
        return Selection(split, chosen, seen)
    present = " and ".join(name for name in SPLITS if _of_split(rows, name))
    raise FramesiftError(f"The table has no {split} questions, only {present}. Pick one with --split.")


def seen_videos(manifest: Manifest, here: Contents) -> dict[str, Split]:
    """Under any name, since a copy is not held out either."""
    videos = manifest.videos or {}
    splits: tuple[Split, ...] = ("val", "train")
    of_content = {content: split for split in splits for content in videos[split].values()}
    return {video: of_content[content] for video, content in here.items() if content in of_content}


def _without_knowing_the_videos(run: Run, rows: Sequence[Question], split: str) -> list[Question]:
    """The table's own splits, unless the run's would pick other rows if its ids meant the same videos here."""
    as_new, as_named = (assign_splits(rows, made, otherwise="test") for made in ({}, run.manifest.splits))
    if split != "all" and _of_split(as_new, split) != _of_split(as_named, split):
        raise FramesiftError(
            f"{run.folder} is from framesift 0.2.0 and knows its videos only by id, and this store can't be shown to "
            "hold the same ones. Run its `framesift train` command once more, which records them, or pass --split all."
        )
    return as_new


def _of_split(rows: Sequence[Question], split: str) -> list[Question]:
    return [row for row in rows if split in ("all", row.split)]


def _essence(rows: Sequence[Question]) -> list[tuple[str, str, Split | None]]:
    return [(row.video, row.question.strip(), row.split) for row in rows]
