"""Release 0.2.0 took a clip for its whole video, and left the letters on choices. Its runs go on as they began."""

import logging
from collections.abc import Sequence
from string import ascii_lowercase

from msgspec.structs import replace

from framesift.models.qa.data.video_ids import with_store_ids
from framesift.schemas import Store
from framesift.schemas.clips import file_of
from framesift.schemas.questions import Question
from framesift.schemas.questions.choices import Choices, without_letters

log = logging.getLogger("framesift")


def with_saved_letters(questions: Sequence[Question], saved: Sequence[Question]) -> list[Question]:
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
    if all(row.video == file_of(row.video) for row in questions) or any(r.video != file_of(r.video) for r in saved):
        return list(questions)
    log.warning("This run began with framesift 0.2.0, on whole videos, and keeps to them. For clips, train a new run.")
    whole = [
        replace(row, video=file_of(row.video), names=tuple((column, file_of(name)) for column, name in row.names))
        for row in questions
    ]
    return with_store_ids(whole, store)
