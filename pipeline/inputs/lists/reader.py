"""Which kind of list a file is, and tables of paths."""

import os
import posixpath
import re
from itertools import chain

from framesift.pipeline.inputs.lists.entries import (
    GARBLED,
    PATH_COLUMNS,
    Listed,
    anchored,
    entry_of,
    is_found_in,
    path_in_row,
)
from framesift.pipeline.inputs.lists.lines import read_lines
from framesift.pipeline.inputs.lists.questions import FileFinder, VideosBelow, with_video_ids
from framesift.schemas import FramesiftError
from framesift.schemas.clips import file_of
from framesift.schemas.io import Shelf, redact
from framesift.schemas.io.tables import NoHeaderError, Row, read_bytes, read_rows
from framesift.schemas.questions.names import video_columns
from framesift.schemas.questions.table import asks_about_videos, videos_asked_about

PLAIN_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm")
ID_COLUMNS = ("id", "video_id")


def is_path_list(url: str) -> bool:
    return redact(url).lower().endswith(PLAIN_SUFFIXES + TABLE_SUFFIXES)


def is_question_json(url: str) -> bool:
    """Most JSON files beside videos are something else, and are skipped."""
    try:
        rows = read_rows(url, asks_about_videos, "") if redact(url).lower().endswith(".json") else iter(())
        return asks_about_videos(next(rows, ("", {}))[1])
    except ValueError:
        return b'"question"' in read_bytes(url).lower()  # reading it as a table says what is wrong


def read_path_list(url: str, root: str | None, videos_below: VideosBelow) -> Shelf[Listed]:
    folders = [*filter(None, [root]), posixpath.dirname(redact(url)), os.getcwd()]
    try:
        if redact(url).lower().endswith(PLAIN_SUFFIXES):
            entries = read_lines(url, folders)
        else:
            entries = _table(url, folders, FileFinder(folders, root, videos_below))
    except ValueError as error:
        raise FramesiftError(f"{redact(url)}: {error}.") from error
    if not entries:
        raise FramesiftError(f"{redact(url)} lists no videos.")
    if garbled := next((entry for entry in entries if GARBLED.search(f"{entry.url}{entry.id}")), None):
        raise FramesiftError(f"{redact(url)}: {garbled.place} has a NUL or half a character, which no name can hold.")
    return anchored(entries, folders)


def _is_header(names: list[str]) -> bool:
    return asks_about_videos(names) or bool(video_columns(tuple(names))) or not set(PATH_COLUMNS).isdisjoint(names)


def _table(url: str, folders: list[str], files: FileFinder) -> Shelf[Listed]:
    try:
        rows = read_rows(url, _is_header, "a column called path")
        first = next(rows, None)
    except NoHeaderError:
        lines = read_lines(url, folders)  # paths and perhaps labels, with no header
        if lines and not _could_be_path(file_of(next(iter(lines)).url), folders):
            raise
        return lines
    if first is None:
        return Shelf()
    if asks_about_videos(first[1]):
        questions = [first, *rows]
        return Shelf(with_video_ids(files.named_by(videos_asked_about(questions, url)), dict(questions)))
    entries = Shelf(_entry_in(row, place) for place, row in chain([first], rows))
    name = file_of(next(iter(entries)).url)
    return entries if "://" in name or _could_be_path(name, folders) else Shelf(files.located(list(entries)))


def _could_be_path(text: str, folders: list[str]) -> bool:
    return bool(re.search(r"\.\w+$", text)) or any(is_found_in(folder, text) for folder in folders)


def _entry_in(row: Row, place: str) -> Listed:
    path, video_id = path_in_row(row), next((row[column] for column in ID_COLUMNS if column in row), None)
    if path is None and (columns := video_columns(tuple(row))):  # a `video_id` with no path is the file's name
        path, video_id = str(row[columns[0]]), row.get("id")
    if not path:
        raise ValueError(f"{place} has no column called path, or nothing in it")
    if video_id == "":
        raise ValueError(f"{place} has no id")
    return entry_of(path, video_id and str(video_id), place, row)
