"""Which rows a run uses: one task, and its splits."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.questions.question import Question, Split, whole_number

HELD_OUT: tuple[Split, ...] = ("val", "test")
HELD_OUT_SHARE = 0.1
SEPARATE_TYPES = ("action", "transition")  # TGIF-QA's two multiple-choice tasks are trained and reported apart
TASK_ALIASES = {"frameqa": "open"}


def task_name(question: Question) -> str:
    return question.type if question.task == "choice" and question.type in SEPARATE_TYPES else question.task


def select_task(questions: Sequence[Question], name: str | None) -> tuple[str, list[Question]]:
    """The task's name and its rows. A table with only one task needs no name."""
    present = sorted({task_name(question) for question in questions})
    if name is None and len(present) != 1:
        raise UsageError(
            f"A run fits one task, and the table has {', '.join(present) or 'none'}. Pick one with --task."
        )
    name = TASK_ALIASES.get(name.lower(), name.lower()) if name else present[0]
    if rows := [question for question in questions if name in (question.task, task_name(question))]:
        return name, rows
    # A table with no task column is open-ended until the user says that its numbers are counts.
    if name == "count" and present == ["open"]:
        return name, [_as_count(question) for question in questions]
    raise UsageError(f"The table has no questions of the task {name!r}, only of {', '.join(present)}.")


def hold_out(questions: Sequence[Question], seed: int, contents: Mapping[str, str | None]) -> dict[str, Split]:
    """The split of each video on offer for training. A tenth of them fill each split that the table lacks.

    Videos that have the same hash in `contents` are copies, and count as one.
    """
    given = {question.split for question in questions}
    wanted: list[Split] = [split for split in HELD_OUT if split not in given]
    on_offer = {row.video for row in assign_splits(questions, {}, "train") if row.split == "train"}
    content = {row.video: contents.get(row.video) or row.video for row in questions}
    for_training = {content[row.video] for row in questions if row.split == "train"}
    held_by_table = {
        content[row.video]: split for split in reversed(HELD_OUT) for row in questions if row.split == split
    }
    copies, followers = defaultdict(list), {}
    for video in sorted(on_offer):
        if content[video] in held_by_table and content[video] not in for_training:
            followers[video] = held_by_table[content[video]]
        else:
            copies[content[video]].append(video)

    def rank(videos: list[str]) -> tuple[bool, bytes]:
        # A hash makes the choice independent of the rows' order and of any library's generator.
        # A video that the table holds out already comes last, or validation and test would share it.
        return content[videos[0]] in held_by_table, hashlib.sha256(f"{seed} {videos[0]}".encode()).digest()

    pool = sorted(copies.values(), key=rank)
    if not pool:
        splits = " and ".join(sorted(filter(None, given)))
        raise FramesiftError(f"There are no training questions: the file's name or split column makes them {splits}.")
    if len(pool) <= len(wanted):
        raise FramesiftError(f"Too few training videos ({len(pool)}) to set some aside for {' and '.join(wanted)}.")
    size = max(1, round(HELD_OUT_SHARE * len(pool)))
    held = [split for split in wanted for _ in range(size)]
    made: dict[str, Split] = {video: "train" for videos in pool for video in videos}
    return made | {video: split for split, videos in zip(held, pool, strict=False) for video in videos} | followers


def assign_splits(questions: Sequence[Question], made: Mapping[str, Split], otherwise: Split) -> list[Question]:
    """Gives each row a split. One that has none follows the other rows about its video, if there are any."""
    of_video = {question.video: question.split for question in questions if question.split}

    def split_of(question: Question) -> Split:
        given = question.split or of_video.get(question.video)
        return given if given in HELD_OUT else made.get(question.video, given or otherwise)

    return [replace(question, split=split_of(question)) for question in questions]


def _as_count(question: Question) -> Question:
    count = whole_number(question.answer)
    if count is None:
        raise FramesiftError(f"A count needs whole numbers, but {question.question!r} has {question.answer!r}.")
    return replace(question, task="count", answer=str(count))
