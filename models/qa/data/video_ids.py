"""Finding each question's video in a store."""

from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath

from msgspec.structs import replace

from framesift.schemas import FramesiftError, Store, UnknownVideoError
from framesift.schemas.questions import Question
from framesift.schemas.store.reader import without_suffix

NAMES_SHOWN = 10
REPLACED = " (the store has another video by this name)"
ABSENT = " (no video in the store has its content)"


def with_store_ids(questions: Sequence[Question], store: Store) -> list[Question]:
    """Names each video by its id, so that "cat" and "clips/cat.mp4" can't end up in different splits."""
    ids = {name: _find(name, store) for name in {question.video for question in questions}}
    return [replace(question, video=ids[question.video]) for question in questions]


def by_content(questions: Sequence[Question], there: Mapping[str, str], here: Mapping[str, str]) -> list[Question]:
    """Renames videos from the ids of one store to those of another. Both mappings give each id's content."""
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
        reasons = [_reason(name, store) for name in list(missing)[:NAMES_SHOWN]]
        more = f"\n  and {len(missing) - NAMES_SHOWN:,} more" if len(missing) > NAMES_SHOWN else ""
        fix = "Extract them, or pass --skip-missing to leave their questions out."
        if not kept:
            fix = f"No question matches. The store's ids look like {next(iter(store), 'nothing: it is empty')}."
        raise FramesiftError(
            f"{len(questions) - len(kept):,} of {len(questions):,} questions are about videos that aren't in "
            f"{store.folder}:\n  " + "\n  ".join(reasons) + f"{more}\n{fix}"
        )
    return kept


def _find(name: str, store: Store) -> str:
    spellings = (name, PureWindowsPath(name).as_posix())  # the second also drops a leading "./"
    return next((store.resolve(spelling) for spelling in spellings if spelling in store), name)


def _reason(name: str, store: Store) -> str:
    """The store's own words where it knows more, as for a rejected video or an ambiguous name."""
    if name.endswith((REPLACED, ABSENT)):
        return name
    try:
        return store.resolve(name)
    except UnknownVideoError as error:
        if not str(error).startswith(f"{store.folder} has no"):
            return str(error)
    stem = without_suffix(PureWindowsPath(name).name).casefold()
    similar = (video for video in store if without_suffix(video).rpartition("/")[2].casefold() == stem)
    return next((f"{name} (did you mean {video}?)" for video in similar), name)
