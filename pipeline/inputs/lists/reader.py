"""Lists and tables of video paths. A table of questions is one too."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from typing import NamedTuple

from framesift.pipeline.inputs.sources import is_there
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, VIDEO_SUFFIXES
from framesift.schemas.clips import TIME_COLUMN, clip_name, file_of, split_clip, with_span_of
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.locations import absolute, redact
from framesift.schemas.io.retries import retried
from framesift.schemas.io.tables import NoHeaderError, Row, decode, read_bytes, read_rows
from framesift.schemas.io.threads import in_parallel
from framesift.schemas.questions import Question
from framesift.schemas.questions.names import settle_names, spellings
from framesift.schemas.questions.table import asks_about_videos, videos_asked_about

PLAIN_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm")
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
GARBLED = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a file name's raw bytes
GAP = r"[\s,;]"  # between a path and its labels
VIDEO_NAME = re.compile(rf"(?i).*\.({'|'.join(VIDEO_SUFFIXES | ARCHIVE_SUFFIXES)})(\?\S*)?(#t=[-\d:.]*(,[-\d:.]*)?)?")
TRAILING_NUMBERS = re.compile(rf"({GAP}+-?\d+){{1,1000}}$")
MAX_PATH = 4096
MAY_BE_TIMES = (
    "{} may give a clip's times, and not labels. "
    "Use a CSV table with a header: path,start,end for clips, or path,label for whole videos"
)

NAMES_SHOWN = 5

VideosBelow = Callable[[str], Iterable[str]]  # the URLs of those at any depth in a folder


class Listed(NamedTuple):
    url: str
    id: str | None
    place: str


def is_path_list(url: str) -> bool:
    return redact(url).lower().endswith(PLAIN_SUFFIXES + TABLE_SUFFIXES)


def is_question_json(url: str) -> bool:
    """Most JSON files beside videos are something else, and are skipped."""
    try:
        rows = read_rows(url, asks_about_videos, "") if redact(url).lower().endswith(".json") else iter(())
        return asks_about_videos(next(rows, ("", {}))[1])
    except ValueError:
        return b'"question"' in read_bytes(url).lower()  # reading it as a table says what is wrong


def read_path_list(url: str, root: str | None, videos_below: VideosBelow) -> list[Listed]:
    folders = [*filter(None, [root]), posixpath.dirname(redact(url)), os.getcwd()]
    try:
        if redact(url).lower().endswith(PLAIN_SUFFIXES):
            entries = _lines(url, folders)
        else:
            entries = _table(url, folders, _Files(folders, root, videos_below))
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


def _is_header(names: list[str]) -> bool:
    return asks_about_videos(names) or not set(PATH_COLUMNS).isdisjoint(names)


def _table(url: str, folders: list[str], files: "_Files") -> list[Listed]:
    try:
        rows = list(read_rows(url, _is_header, "a column called path"))
    except NoHeaderError:
        lines = _lines(url, folders)
        first = file_of(lines[0].url) if lines else ""
        if first and not re.search(r"\.\w+$", first) and not any(_is_found(folder, first) for folder in folders):
            raise
        return lines  # paths and perhaps labels, with no header
    if rows and asks_about_videos(rows[0][1]):
        return _with_video_ids(files.named_by(videos_asked_about(rows, url)), dict(rows))
    entries = []
    for place, row in rows:
        path = _path_in(row)
        video_id = next((row[column] for column in ID_COLUMNS if column in row), None)
        if not path or video_id == "":
            raise ValueError(f"{place} has no {'id' if path else 'column called path, or nothing in it'}")
        entries.append(_entry(path, video_id and str(video_id), place, row))
    return entries


def _entry(path: str, video_id: str | None, place: str, row: Row) -> Listed:
    try:
        return Listed(with_span_of(row, path), video_id, place)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


class _Files:
    """Finds what questions name as `train` does: by a path, or by the end of one, with or without its extension."""

    def __init__(self, bases: list[str], root: str | None, videos_below: VideosBelow) -> None:
        self.bases, self.root, self.videos_below = bases, root, videos_below
        self.searched = [root] if root else list(dict.fromkeys(bases))
        self.found: dict[str, list[str]] = {}  # by name, without a clip's times

    def named_by(self, places: dict[Question, str]) -> list[Listed]:
        questions = list(places)
        names = list(dict.fromkeys(file_of(n) for q in questions for n in (q.video, *(name for _, name in q.names))))
        if garbled := next(filter(GARBLED.search, names), None):
            raise ValueError(f"{garbled!a} has half a character, which no name can hold")
        self._try_paths([name for name in names if re.search(r"^[/~]|\.\w+$", name) and "://" not in name])
        self._try_paths([file_of(q.video) for q in questions if "://" in q.video and not q.names])
        # Beside other names, an address may be a web page's, or where a file on this machine came from.
        addresses = {name: [name] for name in names if "://" in name and VIDEO_NAME.fullmatch(name)}
        self.found = self.found or ({} if self.root else addresses)
        for folder in self.searched:
            if not self._missing(questions) or self._search(folder, names):
                break
        self.found = self.found or addresses
        self._try_paths(self._missing(questions))
        videos = dict(reversed([*zip(self._chosen(questions), places.values(), strict=True)]))  # to their first places
        if missing := self._missing(questions):
            raise ValueError(self._explain(missing, {file_of(name): place for name, place in videos.items()}))
        # A path that also ends another file's would not find its own in the store, unless it is the id.
        alike = _by_ending({self.found[file_of(name)][0] for name in videos})
        return [
            Listed(self._find(name) or "", name if len(alike(file_of(name))) > 1 else None, place)
            for name, place in videos.items()
        ]

    def _find(self, name: str) -> str | None:
        file, span = split_clip(name)
        return clip_name(urls[0], span) if len(urls := self.found.get(file, [])) == 1 else None

    def _chosen(self, questions: list[Question]) -> list[str]:
        return [question.video for question in settle_names(questions, self._find)]

    def _missing(self, questions: list[Question]) -> list[str]:
        return list(dict.fromkeys(file_of(name) for name in self._chosen(questions) if not self._find(name)))

    def _try_paths(self, names: list[str]) -> None:
        """Relative ones all start from one folder. Whether an address is there is left to whoever describes it."""
        self.found |= {name: [name] for name in names if "://" in name}
        paths = {name: name.replace("\\", "/") for name in names if name not in self.found}
        for base in self.bases:
            are_there = in_parallel(partial(_is_found, base), paths.values())
            there = {name: [_within(base, paths[name])] for name in compress(paths, are_there)}
            self.found |= there
            if not all(name.startswith(("/", "~")) for name in there):
                break

    def _search(self, folder: str, names: list[str]) -> bool:
        """Whether the folder has any of them."""
        alike = _by_ending(() if folder.startswith("http") else self.videos_below(folder))
        matches = {name: next(filter(None, map(alike, spellings(name))), []) for name in names}
        self.found = {name: urls for name, urls in matches.items() if urls} | self.found
        return any(matches.values())

    def _explain(self, missing: list[str], place_of: dict[str, str]) -> str:
        shown = ", ".join(f"{redact(name)} ({place_of[name]})" for name in missing[:NAMES_SHOWN])
        if name := next(filter(self.found.get, missing), None):
            return (
                f"{place_of[name]}: {name} could be {' or '.join(map(redact, self.found[name][:NAMES_SHOWN]))}. "
                "Give more of its path, or the right folder as --root"
            )
        return (
            f"{len(missing)} of its {len(place_of)} videos are not in {' or '.join(map(redact, self.searched))}, such "
            f"as {shown}. Give their folder as --root, and --frame-folders RATE if they are folders of pictures"
        )


def _by_ending(urls: Iterable[str]) -> Callable[[str], list[str]]:
    """From a name to the URLs that end in it."""
    by_name = defaultdict(list)
    for url in sorted(urls):
        for path in {redact(url), posixpath.splitext(redact(url))[0]}:
            by_name[posixpath.basename(path)].append((path, url))
    return lambda name: [url for path, url in by_name.get(posixpath.basename(name), []) if path.endswith(f"/{name}")]


def _with_video_ids(entries: list[Listed], rows: dict[str, Row]) -> list[Listed]:
    """A `video_id` beside a path gives whole videos their ids, as in any table. An `id` is the question's."""
    ids = [str(rows[entry.place].get("video_id", "")) for entry in entries]
    are_files = all(e.url == file_of(e.url) and VIDEO_NAME.fullmatch(_path_in(rows[e.place]) or "") for e in entries)
    if are_files and len({*ids} - {""}) == len({entry.url for entry in entries}) == len(entries):
        return [entry._replace(id=video_id) for entry, video_id in zip(entries, ids, strict=True)]
    return entries


def _path_in(row: Row) -> str | None:
    return next((str(row[column]) for column in PATH_COLUMNS if column in row), None)


def _anchored(entries: list[Listed], folders: list[str]) -> list[Listed]:
    """Relative paths start from the first of these folders that has the first of them."""
    first = next((entry.url for entry in entries if "://" not in entry.url and not entry.url.startswith("/")), None)
    base = next((folder for folder in folders if first and _is_found(folder, first)), folders[0])
    return [entry._replace(url=_within(base, entry.url)) for entry in entries]


def _within(folder: str, path: str) -> str:
    return absolute(path if "://" in path or path.startswith("~") else posixpath.join(folder, path))


def _is_found(folder: str, path: str) -> bool:
    return len(path) <= MAX_PATH and retried(is_there)(_within(folder, file_of(path)))
