"""Tables as rows of text. Nothing is parsed as a number, so "007", "NA" and "none" stay as written."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from framesift.schemas.errors import FramesiftError, WrongPlaceError
from framesift.schemas.io.files import read_file
from framesift.schemas.io.locations import redact
from framesift.schemas.io.workbooks import read_sheets

MAX_BYTES = 512 * 2**20
TITLE_LINES = 50  # how far down the header may be
SEPARATORS = ",\t;|"
FORMULA_STARTS = tuple("=+-@\t\r")
WORKBOOKS, OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")

Row = dict[str, Any]  # by column name; a value is text, or a list or dict of such values
IsHeader = Callable[[list[str]], bool]
PlacedRows = Iterator[tuple[str, Row]]  # each with its place in the file, such as "line 7"


def read_bytes(location: str) -> bytes:
    try:
        data = read_file(location, MAX_BYTES)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise WrongPlaceError(f"Can't read {redact(location)}: {error.strerror or 'no such file'}") from error
    if data is None:
        raise FramesiftError(f"{redact(location)} is over {MAX_BYTES // 2**20} MiB, the limit for a table.")
    return data


def decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f'line {line} is not UTF-8 text. Save the table as "CSV UTF-8"') from error


class NoHeaderError(ValueError):
    pass


def read_rows(location: str, is_header: IsHeader, columns: str, as_written: bool = False) -> PlacedRows:
    """Raises ValueError, worded for the user, when the file is not a table. `columns` says what a header names.

    `as_written` gives the same rows with the file's own headings, and with the types of JSON and Parquet.
    """
    suffix = PurePosixPath(redact(location)).suffix.lower()
    if suffix in OTHER_WORKBOOKS:
        raise ValueError(f'{suffix} workbooks aren\'t read. Save the sheet as .xlsx or as "CSV UTF-8"')
    data = read_bytes(location)
    if suffix in WORKBOOKS:
        return _workbook_rows(data, is_header, columns, as_written)
    if data.startswith(b"PAR1"):
        return record_rows(_parquet_records(data), as_written)
    text = decode(data)
    if re.match(r'\s*(\{\s*"|\[\s*[{\]])', text):
        return record_rows(_json_records(text, is_header, as_written), as_written)
    return _delimited_rows(text, is_header, columns, as_written)


@lru_cache(1024)
def column_name(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def write_csv(rows: Iterable[Iterable[Any]], escaped: tuple[str, ...] = FORMULA_STARTS) -> str:
    """An apostrophe in front keeps a spreadsheet from running a user's text as a formula."""
    text = io.StringIO()
    for row in rows:
        csv.writer(text).writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(escaped) else cell for cell in row
        )
    return text.getvalue()


def _parquet_records(data: bytes) -> list[Any]:
    try:
        return pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet file is damaged ({error})") from error


def _json_records(text: str, is_header: IsHeader, as_written: bool) -> list[Any]:
    """A list of objects, alone or as in {"data": [...]}; or objects one after another, as in JSON Lines."""
    decoder = json.JSONDecoder() if as_written else json.JSONDecoder(parse_int=str, parse_float=str)
    start = re.compile(r"\S")
    records: list[Any] = []
    position = 0
    while found := start.search(text, position):
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"the JSON is not valid ({error})") from error
        records += value if isinstance(value, list) else [value]
    if len(records) == 1 and isinstance(records[0], dict) and not is_header(list(map(column_name, records[0]))):
        lists = [value for value in records[0].values() if isinstance(value, list) and value]
        records = lists[0] if len(lists) == 1 and isinstance(lists[0][0], dict) else records
    return records


def record_rows(records: Iterable[Any], as_written: bool = False) -> PlacedRows:
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise ValueError(f"record {number} is not an object with named fields")
        try:
            row = {column_name(str(key)): as_text(value) for key, value in record.items()}
            _check_no_nul(f"record {number}", row.values())
        except RecursionError:
            raise ValueError(f"record {number} is nested too deeply") from None
        if any(row.values()):
            yield f"record {number}", record if as_written else row


