"""One entry of a list of videos, and where its path leads."""

import posixpath
import re
from typing import NamedTuple

from framesift.pipeline.inputs.sources import is_there
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, VIDEO_SUFFIXES
from framesift.schemas.clips import file_of, with_span_of
from framesift.schemas.io import Shelf, absolute, retried
from framesift.schemas.io.tables import Row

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
GARBLED = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a file name's raw bytes
VIDEO_NAME = re.compile(rf"(?i).*\.({'|'.join(VIDEO_SUFFIXES | ARCHIVE_SUFFIXES)})(\?\S*)?(#t=[-\d:.]*(,[-\d:.]*)?)?")
MAX_PATH = 4096


class Listed(NamedTuple):
    url: str
    id: str | None
    place: str


def entry_of(path: str, video_id: str | None, place: str, row: Row) -> Listed:
    try:
        return Listed(with_span_of(row, path), video_id, place)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


def path_in_row(row: Row) -> str | None:
    return next((str(row[column]) for column in PATH_COLUMNS if column in row), None)


def anchored(entries: Shelf[Listed], folders: list[str]) -> Shelf[Listed]:
    """Relative paths start from the first of these folders that has the first of them."""
    first = next((entry.url for entry in entries if "://" not in entry.url and not entry.url.startswith("/")), None)
    base = next((folder for folder in folders if first and is_found_in(folder, first)), folders[0])
    return Shelf(Listed(within(base, url), video_id, place) for url, video_id, place in entries)


def within(folder: str, path: str) -> str:
    return absolute(path if "://" in path or path.startswith("~") else posixpath.join(folder, path))


def is_found_in(folder: str, path: str) -> bool:
    return len(path) <= MAX_PATH and retried(is_there)(within(folder, file_of(path)))
