"""A clip's name: `PATH#t=START,END` is the frames shown from START up to END, in seconds."""

import math
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from framesift.schemas.errors import UsageError

CLIP = re.compile(r"(?s)(.+)#t=(-?[\d:.]*)(?:,(-?[\d:.]*))?")
TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,5}):)?((?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?0?\d)?)", re.ASCII)
GROUPED = re.compile(r"[1-9]\d{0,2}(?:(,)\d{3}\.\d+|(\.)\d{3},\d+|( )\d{3}(?:[.,]\d+)?)")  # as in 1,234.5
TIME_COLUMN = re.compile(
    r"(?:(?:time|timestamp|clip|segment|video)_?)?(start|begin|end|stop)(?:_?time(?:stamp)?)?(?:_?sec(?:ond)?s?|_s)?"
)
OTHER_UNITS = re.compile(r"(?:clip_|video_)?(start|begin)_?(time_?)?(frame|ms)s?|frame_start")


class Span(NamedTuple):
    start: float = 0
    end: float = math.inf


def split_clip(name: str) -> tuple[str, Span | None]:
    """The file, and the part of it. It serves for paths, ids and content hashes alike."""
    if "#t=" not in name or not (match := CLIP.fullmatch(name)):
        return name, None
    try:
        return match[1], read_span(match[2], match[3] or "")
    except ValueError as error:
        raise UsageError(f"The clip {name[len(match[1]) :]} is no good: {error}.") from None


def file_of(name: str) -> str:
    return split_clip(name)[0]


def clip_name(file: str, span: Span | None) -> str:
    """One spelling for each clip, so that "1.50" and "0:01.5" name the same."""
    if span is None:
        return file
    start, end = (f"{time:.6f}".rstrip("0").rstrip(".") if time < math.inf else "" for time in span)
    return f"{file}#t={start},{end}"


def with_span_of(row: Mapping[str, Any], video: str) -> str:
    """The video of a table's row, as a clip if the row has a start or an end. Raises ValueError."""
    start, end = (str(row[column]) if column else "" for column in time_columns(tuple(row)))
    try:
        file, own = split_clip(video)
    except UsageError as error:
        raise ValueError(str(error).removesuffix(".")) from None
    span = read_span(start, end)
    if own and span and own != span:
        raise ValueError("its video is a clip already, with other times than its start and end")
    return clip_name(file, span or own)


@lru_cache(64)
def time_columns(columns: tuple[str, ...]) -> tuple[str | None, str | None]:
    """Those of the start and the end, under any usual name, such as Kinetics' time_start. Raises ValueError."""
    named = {column: match[1] for column in columns if (match := TIME_COLUMN.fullmatch(column))}
    starts, ends = ([c for c in named if named[c] in words] for words in (("start", "begin"), ("end", "stop")))
    for found, plain in ((starts, "start"), (ends, "end")):
        if len(found) > 1 and plain not in found:
            raise ValueError(f"both {found[0]} and {found[1]} could be the {plain}. Call the right one {plain}")
    if not named and (other := next(filter(OTHER_UNITS.fullmatch, columns), None)):
        raise ValueError(f"{other} is not in seconds. Give start and end in seconds, or delete that column")
    if starts and not ends and "duration" in columns:
        raise ValueError("its duration could be the clip's or the video's. Add a column called end")
    return min(starts, key=len, default=None), min(ends, key=len, default=None)


def read_span(start: str, end: str) -> Span | None:
    """An empty time is the video's own start or end. Raises ValueError."""
    if not start and not end:
        return None
    span = Span(_seconds(start) if start else 0, _seconds(end) if end else math.inf)
    if span.end <= span.start:
        raise ValueError(f"its end ({end}) is not after its start ({start or 0})")
    return span


def _seconds(text: str) -> float:
    text = unicodedata.normalize("NFKC", text)
    if grouped := GROUPED.fullmatch(text):
        text = text.replace(grouped[1] or grouped[2] or grouped[3], "")
    if not (match := TIME.fullmatch(text)):
        raise ValueError(f"{text!r} is not a time. Write seconds, such as 83.5, or H:MM:SS.s, such as 0:01:23.5")
    hours, minutes, seconds = match.groups("0")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{text!r} could be thousands or a fraction. Write {text.replace(',', '')} or use a point")
    return round(3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)
