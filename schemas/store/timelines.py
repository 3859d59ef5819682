"""The shard files of timelines, where a video has many chunks, in as many files as its length takes.

A record's checksum is of a whole video, so it can't vouch for a part. Each chunk is therefore followed by a label, with
that checksum and the chunk's number. The shard's index leaves the labels out, so plain readers never see them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from framesift.schemas.features import Samples
from framesift.schemas.io import Folder
from framesift.schemas.store.arrays import LABEL, ArrayLayout
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import (
    BadBytesError,
    Chunk,
    checked,
    chunk_places,
    compress,
    decompress,
    index_bytes,
    join_chunks,
    on_threads,
)


def labels(layout: ArrayLayout, part: int, samples: int, checksum: int) -> list[bytes]:
    """Those that a video's chunks have in one of its shard's files."""
    first, chunks = part * layout.chunks_a_row, -(-samples // layout.chunk_samples)
    return [LABEL.pack(checksum, number) for number in range(first, min(first + layout.chunks_a_row, chunks))]


def label_of(chunk: Chunk) -> bytes:
    return bytes(chunk[-LABEL.size :])


def encode_chunks(layout: ArrayLayout, part: int, video: Samples, checksum: int) -> Iterator[Chunk]:
    values = video[part * layout.row_shape[0] : (part + 1) * layout.row_shape[0]]
    for number, label in enumerate(labels(layout, part, video.shape[0], checksum)):
        some = values[number * layout.chunk_samples :][: layout.chunk_samples]
        chunk = np.full(layout.chunk_shape, layout.fill, layout.dtype)
        chunk[: len(some)] = some
        yield compress(chunk) + label


def encode_file(layout: ArrayLayout, part: int, videos: Iterable[tuple[Samples, int]]) -> bytes:
    """From each video's samples and their checksum."""
    return join_chunks(layout, {place: encode_chunks(layout, part, *video) for place, video in enumerate(videos)})


def split_chunks(layout: ArrayLayout, data: bytes) -> Iterator[list[Chunk] | None]:
    """Each row's chunks in a file, or None where plain Zarr would raise."""
    try:
        rows = chunk_places(layout, data[-index_bytes(layout) :]).reshape(layout.shard_size, -1, 2).tolist()
    except BadBytesError:
        yield from [None] * layout.shard_size
        return
    for places in rows:
        chunks: list[Chunk] = [memoryview(data)[at:][: length + LABEL.size] for at, length in places if at >= 0]
        try:
            for chunk in chunks:
                checked(chunk[: -LABEL.size])
        except BadBytesError:
            yield None
        else:
            yield chunks


class Wanted(NamedTuple):
    """Some samples of one video."""

    row: int
    checksum: int
    samples: np.ndarray  # their numbers, ascending


class _WantedChunk(NamedTuple):
    slot: int  # in its file's index
    label: bytes
    samples: np.ndarray  # counted from the chunk's first
    into: np.ndarray


class TimelineReader:
    def __init__(self, folder: Folder, name: str, layout: ArrayLayout) -> None:
        self.folder, self.name, self.layout = folder, name, layout
        self.size_of = lru_cache(2**15)(folder.size_of)

    def read(self, videos: Sequence[Wanted]) -> np.ndarray:
        """All the samples, end to end. Raises BadBytesError or FileNotFoundError."""
        layout, done = self.layout, 0
        values = np.empty((sum(len(video.samples) for video in videos), *layout.row_shape[1:]), layout.dtype)
        by_file = defaultdict(list)
        for video in videos:
            shard, place = divmod(video.row, layout.shard_size)
            numbers, within = np.divmod(video.samples, layout.chunk_samples)
            for start, stop in pairwise([*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(numbers)]):
                part, number = divmod(int(numbers[start]), layout.chunks_a_row)
                slot, label = place * layout.chunks_a_row + number, LABEL.pack(video.checksum, numbers[start])
                chunk = _WantedChunk(slot, label, within[start:stop], values[done + start : done + stop])
                by_file[f"{self.name}/{layout.key(shard, part)}"].append(chunk)
            done += len(numbers)
        on_threads(self.folder, lambda key: self._read_file(key, by_file[key]), list(by_file), values.nbytes)
        return values

    def chunks(self, part: int, videos: Sequence[Record], checksums: Sequence[int]) -> list[list[Chunk]]:
        """Each video's in one of its shard's files, checked."""
        layout = self.layout
        found: dict[int, list[Chunk]] = defaultdict(list)  # by row
        wanted: dict[int, dict[int, bytes]] = defaultdict(dict)  # by shard, and then by slot
        for video, checksum in zip(videos, checksums, strict=True):
            shard, place = divmod(video.row or 0, layout.shard_size)
            for slot, label in enumerate(labels(layout, part, video.samples, checksum), place * layout.chunks_a_row):
                wanted[shard][slot] = label

        def read(shard: int) -> None:
            key, slots = f"{self.name}/{layout.key(shard, part)}", sorted(wanted[shard])
            chunks = self._fetch(key, slots, [wanted[shard][slot] for slot in slots])
            for slot, chunk in zip(slots, chunks, strict=True):
                checked(chunk[: -LABEL.size])
                found[shard * layout.shard_size + slot // layout.chunks_a_row].append(chunk)

        on_threads(self.folder, read, list(wanted), 0)
        return [found[video.row or 0] for video in videos]

    def _read_file(self, key: str, chunks: list[_WantedChunk]) -> None:
        chunks.sort(key=lambda chunk: chunk.slot)
        plain = np.empty(self.layout.chunk_shape, self.layout.dtype)
        fetched = self._fetch(key, [chunk.slot for chunk in chunks], [chunk.label for chunk in chunks])
        for chunk, found in zip(chunks, fetched, strict=True):
            decompress(found[: -LABEL.size], plain).take(chunk.samples, 0, chunk.into, "clip")

    def _fetch(self, key: str, slots: list[int], wanted_labels: list[bytes]) -> Iterator[memoryview]:
        """The slots ascend. Neighbours come in one request."""
        starts, ends = self._ranges(key, np.array(slots))
        gaps = [n for n in range(1, len(slots)) if starts[n] not in (ends[n - 1], starts[n - 1])]
        for first, last in pairwise([0, *gaps, len(slots)]):
            data = memoryview(self.folder.read(key, starts[first], ends[last - 1]))
            for number in range(first, last):
                found = data[starts[number] - starts[first] : ends[number] - starts[first]]
                if label_of(found) != wanted_labels[number]:
                    raise BadBytesError(f"{key} has another chunk in the place of one")
                yield found

    def _ranges(self, key: str, slots: np.ndarray) -> tuple[list[int], list[int]]:
        """The index may be larger than the chunks that are wanted, so only their stretch is read. Labels check it."""
        index = self.size_of(key) - index_bytes(self.layout)
        first, count = int(slots[0]), int(slots[-1] - slots[0]) + 1
        entries = self.folder.read(key, index + 16 * first, index + 16 * (first + count)) if index > 0 else b""
        if len(entries) != 16 * count:
            raise BadBytesError(f"{key} is cut short")
        starts, lengths = np.frombuffer(entries, "<u8").reshape(-1, 2)[slots - first].T
        if max(starts.max(), lengths.max()) > index:
            raise BadBytesError(f"{key} lacks a chunk")
        return starts.tolist(), (starts + lengths + LABEL.size).tolist()
