"""`copy`: a new store from others' features, which are checked and moved as they are, still compressed."""

import heapq
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Folder, Location, Shelf, ahead, in_batches, in_order
from framesift.schemas.store import arrays, timelines
from framesift.schemas.store.arrays import ArrayLayout
from framesift.schemas.store.care.id_lists import read_ids
from framesift.schemas.store.care.listing import ids_named
from framesift.schemas.store.header import PRECISIONS, Header, create_header, find_header
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.reader import Store, as_store, open_store
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import ArrayReader, BadBytesError, compress, decompress, encode_rows, join_chunks
from framesift.schemas.store.writing.writer import StoreWriter

log = logging.getLogger("framesift")

ORIGINS = ".copied-from"  # names the stores, so that a stopped copy is told from a store that was meant as one of them
WITH_CONTENT = ("stored", "damaged", "removed")


class _Entry(NamedTuple):
    """What one store knows of one id."""

    origin: int
    records: list[Record]


def copy(
    stores: Store | Location | Iterable[Store | Location],
    new: Location,
    *,
    only: Location | Iterable[str] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Store:
    """Merges stores into a new one, without the bytes that they no longer use. Called again, it resumes.

    `only` is ids, or a file that lists them. Nothing is written unless the stores agree on the recipe and on each id.
    """
    sources = list(map(as_store, [stores] if isinstance(stores, Store | str | os.PathLike) else stores))
    folder = Folder(new)
    header = _header_for(sources, folder)
    wanted = None
    if only is not None:
        names = read_ids(only) if isinstance(only, str | os.PathLike) else only
        places = " or ".join(str(source.folder) for source in sources)
        wanted = ids_named(names, lambda: chain.from_iterable(source.index.ids() for source in sources), places)
    work = _Work(sources, folder, wanted)

    folder.write(ORIGINS, _origins(sources))
    writer = StoreWriter(folder, find_header(folder) or create_header(folder, header))
    writer.grow()
    # The later job wins, so these come in the order in which they can follow each other in a store.
    _record(writer, work.removed, has_removals=True)
    _copy_features(sources, work.features, writer, on_progress)
    _record(writer, work.rejected)
    _record(writer, work.pending)
    writer.publish()
    return open_store(new)


def _header_for(sources: Sequence[Store], new: Folder) -> Header:
    if not sources:
        raise UsageError("Give STORE... NEW.")
    first = sources[0]
    for source in sources:
        if f"{_real(new)}/".startswith(f"{_real(source.folder)}/"):
            raise UsageError(f"A copy goes into a new store, outside {source.folder}. Name another place for it.")
        if differences := first.recipe.differences(source.recipe):
            lines = "".join(f"\n  {line}" for line in differences)
            raise FramesiftError(
                f"{first.folder} and {source.folder} were made with different recipes:{lines}\n"
                "One store has one recipe. Regenerate one of them with `framesift extract --from`, from its videos."
            )
    header = find_header(new)
    if header and (new.read_if_present(ORIGINS) != _origins(sources) or header.recipe.differences(first.recipe)):
        raise FramesiftError(f"{new} is a store already, and no copy of just these. Name a new store last.")
    return header or first.header


def _origins(sources: Sequence[Store]) -> bytes:
    return os.fsencode("\n".join(sorted({_real(source.folder) for source in sources})))


def _real(folder: Folder) -> str:
    return os.path.realpath(folder.url) if folder.is_local else str(folder)


class _Work:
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
                f"{'; '.join(next(in_batches(self.conflicts, 3)))}. "
                "Leave them out with --only, or first copy one store without them."
            )
        if self.left_out:
            example = next(iter(self.left_out))
            log.warning("Left out, since one store removed them: %d videos, such as %r.", len(self.left_out), example)

    def _add(self, entries: list[_Entry], done: list[Record]) -> None:
        best = min(entries, key=_preference)
        first, had = best.records[0], {record.status for record in done}
        for origin, (other, *_) in (*entries, *([_Entry(-1, done)] if done else ())):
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


