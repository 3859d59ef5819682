"""The cells of an Excel workbook, as text."""

import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

Sheet = list[list[str]]
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
UNREADABLE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, LookupError, SyntaxError, TypeError, ValueError)


def read_sheets(data: bytes, most_bytes: int) -> dict[str, Sheet]:
    """The visible ones, by name. Raises ValueError, worded for the user."""
    import openpyxl  # it takes a while, and few tables need it

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > most_bytes:
            raise OSError(f"it unpacks to over {most_bytes // 2**20} MiB, the limit for a table")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles that it doesn't know
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            return {sheet.title: _cells(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except UNREADABLE as error:
        raise ValueError(f'the workbook can\'t be read ({error}). Save the sheet as "CSV UTF-8"') from error


def write_workbook(rows: Iterable[Iterable[Any]]) -> bytes:
    """Text is marked as text, so that none is taken for a formula, a number or a date."""
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, NOT_IN_XML.sub("\ufffd", value))
        text.data_type, text.number_format = "s", "@"
        return text

    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(file)
    return file.getvalue()


def _cells(sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
    return [[_text(cell.value, cell.number_format or "") for cell in row] for row in sheet.iter_rows()]


def _text(value: Any, form: str) -> str:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        # Excel takes a typed 1:23 for hours and minutes. It comes back as it was typed and is shown.
        rest = f":{seconds:09.6f}".rstrip("0").rstrip(".") if seconds or "s" in form.lower() else ""
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}{rest}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and float(value).is_integer():
        return str(int(value)).zfill(len(form) if re.fullmatch("0+", form) else 0)
    return "" if value is None else str(value)