def _check_no_nul(place: str, cells: Iterable[Any]) -> None:
    for cell in cells:
        if not isinstance(cell, str):
            _check_no_nul(place, cell.values() if isinstance(cell, dict) else cell)
        elif "\0" in cell:
            raise ValueError(f"{place} has a NUL character, which no text has. Delete it, or save the table again")


def as_text(value: Any) -> Any:
    """Lists and maps keep their shape."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict):
        return {str(key): as_text(item) for key, item in value.items()}
    is_array = isinstance(value, np.ndarray) and value.ndim > 0  # pandas reads Parquet's lists as arrays
    if isinstance(value, list | tuple) or is_array:
        return [as_text(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():  # pandas stores a column of integers with gaps as floats
        return str(int(value))
    return "" if value is None or value != value else str(value).strip()


def _workbook_rows(data: bytes, is_header: IsHeader, columns: str, as_written: bool) -> PlacedRows:
    tables = {}
    for name, sheet in read_sheets(data, MAX_BYTES).items():
        top = enumerate(sheet[:TITLE_LINES], 1)
        if found := next(((n, cells) for n, cells in top if is_header(list(map(column_name, cells)))), None):
            tables[name] = (sheet, *found)
    if not tables:
        raise ValueError(f"no sheet has a header row that names {columns}")
    if len(tables) > 1:
        raise ValueError(f"the sheets {' and '.join(tables)} each hold a table. Save each as a file of its own")
    ((sheet, number, header),) = tables.values()
    below = ((f"row {n}", cells[: len(header)]) for n, cells in enumerate(sheet[number:], number + 1))
    return _named(f"row {number}", header, below, as_written)


def _delimited_rows(text: str, is_header: IsHeader, columns: str, as_written: bool) -> PlacedRows:
    lines = io.StringIO(text, newline=None)
    separator, header_line, header = _find_header(lines, is_header, columns)

    def below() -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        place = f"line {header_line + 1}"
        try:
            for cells in reader:
                if any(map(str.strip, cells[len(header) :])):
                    raise ValueError(f"{place} has more cells than the header. Put text with {separator!r} in quotes")
                yield place, cells
                place = f"line {header_line + reader.line_num + 1}"
        except csv.Error as error:
            raise ValueError(f'{place} has a stray or unclosed quote ({error}). Write " in a cell as ""') from error

    return _named(f"line {header_line}", header, below(), as_written)


def _named(
    header_place: str, headings: list[str], below: Iterable[tuple[str, list[str]]], as_written: bool
) -> PlacedRows:
    header = list(map(column_name, headings))
    keys = _told_apart(headings) if as_written else header
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"{header_place} has two columns named {repeated[0]!r}. Rename or delete one")
    for place, written in below:
        cells = [cell.strip() for cell in written]
        _check_no_nul(place, cells)
        # Files that were joined repeat their header.
        repeats_header = all(column_name(cell) == name for cell, name in zip(cells, header, strict=False))
        if any(cells) and not repeats_header:
            yield place, dict.fromkeys(keys, "") | dict(zip(keys, written if as_written else cells, strict=False))


def _told_apart(headings: list[str]) -> list[str]:
    """Columns with no name may have the same heading."""
    return [f"{text} ({n})".strip() if text in headings[: n - 1] else text for n, text in enumerate(headings, 1)]


def _find_header(lines: Iterable[str], is_header: IsHeader, columns: str) -> tuple[str, int, list[str]]:
    """The first line that some separator cuts into a header, and the separator that gives it the most cells."""
    for number, line in enumerate(islice(lines, TITLE_LINES), 1):
        headers = {}
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:50_000]], delimiter=separator, skipinitialspace=True), [])
            if is_header(list(map(column_name, cells))):
                headers[separator] = cells
        if headers:
            separator = max(headers, key=lambda separator: len(headers[separator]))
            return separator, number, headers[separator]
    raise NoHeaderError(f"there is no header row that names {columns}")
