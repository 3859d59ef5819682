"""The integers by which other code knows videos. A wrong one gives a question another video, so none is guessed."""

import logging
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from framesift.models.qa.data.video_ids import about_clips, with_store_ids
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.clips import file_of
from framesift.schemas.questions import Question, Questions
from framesift.schemas.questions.table import as_rows

log = logging.getLogger("framesift")


def numbered_questions(questions: Questions) -> list[Question]:
    if numbered := [question for question in as_rows(questions) if question.video_number is not None]:
        return numbered
    raise FramesiftError("The questions have no video numbers. Add a column video_number, or leave them out.")


def video_numbers(store: Store, questions: Questions | None, ids: str | None) -> dict[str, int]:
    """Of the videos to export, in the store's order."""
    if questions is not None and ids is None:
        return _from_questions(store, numbered_questions(questions))
    if questions is None and ids == "names":
        return _from_names(store)
    if questions is None and ids == "rows":
        return {video: row for row, video in enumerate(store)}
    raise UsageError(
        "HCRN finds a video by its number. Give one of: --questions TABLE for the data set's own numbers, "
        "--ids names for the number in each file's name, or --ids rows to count from 0. "
        "For files that need no numbers, give --format npy, npz or pth."
    )


def _from_questions(store: Store, questions: Sequence[Question]) -> dict[str, int]:
    pairs = {(q.video, q.video_number) for q in with_store_ids(questions, store) if q.video_number is not None}
    stored, absent = set(store), set()
    numbers: dict[str, int] = {}
    for video, number in sorted(pairs):
        if video not in stored:
            absent.add(video)
        elif numbers.setdefault(video, number) != number:
            raise FramesiftError(
                f"The questions number {video} both {numbers[video]} and {number}. Use one data set's."
            )
    if not numbers:
        raise FramesiftError(
            f"No question is about a video of {store.folder}. "
            f"The questions name {min(absent)}, and the store's ids look like {min(stored)}.{about_clips(absent)}"
        )
    owners = {number: video for video, number in numbers.items()}
    for video, number in sorted(pairs):
        if owners.get(number, video) != video:
            are_clips = any(name != file_of(name) for name in (video, owners[number]))
            fix = "Give each clip a video_number of its own, or use --ids rows" if are_clips else "Use one data set's"
            raise FramesiftError(f"The questions give {number} to {video} and {owners[number]}. {fix}.")
    if others := stored - numbers.keys():
        log.warning("Left out, since no question numbers them: %d videos, such as %r.", len(others), min(others))
    if absent:
        log.warning("Asked about, but not in the store: %d videos, such as %r.", len(absent), min(absent))
    return {video: numbers[video] for video in store if video in numbers}


def _from_names(store: Store) -> dict[str, int]:
    owners: dict[int, str] = {}
    for video in store:
        if not (match := re.fullmatch(r"\D*([0-9]{1,18})\D*", PurePosixPath(file_of(video)).stem)):
            raise FramesiftError(f"The name {video} doesn't hold just one number. Use --questions or --ids rows.")
        if (owner := owners.setdefault(int(match[1]), video)) != video:
            raise FramesiftError(f"{owner} and {video} have the same number. Use --questions or --ids rows.")
    return {video: number for number, video in owners.items()}
