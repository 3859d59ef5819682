"""Which video a question is about: by its name in a store, and by its content, whatever a store calls it."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from framesift.models.qa.data.finder import Finder
from framesift.schemas import FramesiftError, Store
from framesift.schemas.clips import file_of
from framesift.schemas.questions import Question
from framesift.schemas.questions.names import IF_NO_CLIPS, settle_names
from framesift.schemas.questions.splits import FEATURES, Contents

NAMES_SHOWN = 10
REPLACED = " (the store has another video by this name)"
ABSENT = " (no video in the store has its content)"


def with_store_ids(questions: Sequence[Question], store: Store) -> list[Question]:
    """Names each video by its id, so that "cat" and "clips/cat.mp4" can't end up in different splits."""
    find = cache(Finder(store).find)
    return [replace(row, video=find(row.video) or row.video) for row in settle_names(questions, find)]


def by_content(questions: Sequence[Question], there: Contents, here: Contents) -> list[Question]:
    """Renames videos from the ids of one store to those of another."""
    with_content = {content: video for video, content in here.items()}
    # A video that isn't here gets a name that no store resolves, so that it counts as missing.
    ids = {
        video: with_content.get(content, video + (REPLACED if video in here else ABSENT))
        for video, content in there.items()
    }
    ids |= {video: video for video, content in there.items() if here.get(video) == content}
    return [replace(question, video=ids.get(question.video, question.video + ABSENT)) for question in questions]


def in_store(questions: Sequence[Question], store: Store, skip_missing: bool) -> list[Question]:
    """The questions whose video is stored. Any other is an error, unless it may be skipped."""
    missing = dict.fromkeys(question.video for question in questions if question.video not in store)
    kept = [question for question in questions if question.video not in missing]
    if missing and not (skip_missing and kept):
        explain = Finder(store).explain
        reasons = [name if name.endswith((REPLACED, ABSENT)) else explain(name) for name in list(missing)[:NAMES_SHOWN]]
        more = f"\n  and {len(missing) - NAMES_SHOWN:,} more" if len(missing) > NAMES_SHOWN else ""
        fix = "Extract them, or pass --skip-missing to leave their questions out."
        if not kept:
            fix = f"No question matches. The store's ids look like {next(iter(store), 'nothing: it is empty')}."
        raise FramesiftError(
            f"{len(questions) - len(kept):,} of {len(questions):,} questions are about videos that aren't in "
            f"{store.folder}:\n  " + "\n  ".join(reasons) + f"{more}\n{fix}{about_clips(missing)}"
        )
    return kept


def about_clips(missing: Iterable[str]) -> str:
    """A further line for a message, if some of these names are clips."""
    if all(name == file_of(name) for name in missing):
        return ""
    return f"\n`framesift extract QUESTIONS STORE --root VIDEO_FOLDER` stores the clips of a table. {IF_NO_CLIPS}."


def contents_of(store: Store) -> Contents:
    """Each video's file hash. An imported video has no file, so its features' checksums stand in."""
    hashes = {video: content for video, content in store.content_hashes().items() if content}
    if len(hashes) == len(store):
        return hashes
    return {
        record.id: record.content_hash or f"{FEATURES}{record.checksums}" for record in store.index.records("stored")
    }


def has_file_hashes(store: Store) -> bool:
    return all(store.content_hashes().values())


def fingerprint(rows: Sequence[Question], contents: Contents) -> str:
    return digest([(q.split, contents[q.video], q.question, q.choices, q.answer) for q in rows])


def digest(facts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]
