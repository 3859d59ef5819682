"""The videos that a job is about, with their ids."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from framesift.pipeline.inputs.files import Source, storable
from framesift.schemas import Record
from framesift.schemas.io import Shelf, hashes_of, redact


@dataclass
class Collection:
    listed: Shelf[tuple[str, str, int, str]] = field(default_factory=Shelf)  # an id and its source, by URL
    skipped: Counter[str] = field(default_factory=Counter)  # files that aren't videos, by kind
    given_ids: set[str] = field(default_factory=set)  # those that came from a table, not from a path
    folders: list[str] = field(default_factory=list)  # those that were searched whole
    whole_archives: set[str] = field(default_factory=set)  # those in which no damage was found
    left_out: set[str] = field(default_factory=set)  # ids of files that are gone, which the user does without
    removed: list[Record] = field(default_factory=list)  # from the store that is being regenerated

    def __len__(self) -> int:
        return len(self.listed)

    def __iter__(self) -> Iterator[tuple[str, Source]]:
        return ((video_id, Source(url, size, version)) for video_id, url, size, version in self.listed)

    def shared_id(self, ids: Shelf[str] | None = None) -> str | None:
        """Names two videos that have one id, if any do: of their own ids, or of these."""

        def each_id() -> Iterable[str]:
            return (video[0] for video in self.listed) if ids is None else ids

        hashes = np.sort(hashes_of(each_id()))
        repeated = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
        if not repeated:
            return None
        urls: dict[str, str] = {}
        for video_id, (_, url, _, _) in zip(each_id(), self.listed, strict=True):
            if video_id in urls:
                return f"{storable(urls[video_id])} and {storable(url)} would both have the id {video_id!r}"
            if hash(video_id) in repeated:
                urls[video_id] = url
        return None


def describe_skipped(skipped: Counter[str]) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in skipped.most_common(5))
    return f"skipped {skipped.total()} that {'is not a video' if skipped.total() == 1 else 'are not videos'}: {kinds}"


def common_parent(folders: set[str]) -> str:
    levels = zip(*(redact(folder).split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
