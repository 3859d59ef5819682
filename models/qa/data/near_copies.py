"""Videos that show the same footage from different files, which would leak from one split into another."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from framesift.schemas import Store
from framesift.schemas.questions.question import Question
from framesift.schemas.questions.splits import Contents, files_of
from framesift.schemas.similarity.copies import copies_among

log = logging.getLogger("framesift")


def near_copies(store: Store, videos: Iterable[str], contents: Contents) -> list[list[str]]:
    """The groups among these stored videos. Copies and clips of one file are known without them."""
    files = files_of({video: contents[video] for video in videos})
    return [group for group in copies_among(store, files) if len({files[video] for video in group}) > 1]


def warn_of_crossing(copies: Sequence[Sequence[str]], rows: Sequence[Question]) -> None:
    splits = defaultdict(set)
    for row in rows:
        splits[row.video].add(row.split)
    crossing = [
        (one, two) for one, *rest in copies if (two := next((v for v in rest if splits[v] != splits[one]), None))
    ]
    if crossing:
        log.warning(
            "The table's splits part near copies, such as %r and %r, so the figures are not fully held out. "
            "Groups that they part: %d. `framesift duplicates` lists the copies.",
            *crossing[0],
            len(crossing),
        )
