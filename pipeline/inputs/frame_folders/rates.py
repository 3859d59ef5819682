"""A folder's rate. It is part of the source, so that a record alone leads back to the same video."""

import re

from framesift.pipeline.inputs.suffixes import path_and_query
from framesift.schemas import UsageError
from framesift.schemas.clips import clip_name, split_clip

RATE = re.compile(r"#fps=([0-9]+(?:\.[0-9]+)?)(?=\Z|#t=|\?)")
LOWEST, HIGHEST = 0.01, 1000
USE_THE_FLAG = "To read each folder of numbered pictures as a video, give its frames a second: --frame-folders RATE."


def check_rate(rate: float | None) -> None:
    if rate is not None and (isinstance(rate, bool | str) or not LOWEST <= rate <= HIGHEST):
        raise UsageError(f"--frame-folders takes a number of frames a second, from {LOWEST} to {HIGHEST}.")


def rate_of(url: str) -> float | None:
    return float(match[1]) if "#fps=" in url and (match := RATE.search(url)) else None


def without_rate(url: str) -> str:
    return RATE.sub("", url) if "#fps=" in url else url


def with_rate(url: str, rate: float) -> str:
    folder, span = split_clip(without_rate(url))
    path, query = path_and_query(folder)
    return clip_name(f"{path.rstrip('/')}#fps={float(rate):.10g}{query}", span)
