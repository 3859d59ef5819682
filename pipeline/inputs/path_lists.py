"""Lists and tables of video paths."""

import os
import posixpath
import re
from typing import NamedTuple

from framesift.schemas.clips import file_of, time_columns, with_span_of
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.files import exists
from framesift.schemas.io.locations import absolute, redact
from framesift.schemas.io.tables import NoHeaderError, Row, decode, read_bytes, read_rows

PLAIN_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
PATH_COLUMNS = (
    "path",
    "video_path",
    "file_path",
    "filepath",
    "url",
    "source",
    "file",
    "filename",
    "file_name",
    "video",
)
ID_COLUMNS = ("id", "video_id")
OTHER_UNITS = re.compile(r"(start|begin)_?(frame|ms)s?|frame_start")
GARBLED = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a file name's raw bytes


class Listed(NamedTuple):
    url: str
    id: str | None
    place: str


def is_path_list(url: str) -> bool:
    return redact(url).lower().endswith(PLAIN_SUFFIXES + TABLE_SUFFIXES)


def read_path_list(url: str, root: str | None) -> list[Listed]:
    try:
        entries = _lines(url) if redact(url).lower().endswith(PLAIN_SUFFIXES) else _table(url)
    except ValueError as error:
        raise FramesiftError(f"{redact(url)}: {error}.") from error
    if not entries:
        raise FramesiftError(f"{redact(url)} lists no videos.")
    if garbled := next((entry for entry in entries if GARBLED.search(f"{entry.url}{entry.id}")), None):
        raise FramesiftError(f"{redact(url)}: {garbled.place} has a NUL or half a character, which no name can hold.")
    return _anchored(entries, [*filter(None, [root]), posixpath.dirname(redact(url)), os.getcwd()])


def _lines(url: str) -> list[Listed]:
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", decode(read_bytes(url)))), 1)
    return [_entry(line.strip('"'), None, f"line {number}", {}) for number, line in lines if line and line[0] != "#"]


def _table(url: str) -> list[Listed]:
    try:
        rows = list(read_rows(url, lambda names: not set(PATH_COLUMNS).isdisjoint(names), "a column called path"))
    except NoHeaderError:
        lines = _lines(url)
        if lines and not re.search(r"\.\w+$", lines[0].url):
            raise
        return lines  # one column, with no header
    entries = []
    for place, row in rows:
        path = next((row[column] for column in PATH_COLUMNS if column in row), None)
        video_id = next((row[column] for column in ID_COLUMNS if column in row), None)
        if not path or video_id == "":
            raise ValueError(f"{place} has no {'id' if path else 'column called path, or nothing in it'}")
        entries.append(_entry(str(path), video_id and str(video_id), place, row))
    return entries


def _entry(path: str, video_id: str | None, place: str, row: Row) -> Listed:
    try:
        if not any(time_columns(tuple(row))) and (other := next(filter(OTHER_UNITS.fullmatch, row), None)):
            raise ValueError(f"{other} is not in seconds. Give start and end in seconds, or delete that column")
        return Listed(with_span_of(row, path), video_id, place)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


def _anchored(entries: list[Listed], folders: list[str]) -> list[Listed]:
    """Relative paths start from the first of these folders that has the first of them."""

    def within(folder: str, path: str) -> str:
        return absolute(path if "://" in path or path.startswith("~") else posixpath.join(folder, path))

    first = next((entry.url for entry in entries if "://" not in entry.url and not entry.url.startswith("/")), None)
    base = next((folder for folder in folders if first and exists(within(folder, file_of(first)))), folders[0])
    return [entry._replace(url=within(base, entry.url)) for entry in entries]
