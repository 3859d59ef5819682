"""Lists with a path on each line, and perhaps labels after it."""

import re
from collections.abc import Iterator
from itertools import islice

from framesift.pipeline.inputs.lists.entries import (
    GARBLED,
    MAX_PATH,
    PATH_COLUMNS,
    VIDEO_NAME,
    Listed,
    entry_of,
    is_found_in,
)
from framesift.schemas.clips import TIME_COLUMN
from framesift.schemas.io import Shelf, in_batches, in_parallel
from framesift.schemas.io.tables import decode, read_bytes

GAP = r"[\s,;]"  # between a path and its labels
QUOTED = re.compile(r'"([^"]*)"')
TRAILING_NUMBERS = re.compile(rf"({GAP}+-?\d+){{1,1000}}$")
MAY_BE_TIMES = (
    "{} may give a clip's times, and not labels. "
    "Use a CSV table with a header: path,start,end for clips, or path,label for whole videos"
)


def read_lines(url: str, folders: list[str]) -> Shelf[Listed]:
    """A path a line. Labels may follow it, unless the lines are paths as they stand, spaces and all."""

    def is_found(path: str) -> bool:
        return not GARBLED.search(path) and any(is_found_in(folder, path) for folder in folders)

    def path_in(line: str) -> str:
        readings = _readings(line) or [line.strip('"')]
        return readings[0] if len(readings) == 1 else next(filter(is_found, readings), TRAILING_NUMBERS.sub("", line))

    lines = Shelf(_lines_of(url))
    doubtful = next((line for _, line in lines if _readings(line)), None)
    if doubtful is None or is_found(doubtful.strip('"')):
        return Shelf(entry_of(line.strip('"'), None, place, {}) for place, line in lines)

    place, line = next(iter(lines))
    first, *labels = re.split(f"{GAP}+", line.casefold())
    has_header = first in PATH_COLUMNS and not is_found(path_in(line))
    if has_header and any(map(TIME_COLUMN.fullmatch, labels)):
        raise ValueError(MAY_BE_TIMES.format(place))
    entries, seen = Shelf[Listed](), dict[str, str]()
    for some in in_batches(islice(lines, has_header, None), 4096):
        paths = in_parallel(path_in, (line for _, line in some))
        for (place, line), path in zip(some, paths, strict=True):
            if _may_be_times(path, line.replace('"', "")[len(path) :], seen):
                raise ValueError(MAY_BE_TIMES.format(place))
            entries.append(entry_of(path, None, place, {}))
    return entries


def _lines_of(url: str) -> Iterator[tuple[str, str]]:
    """Each after its place in the file."""
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", decode(read_bytes(url)))), 1):
        if line and not line.startswith("#"):
            yield f"line {number}", quoted[1] if (quoted := QUOTED.fullmatch(line)) else line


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


def _may_be_times(path: str, labels: str, seen: dict[str, str]) -> bool:
    """Taken for labels, a clip's start and end would silently give the whole video. `seen` has each path's numbers."""
    numbers = [word for word in re.split(f"(?:{GAP}|##)+", labels) if re.fullmatch(r"\d[\d.:]*", word)]
    has_had_others = seen.setdefault(path, " ".join(numbers)) != " ".join(numbers)
    is_in_cells = labels.lstrip().startswith((",", ";"))
    return len(numbers) > 1 and (has_had_others or is_in_cells or not "".join(numbers).isdigit())
