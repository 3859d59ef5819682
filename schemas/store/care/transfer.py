"""A new shard's files from the rows of other stores. They are checked and moved as they are, still compressed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from framesift.schemas.store import arrays
from framesift.schemas.store.arrays import ArrayLayout
from framesift.schemas.store.reader import Store
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import ArrayReader, BadBytesError, compress, decompress, encode_rows, join_chunks
from framesift.schemas.store.timelines import TimelineReader, encode_chunks
from framesift.schemas.store.writing.files import StoreFiles


def make_file(new: StoreFiles, origins: Mapping[str, Store], name: str, part: int, videos: Sequence[Record]) -> bytes:
    """`origins` has the store of each id."""
    layout, rows = new.layouts[name], []
    for _, group in groupby(videos, lambda video: origins[video.id].folder):
        some = list(group)
        rows += _read(origins[some[0].id], name, layout, part, some)
    return join_chunks(layout, dict(enumerate(rows))) if layout.is_stream else encode_rows(layout, rows)


def _read(source: Store, name: str, layout: ArrayLayout, part: int, videos: Sequence[Record]) -> list[Any]:
    """Each video's chunks, or its row of a small array."""
    files = StoreFiles(source.folder, source.header)
    if (files.layouts[name].row_shape, files.layouts[name].chunk_shape) == (layout.row_shape, layout.chunk_shape):
        with suppress(BadBytesError, FileNotFoundError):
            return _read_as_stored(files, name, part, videos)
    # The store's reader is slower. But it serves another shard size, tries a read twice, and names a damaged video.
    if layout.chunk_samples:
        timelines = ((source.samples(video.id, name), files.checksum(name, video)) for video in videos)
        return [list(encode_chunks(layout, part, *timeline)) for timeline in timelines]
    rows = [source.read([video.id], name)[0] for video in videos]
    return [[compress(row)] for row in rows] if layout.is_stream else rows


def _read_as_stored(source: StoreFiles, name: str, part: int, videos: Sequence[Record]) -> list[Any]:
    """Raises BadBytesError unless the rows are what their records say."""
    layout, checksums = source.layouts[name], [source.checksum(name, video) for video in videos]
    if layout.chunk_samples:
        return TimelineReader(source.folder, name, layout).chunks(part, videos, checksums)
    reader, rows = ArrayReader(source.folder, name, layout), np.array([video.row for video in videos])
    found: list[Any] = reader.chunks(rows) if layout.is_stream else list(reader.read(rows))
    plain = np.empty(layout.row_shape, layout.dtype)
    if [arrays.checksum(decompress(row, plain) if layout.is_stream else row) for row in found] != checksums:
        raise BadBytesError("it is not what was written")
    return [[chunk] for chunk in found] if layout.is_stream else found
