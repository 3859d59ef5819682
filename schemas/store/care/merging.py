"""Which records a copy takes, where several stores know one id."""

import heapq
import logging
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import Folder, Shelf
from framesift.schemas.store.header import PRECISIONS
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.reader import Store
from framesift.schemas.store.records import Record

log = logging.getLogger("framesift")

WITH_CONTENT = ("stored", "damaged", "removed")


class _Entry(NamedTuple):
    """What one store knows of one id."""

    origin: int  # the store's number
    records: list[Record]


class Merge:
    """The records that the new store still lacks. It counts as one more source, the last."""

    def __init__(self, sources: Sequence[Store], new: Folder, wanted: set[str] | None) -> None:
        self.folders = [*(source.folder for source in sources), new]
        self.features: Shelf[tuple[int, Record]] = Shelf()
        self.removed, self.rejected, self.pending = Shelf[Record](), Shelf[Record](), Shelf[Record]()
        self.conflicts, self.left_out = Shelf[str](), Shelf[str]()
        indexes = [*(source.index for source in sources), read_index(new)]
        merged = heapq.merge(*map(_entries, range(len(indexes)), indexes), key=_id_of)
        for video_id, group in groupby(merged, _id_of):
            entries = list(group)
            done = entries.pop().records if entries[-1].origin == len(sources) else []
            if entries and (wanted is None or video_id in wanted):
                self._add(entries, done)
        if self.conflicts:
            raise FramesiftError(
                f"{len(self.conflicts):,} of the ids stand for two different videos: "
                f"{'; '.join(islice(self.conflicts, 3))}. "
                "Leave them out with --only, or first copy one store without them."
            )
        if self.left_out:
            example = next(iter(self.left_out))
            log.warning("Left out, since one store removed them: %d videos, such as %r.", len(self.left_out), example)

    def _add(self, entries: list[_Entry], done: list[Record]) -> None:
        """`done` is what the new store has of this id already."""
        best = min(entries, key=_preference)
        first, had = best.records[0], {record.status for record in done}
        for origin, (other, *_) in [*entries, _Entry(-1, done)] if done else entries:
            if other.status in WITH_CONTENT and _differ(first, other):
                self.conflicts.append(f"{first.id} in {self.folders[best.origin]} and in {self.folders[origin]}")
                return
        if "removed" in had:
            return
        if first.status == "removed" and had & {"stored", "damaged"}:
            raise FramesiftError(
                f"{first.id} was removed from {self.folders[best.origin]} after it was copied. "
                f"Remove it from {self.folders[-1]} too, and run this again."
            )
        if first.status == "removed" and any(entry.records[0].status == "stored" for entry in entries):
            self.left_out.append(first.id)
        for record in best.records:
            if record.status == "stored" and "stored" not in had:
                self.features.append((best.origin, record))
                had = set()  # its new record will outdate the others
            elif record.status == "removed":
                self.removed.append(record)
            elif record.status == "rejected" and "rejected" not in had:
                self.rejected.append(record)
                had -= {"pending"}
            elif record.status == "damaged" and "stored" in had:
                continue  # it was copied while it was sound
            elif record.status in ("pending", "damaged") and "pending" not in had:
                self.pending.append(replace(record, status="pending", shard=None, row=None, checksums=None, samples=0))
                had.add("pending")


def _entries(origin: int, index: Index) -> Iterator[_Entry]:
    return (_Entry(origin, list(records)) for _, records in groupby(index.stream(), lambda record: record.id))


def _id_of(entry: _Entry) -> str:
    return entry.records[0].id


def _preference(entry: _Entry) -> tuple[int, int, int]:
    """A removal holds against any store. Of the same video's features, the newest rules and finest precision win."""
    record = entry.records[0]
    standing = ("removed", "stored", "damaged", "rejected", "pending").index(record.status)
    coarseness = PRECISIONS.index(record.precision) if record.precision in PRECISIONS else 0
    return standing, -record.decoding_version, coarseness


def _differ(one: Record, other: Record) -> bool:
    if one.content_hash and other.content_hash:
        return one.content_hash != other.content_hash
    # Imported videos have no hash, so only their numbers tell.
    return one.status == other.status == "stored" and one.checksums != other.checksums
