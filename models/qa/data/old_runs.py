"""Runs of release 0.2.0, which go on as they began.

That release took a clip for its whole video, left the letters on choices, and recorded its videos only by id.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from string import ascii_lowercase

from msgspec.structs import replace

from framesift.models.qa.data.video_ids import contents_of, digest, has_file_hashes, with_store_ids
from framesift.schemas import Store
from framesift.schemas.clips import file_of
from framesift.schemas.questions import Question
from framesift.schemas.questions.choices import Choices, without_letters
from framesift.schemas.questions.splits import Contents, of_split

log = logging.getLogger("framesift")


def with_saved_letters(questions: Sequence[Question], saved: Sequence[Question]) -> list[Question]:
    """Gives choices the letters back that the run's own rows have, as in "A. left"."""
    lettered = {}
    for row in saved:
        read = without_letters(Choices((), dict(zip(ascii_lowercase, row.choices, strict=False)))).texts
        if read != row.choices and len(read) == len(row.choices):
            lettered[row.question, read] = row.choices
    as_saved = {(row.question, row.choices) for row in saved}

    def restored(row: Question) -> Question:
        if (key := (row.question, row.choices)) in as_saved or key not in lettered or row.answer not in row.choices:
            return row
        return replace(row, choices=lettered[key], answer=lettered[key][row.choices.index(row.answer)])

    return list(map(restored, questions))


def with_saved_videos(questions: Sequence[Question], saved: Sequence[Question], store: Store) -> list[Question]:
    """Asks about whole videos in the place of clips, if the run did."""
    if not _has_clips(questions) or _has_clips(saved):
        return list(questions)
    log.warning("This run began with framesift 0.2.0, on whole videos, and keeps to them. For clips, train a new run.")
    whole = [
        replace(row, video=file_of(row.video), names=tuple((column, file_of(name)) for column, name in row.names))
        for row in questions
    ]
    return with_store_ids(whole, store)


def proven_contents(rows: Sequence[Question], old_fingerprint: str, store: Store) -> Contents | None:
    """The videos of a run that has only ids, and one digest of its rows with their ids and file hashes.

    If this store's videos of those names give that digest, they are the run's.
    """
    ids, fitted = {row.video for row in rows}, of_split(rows, "train", "val")
    found = _namesakes(ids, store) if has_file_hashes(store) else {video: video for video in ids & set(store)}
    if any(row.video not in found for row in fitted):
        return None
    hashes, here = store.content_hashes(), contents_of(store)
    facts = [(q.split, q.video, hashes[found[q.video]], q.question, q.choices, q.answer) for q in fitted]
    return {video: here[namesake] for video, namesake in found.items()} if digest(facts) == old_fingerprint else None


def _has_clips(rows: Sequence[Question]) -> bool:
    return any(row.video != file_of(row.video) for row in rows)


def _namesakes(ids: Iterable[str], store: Store) -> dict[str, str]:
    """For each id, the same one in the store, or else the only one that ends most like it, as under another root."""
    with_tail = defaultdict(list)
    for video in store:
        for tail in _tails(video):
            with_tail[tail].append(video)
    with_tail.update({video: [video] for video in store})
    closest = {video: next(filter(None, map(with_tail.get, _tails(video))), []) for video in ids}
    return {video: alike[0] for video, alike in closest.items() if len(alike) == 1}


def _tails(video: str) -> list[str]:
    parts = video.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
