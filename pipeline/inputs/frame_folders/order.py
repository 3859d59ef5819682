"""Which of a folder's files are its frames, and in what order."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from framesift.pipeline.inputs.suffixes import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from framesift.schemas import BadVideoError

NUMBER = re.compile(r"[0-9]+")
FLOW = re.compile(r"(flow_)?[xy]_#")  # optical flow, which mmaction keeps beside the frames
MAX_STRAYS = 2  # pictures that are named alike, and unlike the frames; or a tenth of the frames


def is_frame(name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    return suffix.lower() in PICTURE_SUFFIXES and not name.startswith(".") and bool(NUMBER.search(stem))


def frames_in_order(names: Iterable[str]) -> list[str]:
    """By number, so that 10 follows 9. Raises BadVideoError where the names leave it open."""
    stems = {name: name.rpartition(".")[0] for name in sorted(names)}
    videos = {stem for name, stem in stems.items() if name[len(stem) + 1 :].lower() in VIDEO_SUFFIXES}
    series = defaultdict(list)
    for name, stem in stems.items():
        if is_frame(name) and stem not in videos:  # v01.jpg is the thumbnail of v01.mp4
            series[NUMBER.sub("#", stem.casefold())].append(name)
    patterns = [pattern for pattern in series if not FLOW.fullmatch(pattern)] or list(series)
    if not patterns:
        return []
    frames, *others = sorted((series[pattern] for pattern in patterns), key=len, reverse=True)
    if others and (len(others[0]) > max(MAX_STRAYS, len(frames) / 10) or sum(map(len, others)) >= len(frames)):
        raise BadVideoError(
            f"its pictures are not one series ({frames[0]} and {others[0][0]}); give each video a folder of its own"
        )
    numbered = sorted(zip(_numbers([stems[name] for name in frames]), frames, strict=True))
    for (number, name), (next_number, next_name) in pairwise(numbered):
        if number == next_number:
            raise BadVideoError(f"{name} and {next_name} have the same number; take one of them away")
    return [name for _, name in numbered]


def _numbers(stems: list[str]) -> list[tuple[float, ...]]:
    """Left to right. 0.25 and 0.5 are seconds, but 1.9 and 1.10 are counts, as the zero at the end shows."""
    is_decimal = all(re.fullmatch(r"\D*[0-9]+\.(0|[0-9]*[1-9])\D*", stem) for stem in stems)
    wholes = {NUMBER.findall(stem)[0] for stem in stems} if is_decimal else set()
    if len(wholes) > 1 or wholes == {"0"}:
        return [(float(".".join(NUMBER.findall(stem))),) for stem in stems]
    return [tuple(map(int, NUMBER.findall(stem))) for stem in stems]
