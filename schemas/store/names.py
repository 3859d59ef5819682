"""Finding a video by its id, or by a shorter name."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain

import pyarrow as pa

from framesift.schemas.clips import clip_name, split_clip

FEW_LOOKUPS = 1000


class Positions(Mapping[str, int]):
    """Of sorted ids. A few are searched for, since a dict of a million takes a second to make."""

    def __init__(self, ids: pa.ChunkedArray) -> None:
        self.ids, self.lookups = ids, 0

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(chunk.to_pylist() for chunk in self.ids.chunks)

    def __getitem__(self, video_id: str) -> int:
        self.lookups += 1
        if self.lookups > FEW_LOOKUPS:
            return self._all[video_id]
        position = bisect_left(self.ids, video_id, key=lambda found: found.as_py())
        if position == len(self) or self.ids[position].as_py() != video_id:
            raise KeyError(video_id)
        return position

    @cached_property
    def _all(self) -> dict[str, int]:
        return {video_id: position for position, video_id in enumerate(self)}


def without_suffix(video_id: str) -> str:
    file, span = split_clip(video_id)
    return clip_name(posixpath.splitext(file)[0], span)


def short_names(video_id: str) -> set[str]:
    paths = (video_id, without_suffix(video_id))
    return {*paths, *map(posixpath.basename, paths)}


def by_short_name(ids: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for video_id in ids:
        for name in short_names(video_id):
            found[name].append(video_id)
    return found