def _record(writer: StoreWriter, facts: Shelf[Record], has_removals: bool = False) -> None:
    while facts:
        job = read_index(writer.folder).next_job
        if writer.record(job, map(partial(replace, job=job), facts), has_removals):
            return


def _copy_features(
    sources: Sequence[Store],
    videos: Shelf[tuple[int, Record]],
    writer: StoreWriter,
    on_progress: Callable[[int, int], None] | None,
) -> None:
    if not videos:
        return
    ordered = Shelf(in_order(videos, lambda video: (video[0], video[1].row)))
    needed = math.ceil(len(videos) / writer.header.shard_size)
    while True:
        index = writer.publish()
        job, shards = index.next_job, list(islice(writer.free_shards(index), needed))
        planned = (Record(video.id, "pending", video.source, video.size, video.version, job) for _, video in ordered)
        if writer.record(job, planned):
            break
    writer.grow(shards[-1] + 1)

    def copy_shard(task: tuple[int, list[tuple[int, Record]]]) -> int:
        shard, some = task
        origins = {video.id: sources[origin] for origin, video in some}
        writer.commit_files(job, shard, [video for _, video in some], partial(_make_file, writer, origins))
        return len(some)

    tasks = zip(shards, in_batches(ordered, writer.header.shard_size), strict=True)
    for done in accumulate(ahead(copy_shard, tasks, 2 if writer.has_timelines else 4)):
        if on_progress:
            on_progress(done, len(videos))


def _make_file(writer: StoreWriter, origins: dict[str, Store], name: str, part: int, videos: Sequence[Record]) -> bytes:
    layout, rows = writer.layouts[name], []
    for _, group in groupby(videos, lambda video: id(origins[video.id])):
        some = list(group)
        source = origins[some[0].id]
        try:
            rows += _read_as_stored(source, name, layout, part, some)
        except (BadBytesError, FileNotFoundError):
            rows += _read_by_values(source, name, layout, part, some)
    return join_chunks(layout, dict(enumerate(rows))) if layout.is_stream else encode_rows(layout, rows)


def _read_as_stored(source: Store, name: str, layout: ArrayLayout, part: int, videos: Sequence[Record]) -> list[Any]:
    """Each video's chunks, or its row of a small array. Raises BadBytesError unless they are what its record says."""
    theirs, position = arrays.layouts(source.header)[name], arrays.numeric_names(source.header).index(name)
    if (theirs.row_shape, theirs.chunk_shape) != (layout.row_shape, layout.chunk_shape):
        return _read_by_values(source, name, layout, part, videos)
    if layout.chunk_samples:
        return timelines.TimelineReader(source.folder, name, theirs).chunks(part, videos, position)
    reader, rows = ArrayReader(source.folder, name, theirs), np.array([video.row for video in videos])
    found: list[Any] = reader.chunks(rows) if layout.is_stream else list(reader.read(rows))
    plain = np.empty(layout.row_shape, layout.dtype)
    for video, row in zip(videos, found, strict=True):
        if arrays.checksum(decompress(row, plain) if layout.is_stream else row) != (video.checksums or [])[position]:
            raise BadBytesError(f"{video.id} is not what was written")
    return [[chunk] for chunk in found] if layout.is_stream else found


def _read_by_values(source: Store, name: str, layout: ArrayLayout, part: int, videos: Sequence[Record]) -> list[Any]:
    """The slow way, which cuts timelines for another shard size, tries a read twice, and names a damaged video."""
    if not layout.chunk_samples:
        rows = [source.read([video.id], name)[0] for video in videos]
        return [[compress(row)] for row in rows] if layout.is_stream else rows
    position = arrays.numeric_names(source.header).index(name)
    return [
        list(timelines.encode_chunks(layout, part, source.samples(video.id, name), (video.checksums or [])[position]))
        for video in videos
    ]
