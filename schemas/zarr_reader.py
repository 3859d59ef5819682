"""Reading Zarr arrays through a `Folder`, and so with its retries and its cloud clients."""

import asyncio
from functools import lru_cache
from typing import Any, NoReturn, cast

import numpy as np
import zarr
from numcodecs import CRC32C, Zstd
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest

from framesift.schemas.storage import Folder
from framesift.schemas.threads import in_parallel

BYTES_A_THREAD = 2**22  # less than this is decoded sooner than a thread is started and handed the GIL


def read_rows(array: zarr.Array, rows: np.ndarray) -> np.ndarray:
    """Each run of neighbours in a shard is one request."""
    reader, shards = cast(ZarrReader, array.store), array.shards
    size = (shards or array.chunks)[0]
    values = np.empty((len(rows), *array.shape[1:]), array.dtype)
    order = np.argsort(rows)
    ends = (np.diff(rows[order]) != 1) | (rows[order][1:] % size == 0)
    runs = [run for run in np.split(order, np.flatnonzero(ends) + 1) if len(run)]

    def read(some: list[np.ndarray]) -> None:
        for run in some:
            first = int(rows[run[0]])
            if shards:
                key = f"{array.path}/c/{first // size}" + "/0" * (values.ndim - 1)
                reader.decode_chunks(key, size, first % size, [values[position] for position in run])
            else:
                values[run] = array[first : first + len(run)]

    threads = min(len(runs), values.nbytes // BYTES_A_THREAD) if reader.folder.is_local else len(runs)
    if threads > 1:
        in_parallel(read, [runs[start::threads] for start in range(threads)])
    else:
        read(runs)
    return values


class ZarrReader(Store):
    """Raises FileNotFoundError for a missing file, where Zarr's own stores would hand out fill values."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, folder: Folder) -> None:
        super().__init__(read_only=True)
        self.folder = folder
        # A shard ends with its index. Keeping that makes a video one request instead of three.
        self.read_end = lru_cache(2**15)(self._read_end)

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer:
        if self.folder.is_local:
            return prototype.buffer.from_bytes(self._read(key, byte_range))
        return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))

    def decode_chunks(self, key: str, chunks: int, first: int, into: list[np.ndarray]) -> None:
        """Decompresses neighbours in a shard straight into place. Zarr's indexing costs more than the decoding does."""
        # The index is an offset and a length for each chunk, and then its checksum.
        index = np.frombuffer(CRC32C().decode(self.read_end(key, 16 * chunks + 4)), "<i8").reshape(chunks, 2)
        places = index[first : first + len(into)].tolist()
        start, end = min(offset for offset, _ in places), max(map(sum, places))
        if start < 0:
            raise ValueError(f"{key} lacks a chunk")
        data = memoryview(self.folder.read(key, start, end))
        for row, (offset, length) in zip(into, places, strict=True):
            Zstd().decode(CRC32C().decode(data[offset - start :][:length]), row)

    def _read(self, key: str, part: ByteRequest | None) -> bytes:
        if isinstance(part, SuffixByteRequest):
            return self.read_end(key, part.suffix)
        if isinstance(part, RangeByteRequest):
            return self.folder.read(key, part.start, part.end)
        return self.folder.read(key, part.offset if part else None)

    def _read_end(self, key: str, length: int) -> bytes:
        size = self.folder.size_of(key)  # not every server understands a range that counts from the end
        if size < length:
            raise ValueError(f"{key} is cut short")
        return self.folder.read(key, size - length, size)

    def _unused(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("only chunks are read through this store")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unused  # type: ignore[assignment]
