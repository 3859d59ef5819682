"""Lets Zarr read through a `Folder`, and so with its retries and its cloud clients."""

import asyncio
from functools import lru_cache
from typing import Any, NoReturn

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest

from framesift.schemas.storage import Folder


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
