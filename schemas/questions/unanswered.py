"""A user's table with no answers: reading it, and giving it back with predictions."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, exists, redact
from framesift.schemas.io.sheets import Record, check_format
from framesift.schemas.io.tables import column_name, decode, read_bytes, read_rows, record_rows
from framesift.schemas.questions.answer_files import Placed
from framesift.schemas.questions.formats import FORMATS, recognise, to_unanswered
from framesift.schemas.questions.names import video_columns
from framesift.schemas.questions.question import LABEL_QUESTION, Question
from framesift.schemas.questions.table import Questions, is_header_of_questions, naming, read_each
from framesift.schemas.questions.writing import columns_for

Unanswered = Questions | Sequence[str]  # for a classifier, the videos' names will do
ADDED = ("prediction", "probability")
LISTS = (".txt", ".lst", ".list")  # a video on each line


def read_unanswered(table: Unanswered, is_for_labels: bool) -> tuple[list[Record], list[Question]]:
    """Each row as the user wrote it, and as a question."""
    location, name = "", "The questions"
    if isinstance(table, str | os.PathLike):
        location, name = absolute(table), redact(os.fspath(table))
    with naming(name):
        records, rows = _in_file(location, is_for_labels) if location else _in_memory(table)
        if not rows:
            raise ValueError("there are no rows")
        if is_for_labels:
            rows = [(place, row | {"question": LABEL_QUESTION}) for place, row in rows]
        rewrite = FORMATS["table" if is_for_labels else recognise(location, rows[0][1])](location)
    return records, read_each(rows, name, lambda row: to_unanswered(rewrite(row)))


def with_predictions(records: Sequence[Record], found: Sequence[tuple[str, float | None] | None]) -> list[Record]:
    """The new columns come last, and are numbered if the table has such columns already."""
    taken = {column_name(heading) for record in records for heading in record}
    numbered = ([f"{name}_{number}" if number > 1 else name for name in ADDED] for number in count(1))
    added = next(filter(taken.isdisjoint, numbered))
    return [
        record | dict(zip(added, answer or (None, None), strict=True))
        for record, answer in zip(records, found, strict=True)
    ]


def check_destination(out: Location, table: Unanswered = (), columns: Sequence[str] = ADDED) -> None:
    """Only earlier predictions, which have these columns, are replaced, and never those that are being read."""
    name, location = redact(os.fspath(out)), absolute(out)
    if isinstance(table, str | os.PathLike) and _is_same_file(location, absolute(table)):
        raise UsageError(f"{name} is the table of questions. Name another file for the predictions.")
    check_format(out)
    if exists(location) and read_bytes(location) and not _has_columns(location, set(columns)):
        raise FramesiftError(f"{name} exists, and holds no predictions. Choose another name.")


def _in_file(location: str, is_for_labels: bool) -> tuple[list[Record], Placed]:
    def is_header(names: list[str]) -> bool:
        return bool(video_columns(tuple(names))) if is_for_labels else is_header_of_questions(names)

    if is_for_labels and redact(location).lower().endswith(LISTS):
        lines = map(str.strip, decode(read_bytes(location)).splitlines())
        return _in_memory([line for line in lines if line and not line.startswith("#")])
    columns = "the column video" if is_for_labels else "the columns video and question"
    records = [record for _, record in read_rows(location, is_header, columns, as_written=True)]
    return records, list(read_rows(location, is_header, columns))


def _in_memory(table: Any) -> tuple[list[Record], Placed]:
    records = list(
        map(_record, table.to_dict("records") if hasattr(table, "to_dict") and hasattr(table, "columns") else table)
    )
    rows = list(record_rows(records))
    if len(rows) < len(records):  # the caller will match the predictions to the rows by position
        raise ValueError("a row is empty")
    return records, rows


def _record(row: Any) -> Any:
    if isinstance(row, Question):
        return {name: getattr(row, name) for name in columns_for([row])}
    return {"video": os.fspath(row)} if isinstance(row, str | os.PathLike) else row


def _is_same_file(first: str, second: str) -> bool:
    with suppress(OSError):
        return first == second or os.path.samefile(first, second)
    return False


def _has_columns(location: str, columns: set[str]) -> bool:
    with suppress(ValueError, StopIteration):
        return columns.issubset(next(read_rows(location, columns.issubset, ""))[1])
    return False
