"""A file that names some of a store's videos."""

import re

from framesift.schemas.clips import with_span_of
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import Location, absolute, redact
from framesift.schemas.io.tables import NoHeaderError, decode, read_bytes, read_rows

COLUMNS = ("video", "video_id", "id", "path")  # in a table of questions, `id` is the question's
PLAIN_SUFFIXES = (".txt", ".lst", ".list")


def read_ids(file: Location) -> list[str]:
    """An id on each line; or a table, such as one of questions or what `ls --json` prints."""
    url = absolute(file)
    try:
        ids = _lines(url) if redact(url).lower().endswith(PLAIN_SUFFIXES) else _cells(url)
    except ValueError as error:
        raise FramesiftError(f"{redact(url)}: {error}.") from error
    if not ids:
        raise FramesiftError(f"{redact(url)} lists no videos.")
    return ids


def _lines(url: str) -> list[str]:
    lines = (re.sub(r'^"([^"]*)"$', r"\1", line.strip()) for line in re.split(r"\r\n?|\n", decode(read_bytes(url))))
    return [line for line in lines if line and not line.startswith("# ")]


def _cells(url: str) -> list[str]:
    try:
        rows = list(read_rows(url, lambda names: not set(COLUMNS).isdisjoint(names), "a column called id"))
    except NoHeaderError:
        return _lines(url)
    ids = []
    for place, row in rows:
        column = next((column for column in COLUMNS if row.get(column)), None)
        if column is None:
            raise ValueError(f"{place} has no column called id, or nothing in it")
        # An id that a table of videos gives to a clip is whole as it is.
        is_given = (column != "path" and "path" in row) or column == "id"
        ids.append(str(row[column]) if is_given else with_span_of(row, str(row[column])))
    return ids
