"""Writing a table for a user to open. Text stays text, also in a spreadsheet."""

import io
import json
import os
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from framesift.schemas.errors import UsageError
from framesift.schemas.io.folder import write_file
from framesift.schemas.io.locations import Location, redact
from framesift.schemas.io.tables import as_text, write_csv
from framesift.schemas.io.workbooks import write_workbook

Record = dict[str, Any]  # by heading
NEGATIVE_NUMBER = re.compile(r"-(0|[1-9][0-9]*)(\.[0-9]{1,6})?")


def write_table(records: Sequence[Record], out: Location) -> None:
    """The name's ending says in which format."""
    headings = list(dict.fromkeys(heading for record in records for heading in record))
    rows = [[_without_nan(record.get(heading)) for heading in headings] for record in records]
    write_file(out, WRITERS[check_format(out)](list(map(str, headings)), rows))


def check_format(out: Location) -> str:
    if (suffix := PurePosixPath(redact(os.fspath(out))).suffix.lower()) not in WRITERS:
        raise UsageError(f"The name of the table to write must end in one of {', '.join(WRITERS)}.")
    return suffix


def _csv(headings: list[str], rows: list[list[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        """A negative number starts like a formula, but needs no apostrophe."""
        return Decimal(value) if isinstance(value, str) and NEGATIVE_NUMBER.fullmatch(value) else _flat(value)

    return write_csv(map(cell, row) for row in (headings, *rows)).encode("utf-8-sig")


def _workbook(headings: list[str], rows: list[list[Any]]) -> bytes:
    return write_workbook(map(_flat, row) for row in (headings, *rows))


def _json_lines(headings: list[str], rows: list[list[Any]]) -> bytes:
    return "".join(json.dumps(dict(zip(headings, row, strict=True)), default=as_text) + "\n" for row in rows).encode()


def _parquet(headings: list[str], rows: list[list[Any]]) -> bytes:
    def column(values: Sequence[Any]) -> pa.Array:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):  # they are of several types
            return pa.array([value if value is None else str(_flat(value)) for value in values])

    file = io.BytesIO()
    pq.write_table(pa.table(list(map(column, zip(*rows, strict=True))), names=headings), file)
    return file.getvalue()


def _flat(value: Any) -> Any:
    """A list or a map becomes JSON, which the readers of questions understand."""
    if value is None or isinstance(value, str | int | float):
        return value
    text = as_text(value)
    return text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)


def _without_nan(value: Any) -> Any:
    return None if isinstance(value, float) and value != value else value


WRITERS = {".csv": _csv, ".xlsx": _workbook, ".jsonl": _json_lines, ".parquet": _parquet}
