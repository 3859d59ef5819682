"""Lists and tables of video paths."""

import os
import posixpath
import re
from typing import NamedTuple

from framesift.pipeline.inputs.sources import is_there
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, VIDEO_SUFFIXES
from framesift.schemas.clips import TIME_COLUMN, file_of, time_columns, with_span_of
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.locations import absolute, redact
from framesift.schemas.io.retries import retried
from framesift.schemas.io.tables import NoHeaderError, Row, decode, read_bytes, read_rows
from framesift.schemas.io.threads import in_parallel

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
GAP = r"[\s,;]"  # between a path and its labels
VIDEO_NAME = re.compile(rf"(?i).*\.({'|'.join(VIDEO_SUFFIXES | ARCHIVE_SUFFIXES)})(\?\S*)?(#t=[-\d:.]*(,[-\d:.]*)?)?")
TRAILING_NUMBERS = re.compile(rf"({GAP}+-?\d+){{1,1000}}$")
MAX_PATH = 4096
MAY_BE_TIMES = (
    "{} may give a clip's times, and not labels. "
    "Use a CSV table with a header: path,start,end for clips, or path,label for whole videos"
)


class Listed(NamedTuple):
    url: str
    id: str | None
    place: str


def is_path_list(url: str) -> bool:
    return redact(url).lower().endswith(PLAIN_SUFFIXES + TABLE_SUFFIXES)


def read_path_list(url: str, root: str | None) -> list[Listed]:
    folders = [*filter(None, [root]), posixpath.dirname(redact(url)), os.getcwd()]
    try:
        entries = (_lines if redact(url).lower().endswith(PLAIN_SUFFIXES) else _table)(url, folders)
    except ValueError as error:
        raise FramesiftError(f"{redact(url)}: {error}.") from error
    if not entries:
        raise FramesiftError(f"{redact(url)} lists no videos.")
    if garbled := next((entry for entry in entries if GARBLED.search(f"{entry.url}{entry.id}")), None):
        raise FramesiftError(f"{redact(url)}: {garbled.place} has a NUL or half a character, which no name can hold.")
    return _anchored(entries, folders)


def _lines(url: str, folders: list[str]) -> list[Listed]:
    """A path a line. Labels may follow it, unless the lines are paths as they stand, spaces and all."""
    numbered = enumerate(map(str.strip, re.split(r"\r\n?|\n", decode(read_bytes(url)))), 1)
    lines = {f"line {n}": re.sub(r'^"([^"]*)"$', r"\1", line) for n, line in numbered if line and line[0] != "#"}

    def is_found(path: str) -> bool:
        return not GARBLED.search(path) and any(_is_found(folder, path) for folder in folders)

    doubtful = next((line for line in lines.values() if _readings(line)), None)
    if doubtful is None or is_found(doubtful.strip('"')):
        return [_entry(line.strip('"'), None, place, {}) for place, line in lines.items()]

    def path_in(line: str) -> str:
        readings = _readings(line) or [line.strip('"')]
        return readings[0] if len(readings) == 1 else next(filter(is_found, readings), TRAILING_NUMBERS.sub("", line))

    first, *labels = re.split(f"{GAP}+", lines[place := next(iter(lines))].casefold())
    if first in PATH_COLUMNS and not is_found(path_in(lines[place])):
        if any(map(TIME_COLUMN.fullmatch, labels)):
            raise ValueError(MAY_BE_TIMES.format(place))
        del lines[place]  # a header
    paths = dict(zip(lines, in_parallel(path_in, lines.values()), strict=True))
    _check_no_times(lines, paths)
    return [_entry(path, None, place, {}) for place, path in paths.items()]


def _readings(line: str) -> list[str]:
    """The paths that a line could have before labels, longest first."""
    if VIDEO_NAME.fullmatch(line.strip('"')):
        return []
    if quoted := re.match(rf'"([^"]+)"{GAP}', line):
        return [quoted[1]]
    starts = [line[: gap.start()] for gap in re.finditer(f"{GAP}+", line[:MAX_PATH])][::-1]
    # A comma inside a clip's times is no gap, and the longest start that is a video's name has them both.
    named = next(filter(VIDEO_NAME.fullmatch, starts), None)
    return [named] if named else [start for start in starts if start and "/" not in line[len(start) :]]


def _check_no_times(lines: dict[str, str], paths: dict[str, str]) -> None:
    """Taken for labels, a clip's start and end would silently give the whole video."""
    seen: dict[str, list[str]] = {}
    for place, path in paths.items():
        rest = lines[place].replace('"', "")[len(path) :]
        words = re.split(f"(?:{GAP}|##)+", rest)
        numbers = [word for word in words if re.fullmatch(r"\d[\d.:]*", word)]
        is_repeated = seen.setdefault(path, numbers) != numbers
        is_in_cells = rest.lstrip()[:1] in (",", ";")
        if len(numbers) > 1 and (is_repeated or is_in_cells or not "".join(numbers).isdigit()):
            raise ValueError(MAY_BE_TIMES.format(place))


def _table(url: str, folders: list[str]) -> list[Listed]:
    try:
        rows = list(read_rows(url, lambda names: not set(PATH_COLUMNS).isdisjoint(names), "a column called path"))
    except NoHeaderError:
        lines = _lines(url, folders)
        first = file_of(lines[0].url) if lines else ""
        if first and not re.search(r"\.\w+$", first) and not any(_is_found(folder, first) for folder in folders):
            raise
        return lines  # paths and perhaps labels, with no header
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
    first = next((entry.url for entry in entries if "://" not in entry.url and not entry.url.startswith("/")), None)
    base = next((folder for folder in folders if first and _is_found(folder, first)), folders[0])
    return [entry._replace(url=_within(base, entry.url)) for entry in entries]


def _within(folder: str, path: str) -> str:
    return absolute(path if "://" in path or path.startswith("~") else posixpath.join(folder, path))


def _is_found(folder: str, path: str) -> bool:
    return len(path) <= MAX_PATH and retried(is_there)(_within(folder, file_of(path)))
