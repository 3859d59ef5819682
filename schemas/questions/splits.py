"""Which split a question is in: by its table, by an earlier run, or by a draw among the videos."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from framesift.schemas.clips import file_of
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.tables import Row
from framesift.schemas.questions.groups import Related, families
from framesift.schemas.questions.question import SPLITS, Question, Split, plain

HELD_OUT: tuple[Split, ...] = ("val", "test")
FITTED: tuple[Split, ...] = ("val", "train")  # those that a run has seen; it has seen most of the last
HELD_OUT_SHARE = 0.1
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

FEATURES = "features "  # starts the content of an imported video, which has no file to hash
Contents = Mapping[str, str]  # what each video is, by its id. Copies have the same content, and count as one video
VideosBySplit = dict[Split, dict[str, str]]  # the contents of the videos that each split asks about


class RunSplits(NamedTuple):
    """What a run recorded, by the ids that its videos had then. `here` are the videos of a store of today."""

    made: dict[str, Split]  # of each video that the table offered for training
    videos: VideosBySplit  # empty if they aren't known

    @property
    def contents(self) -> Contents:
        return {video: content for some in self.videos.values() for video, content in some.items()}

    def made_among(self, here: Contents) -> dict[str, Split]:
        there = self.contents
        made = {video: split for video, split in self.made.items() if video in there}
        unchanged = {video: split for video, split in made.items() if here.get(video) == there[video]}
        copies = _spread(made.items(), there, here)
        return _by_file(made.items(), there, here) | copies | unchanged

    def seen_among(self, here: Contents) -> dict[str, Split]:
        """Those whose file the run trained or validated on, whole or any clip of it."""
        return _by_file([(video, split) for split in FITTED for video in self.videos[split]], self.contents, here)


def files_of(contents: Contents) -> dict[str, str]:
    """What each video is cut from. Of imported clips, only their ids tell that."""
    cut = {file_of(video) for video in contents if video != file_of(video)}
    return {
        video: file_of(video) if content.startswith(FEATURES) and file_of(video) in cut else file_of(content)
        for video, content in contents.items()
    }


def split_in_name(location: str) -> Split | None:
    name_parts = re.findall("[a-z]+", PurePosixPath(location).stem.casefold())
    found = {SPLIT_NAMES[part] for part in name_parts if part in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def split_in_row(row: Row, of_file: Split | None) -> Split | None:
    """A split column overrules the file's name, even where it is empty."""
    name = plain(str(row.get("split", of_file or "")))
    if name and name not in SPLIT_NAMES:
        raise ValueError(f"the split must be train, val, test or empty, not {row['split']!r}")
    return SPLIT_NAMES.get(name)


def choose_splits(
    questions: Sequence[Question], seed: int, contents: Contents, earlier: Iterable[RunSplits], related: Related = ()
) -> dict[str, Split]:
    """For training: those of an earlier run that covers the videos, so that it can go on; else new ones."""
    on_offer = _on_offer(questions)
    for run in earlier:
        if (made := run.made_among(contents)).keys() >= on_offer:
            return {video: split for video, split in made.items() if video in on_offer}
        # A run on imported features shares only names with these videos. They are checked when it resumes.
        if run.made.keys() == on_offer:
            return run.made
    return hold_out(questions, seed, contents, related)


def hold_out(questions: Sequence[Question], seed: int, contents: Contents, related: Related = ()) -> dict[str, Split]:
    """The split of each video on offer for training. A tenth of their families fill each split that the table lacks."""
    given = {question.split for question in questions}
    wanted: list[Split] = [split for split in HELD_OUT if split not in given]
    files = files_of({row.video: contents.get(row.video) or row.video for row in questions})
    family = families(questions, files, related)
    for_training = {family[row.video] for row in questions if row.split == "train"}
    held_by_table = {
        family[row.video]: split for split in reversed(HELD_OUT) for row in questions if row.split == split
    }
    members, followers = defaultdict(list), {}
    for video in sorted(_on_offer(questions)):
        if family[video] in held_by_table and family[video] not in for_training:
            followers[video] = held_by_table[family[video]]
        else:
            members[family[video]].append(video)

    def rank(videos: list[str]) -> tuple[bool, bytes]:
        # A hash makes the choice independent of the rows' order and of any library's generator.
        # A video that the table holds out already comes last, or validation and test would share it.
        return family[videos[0]] in held_by_table, hashlib.sha256(f"{seed} {videos[0]}".encode()).digest()

    pool = sorted(members.values(), key=rank)
    if not pool:
        splits = " and ".join(sorted(filter(None, given)))
        raise FramesiftError(f"There are no training questions: the file's name or split column makes them {splits}.")
    if len(pool) <= len(wanted):
        why = _why_so_few(questions, files, family) or f"It takes at least {len(wanted) + 1}."
        purpose = " and ".join(wanted)
        raise FramesiftError(f"Too few training videos ({len(pool)}) to set some aside for {purpose}. {why}")
    size = max(1, round(HELD_OUT_SHARE * len(pool)))
    made: dict[str, Split] = {video: "train" for videos in pool for video in videos}
    for number, split in enumerate(wanted):
        made |= {video: split for videos in pool[number * size : (number + 1) * size] for video in videos}
    return made | followers


