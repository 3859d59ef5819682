"""Lists with a path on each line, and perhaps labels after it."""

import re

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
from framesift.schemas.io import in_parallel
from framesift.schemas.io.tables import decode, read_bytes

GAP = r"[\s,;]"  # between a path and its labels
TRAILING_NUMBERS = re.compile(rf"({GAP}+-?\d+){{1,1000}}$")
MAY_BE_TIMES = (
    "{} may give a clip's times, and not labels. "
    "Use a CSV table with a header: path,start,end for clips, or path,label for whole videos"
)


def read_lines(url: str, folders: list[str]) -> list[Listed]:
    """A path a line. Labels may follow it, unless the lines are paths as they stand, spaces and all."""
    numbered = enumerate(map(str.strip, re.split(r"\r\n?|\n", decode(read_bytes(url)))), 1)
    lines = {f"line {n}": re.sub(r'^"([^"]*)"$', r"\1", line) for n, line in numbered if line and line[0] != "#"}

    def is_found(path: str) -> bool:
        return not GARBLED.search(path) and any(is_found_in(folder, path) for folder in folders)

    doubtful = next((line for line in lines.values() if _readings(line)), None)
    if doubtful is None or is_found(doubtful.strip('"')):
        return [entry_of(line.strip('"'), None, place, {}) for place, line in lines.items()]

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
    return [entry_of(path, None, place, {}) for place, path in paths.items()]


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
