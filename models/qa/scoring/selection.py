"""The questions that a run is scored on, and which of their videos it has seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from framesift.models.qa.data.finder import Finder
from framesift.models.qa.data.near_copies import near_copies
from framesift.models.qa.data.old_runs import with_saved_letters
from framesift.models.qa.data.video_ids import by_content, contents_of, has_file_hashes, with_store_ids
from framesift.models.qa.run import Run
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.questions.groups import Related, families
from framesift.schemas.questions.question import SPLITS, Question, Split
from framesift.schemas.questions.splits import (
    FITTED,
    SPLIT_NAMES,
    Contents,
    RunSplits,
    assign_like_run,
    assign_without_contents,
    files_of,
    of_split,
)
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.questions.tasks import select_task


@dataclass(frozen=True)
class Selection:
    split: str  # train, val, test or all
    rows: list[Question]  # by the store's ids
    seen: dict[str, Split] | None  # the store's videos that the run trained or validated on; None if unknown
    family: dict[str, str]  # of each row's video
    kin: dict[str, Split]  # videos whose family the run trained or validated on

    def count_seen_in(self, split: Split) -> int | None:
        return None if self.seen is None else sum(self.seen.get(row.video) == split for row in self.rows)

    def count_only_related(self) -> int:
        return sum(row.video in self.kin and row.video not in (self.seen or {}) for row in self.rows)


def select(run: Run, store: Store, questions: Questions | None, split: str) -> Selection:
    run.check_store(store)
    if split.lower() not in (*SPLIT_NAMES, "all"):
        raise UsageError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}, all.")
    split = SPLIT_NAMES.get(split.lower(), "all")
    own = run.read_questions() if questions is None else run.questions_if_readable()
    if questions is None and not own:
        raise UsageError(f"{run.folder} has no copy of its questions. Name their table.")
    _, rows = select_task(own if questions is None else as_rows(questions), run.settings.task)
    if run.manifest.is_of_0_2_0:
        rows = with_saved_letters(rows, own)
    recorded, here = run.manifest_with_videos(store, rows).run_splits, contents_of(store)

    # The run's own questions name videos as its own store did.
    is_own = bool(recorded.videos) and _essence(rows) == _essence(own)
    rows = by_content(rows, recorded.contents, here) if is_own else with_store_ids(rows, store)
    seen = None
    # For a run of 0.2.0, imported features can prove only that the ids are its own, and not the videos.
    if recorded.videos and (run.manifest.videos or has_file_hashes(store)):
        seen = _text_only_videos(run, store) | recorded.seen_among(here)
    learned = by_content([row for row in own if row.group], recorded.contents, here)
    learned += [Question(video, "", "", split="train", group=group) for video, group in run.manifest.text_only.items()]
    copies = _copies_of_new_videos(store, rows, recorded, seen, here) if seen else []
    family, kin = _relatives(rows, learned, seen or {}, here, copies)

    if recorded.videos:
        rows = rows if is_own else assign_like_run(rows, recorded, here, kin)
    elif not (rows := assign_without_contents(rows, recorded, split)):
        raise FramesiftError(
            f"{run.folder} is from framesift 0.2.0 and knows its videos only by id, and this store can't be shown to "
            "hold the same ones. Run its `framesift train` command once more, which records them, or pass --split all."
        )

    if chosen := of_split(rows, split):
        return Selection(split, chosen, seen, family, kin)
    present = " and ".join(name for name in SPLITS if of_split(rows, name))
    raise FramesiftError(f"The table has no {split} questions, only {present}. Pick one with --split.")


def _text_only_videos(run: Run, store: Store) -> dict[str, Split]:
    """Videos that were gone when the run learned their questions, and are in this store."""
    records_of = Finder(store).records_of
    return {record.id: "train" for name in run.manifest.text_only for record in records_of(name)}


def _copies_of_new_videos(
    store: Store, rows: Sequence[Question], run: RunSplits, seen: Iterable[str], here: Contents
) -> list[list[str]]:
    """Near copies among those and the seen ones. Training has looked among the run's own videos already."""
    known = set(run.contents.values())
    new = {row.video for row in rows if row.video in here and here[row.video] not in known}
    return near_copies(store, new | (here.keys() & seen), here) if new else []


def _relatives(
    rows: Sequence[Question], learned: Sequence[Question], seen: dict[str, Split], here: Contents, copies: Related
) -> tuple[dict[str, str], dict[str, Split]]:
    """`Selection.family` and `Selection.kin`. `learned` are the run's own rows, which may bring more groups."""
    videos = {row.video for row in rows} | seen.keys()
    family = families([*rows, *learned], files_of({video: here.get(video, video) for video in videos}), copies)
    known = {*seen.items(), *((row.video, row.split) for row in learned)}
    of_family = {family[video]: split for split in FITTED for video, its_split in known if its_split == split}
    return family, {row.video: of_family[family[row.video]] for row in rows if family[row.video] in of_family}


def _essence(rows: Sequence[Question]) -> list[tuple[str, str, Split | None]]:
    return [(row.video, row.question.strip(), row.split) for row in rows]
