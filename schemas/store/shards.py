"""An array's rows, straight to and from its shard files.

Zarr's own reader hands out fill values for a missing file, and its indexing costs more than the codecs do.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd

from framesift.schemas.io import Folder, in_parallel
from framesift.schemas.store.arrays import ArrayLayout

Item = TypeVar("Item")
Chunk = bytes | memoryview  # as in its file, with any label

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
        values = np.empty((len(rows), *self.layout.row_shape), self.layout.dtype)

        def read(run: np.ndarray) -> None:
            key, first = self._start_of(rows[run[0]])
            if self.layout.is_stream:
                for position, chunk in zip(run, self._read_chunks(key, first, len(run)), strict=True):
                    decompress(chunk, values[position])
            else:
                values[run] = decode_whole(self.layout, self.folder.read(key))[first : first + len(run)]

        on_threads(self.folder, read, self._runs(rows), values.nbytes)
        return values

    def chunks(self, rows: np.ndarray) -> list[Chunk]:
        """A stream's rows as they are in their files, unchecked."""
        found: dict[int, Chunk] = {}

        def read(run: np.ndarray) -> None:
            found.update(zip(run.tolist(), self._read_chunks(*self._start_of(rows[run[0]]), len(run)), strict=True))

        on_threads(self.folder, read, self._runs(rows), 0)
        return [found[position] for position in range(len(rows))]

    def _runs(self, rows: np.ndarray) -> list[np.ndarray]:
        order = np.argsort(rows)
        ends = (np.diff(rows[order]) != 1) | (rows[order][1:] % self.layout.shard_size == 0)
        return [run for run in np.split(order, np.flatnonzero(ends) + 1) if len(run)]

    def _start_of(self, row: int) -> tuple[str, int]:
        shard, first = divmod(int(row), self.layout.shard_size)
        return f"{self.name}/{self.layout.key(shard)}", first

    def _read_chunks(self, key: str, first: int, count: int) -> list[memoryview]:
        places = self.places(key)[first : first + count].tolist()
        start, end = min(offset for offset, _ in places), max(map(sum, places))
        if start < 0:
            raise BadBytesError(f"{key} lacks a chunk")
        data = memoryview(self.folder.read(key, start, end))
        return [data[offset - start :][:length] for offset, length in places]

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


def encode_rows(layout: ArrayLayout, rows: np.ndarray | Sequence[Any]) -> bytes:
    """The file of a shard that starts with these rows. Not for timelines."""
    if layout.is_stream:
        return join_chunks(layout, {place: [compress(np.asarray(row, layout.dtype))] for place, row in enumerate(rows)})
    values = np.full(
        (layout.shard_size, *layout.row_shape), layout.fill, "O" if layout.dtype == "str" else layout.dtype
    )
    values[: len(rows)] = rows
    if layout.dtype == "bool":
        return with_checksum(values.tobytes())
    return compress(VLenUTF8().encode(values) if layout.dtype == "str" else values)


def join_chunks(layout: ArrayLayout, rows: Mapping[int, Iterable[Chunk]]) -> bytes:
    """A file, from the chunks of each place in the shard. A video's lie together, so a span of it is one request."""
    index = np.full((layout.shard_size, layout.chunks_a_row, 2), -1, "<i8")
    chunks, offset = [], 0
    for place in sorted(rows):
        for number, chunk in enumerate(rows[place]):
            index[place, number] = offset, len(chunk) - layout.label_bytes
            chunks.append(chunk)
            offset += len(chunk)
    return b"".join([*chunks, with_checksum(index.tobytes())])


def compress(values: np.ndarray | bytes) -> bytes:
    return with_checksum(
        Zstd(level=1).encode(np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values)
    )


def with_checksum(payload: bytes) -> bytes:
    return CRC32C().encode(payload).tobytes()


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


def decompress(chunk: Chunk, into: np.ndarray) -> np.ndarray:
    try:
        Zstd().decode(checked(chunk), into)
    except ValueError as error:
        raise BadBytesError("it is another array's chunk") from error
    return into


def checked(chunk: Chunk) -> np.ndarray:
    try:
        payload = CRC32C().decode(chunk)
    except (RuntimeError, ValueError) as error:
        raise BadBytesError("its checksum is wrong") from error
    if not len(payload):  # four zeros pass for the checksum of nothing
        raise BadBytesError("it is empty")
    return payload