def assign_splits(questions: Sequence[Question], made: Mapping[str, Split], otherwise: Split) -> list[Question]:
    """Gives each row a split. One that has none follows the other rows about its video, if there are any."""
    of_video = {question.video: question.split for question in questions if question.split}

    def split_of(question: Question) -> Split:
        given = question.split or of_video.get(question.video)
        return given if given in HELD_OUT else made.get(question.video, given or otherwise)

    return [replace(question, split=split_of(question)) for question in questions]


def assign_like_run(
    questions: Sequence[Question], run: RunSplits, here: Contents, kin: Mapping[str, Split]
) -> list[Question]:
    """For scoring: rows with no split follow the run's own, or else `kin`. Any other is a test row."""
    placed = {row.video: row.split for row in questions if row.split}
    of_file = run.seen_among(here) | _by_file([pair for pair in placed.items() if pair[0] in here], here, here)
    followers = {video: split for video, split in {**kin, **of_file}.items() if video not in placed}
    # A table's own word on a video that the run never met stands, though it met another clip of the file.
    known = {*run.contents.values()}
    made = {v: split for v, split in run.made_among(here).items() if v not in placed or here[v] in known}
    return assign_splits(questions, followers | made, otherwise="test")


def assign_without_contents(questions: Sequence[Question], run: RunSplits, wanted: str) -> list[Question]:
    """The table's own splits. No rows if the run's would put others in `wanted`, were its ids the same videos."""
    as_new, as_named = (assign_splits(questions, made, otherwise="test") for made in ({}, run.made))
    return as_new if wanted == "all" or of_split(as_new, wanted) == of_split(as_named, wanted) else []


def carry_over(made: Mapping[str, Split], rows: Sequence[Question], renamed: Sequence[Question]) -> dict[str, Split]:
    """The same splits for the same rows, by another store's ids."""
    return {new.video: made[old.video] for old, new in zip(rows, renamed, strict=True) if old.video in made}


def of_split(questions: Sequence[Question], *splits: str) -> list[Question]:
    """Split by split. "all" takes every row."""
    return [row for split in splits for row in questions if split in ("all", row.split)]


def videos_by_split(questions: Sequence[Question], contents: Contents) -> VideosBySplit:
    return {split: {row.video: contents[row.video] for row in of_split(questions, split)} for split in SPLITS}


def _on_offer(questions: Sequence[Question]) -> set[str]:
    return {row.video for row in of_split(assign_splits(questions, {}, "train"), "train")}


def _why_so_few(questions: Sequence[Question], files: Mapping[str, str], family: Mapping[str, str]) -> str:
    """Empty unless several videos count as one."""
    file_count = len(set(files.values()))
    if file_count > len({family[video] for video in files}):
        if any(row.group for row in questions):
            return "Videos of one group count as one. If the group column means something else, rename it."
        return "Near copies, which `framesift duplicates` lists, count as one. A split column can part them."
    return "Clips of one file count as one video. A split column can part them." if len(files) > file_count else ""


def _spread(splits: Iterable[tuple[str, Split]], there: Contents, here: Contents) -> dict[str, Split]:
    """To the videos here with the same content. One in several splits joins that which the model has seen most of."""
    of_content = {there[video]: split for video, split in sorted(splits, key=lambda pair: -SPLITS.index(pair[1]))}
    return {video: of_content[content] for video, content in here.items() if content in of_content}


def _by_file(splits: Collection[tuple[str, Split]], there: Contents, here: Contents) -> dict[str, Split]:
    return _spread(splits, there, here) | _spread(splits, files_of(there), files_of(here))
