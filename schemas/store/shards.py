"""Reading an array's rows straight from its shard files.

Zarr's own reader hands out fill values for a missing file, and its indexing costs more than the decoding does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd

from framesift.schemas.io import Folder, in_parallel
from framesift.schemas.store.arrays import ArrayLayout

Item = TypeVar("Item")

BYTES_A_THREAD = 2**22  # less than this is decoded sooner than a thread is started and handed the GIL


class BadBytesError(Exception):
    """What was read is not what was written. A lack of threads or memory, or storage out of reach, is never this."""


class ArrayReader:
    def __init__(self, folder: Folder, name: str, layout: ArrayLayout) -> None:
        self.folder, self.name, self.layout = folder, name, layout
        # A shard ends with its index. Keeping that makes a video one request instead of three.
        self.places = lru_cache(2**15)(self._read_places)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Raises BadBytesError or FileNotFoundError. Each run of neighbours in a shard is one request."""
        size = self.layout.shard_size
        values = np.empty((len(rows), *self.layout.row_shape), self.layout.dtype)
        order = np.argsort(rows)
        ends = (np.diff(rows[order]) != 1) | (rows[order][1:] % size == 0)
        runs = [run for run in np.split(order, np.flatnonzero(ends) + 1) if len(run)]

        def read(run: np.ndarray) -> None:
            shard, first = divmod(int(rows[run[0]]), size)
            key = f"{self.name}/{self.layout.key(shard)}"
            if self.layout.is_stream:
                self._read_chunks(key, first, [values[position] for position in run])
            else:
                values[run] = decode_whole(self.layout, self.folder.read(key))[first : first + len(run)]

        on_threads(self.folder, read, runs, values.nbytes)
        return values

    def _read_chunks(self, key: str, first: int, into: Sequence[np.ndarray]) -> None:
        places = self.places(key)[first : first + len(into)].tolist()
        start, end = min(offset for offset, _ in places), max(map(sum, places))
        if start < 0:
            raise BadBytesError(f"{key} lacks a chunk")
        data = memoryview(self.folder.read(key, start, end))
        for row, (offset, length) in zip(into, places, strict=True):
            decompress(data[offset - start :][:length], row)

    def _read_places(self, key: str) -> np.ndarray:
        size = self.folder.size_of(key)  # not every server understands a range that counts from the end
        return chunk_places(self.layout, self.folder.read(key, max(size - index_bytes(self.layout), 0), size))


def on_threads(folder: Folder, read: Callable[[Item], None], items: Sequence[Item], total_bytes: int) -> None:
    def read_each(some: Sequence[Item]) -> None:
        for item in some:
            read(item)

    threads = min(len(items), total_bytes // BYTES_A_THREAD) if folder.is_local else len(items)
    if threads > 1:
        in_parallel(read_each, [items[start::threads] for start in range(threads)])
    else:
        read_each(items)


def decode_whole(layout: ArrayLayout, data: bytes) -> np.ndarray:
    """A shard of one of the small arrays, which is a single chunk."""
    shape = (layout.shard_size, *layout.row_shape)
    try:
        if layout.dtype == "str":
            return VLenUTF8().decode(Zstd().decode(checked(data))).reshape(shape)
        plain = checked(data) if layout.dtype == "bool" else Zstd().decode(checked(data))
        return np.frombuffer(plain, layout.dtype).reshape(shape)
    except ValueError as error:
        raise BadBytesError("it is another array's chunk") from error


def decode_rows(layout: ArrayLayout, data: bytes) -> Iterator[np.ndarray | None]:
    """Each row of a shard's file as plain Zarr gives it, or None where that would raise."""
    try:
        if not layout.is_stream:
            yield from decode_whole(layout, data)
            return
        places = chunk_places(layout, data[-index_bytes(layout) :])
    except BadBytesError:
        yield from [None] * layout.shard_size
        return
    for offset, length in places.tolist():
        row = np.broadcast_to(np.float16(layout.fill), layout.row_shape) if offset < 0 else None
        if row is None:
            with suppress(BadBytesError):
                row = decompress(memoryview(data)[offset:][:length], np.empty(layout.row_shape, layout.dtype))
        yield row


def index_bytes(layout: ArrayLayout) -> int:
    return 16 * layout.shard_size * layout.chunks_a_row + 4  # each chunk's offset and length, and then a checksum


def chunk_places(layout: ArrayLayout, index: bytes) -> np.ndarray:
    if len(index) != index_bytes(layout):
        raise BadBytesError("it is cut short")
    return np.frombuffer(checked(index), "<i8").reshape(-1, 2)


def decompress(chunk: memoryview, into: np.ndarray) -> np.ndarray:
    try:
        Zstd().decode(checked(chunk), into)
    except ValueError as error:
        raise BadBytesError("it is another array's chunk") from error
    return into


def checked(chunk: bytes | memoryview) -> np.ndarray:
    try:
        payload = CRC32C().decode(chunk)
    except (RuntimeError, ValueError) as error:
        raise BadBytesError("its checksum is wrong") from error
    if not len(payload):  # four zeros pass for the checksum of nothing
        raise BadBytesError("it is empty")
    return payload
