"""The store's Zarr arrays: their layout, and rows to and from bytes."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from framesift.schemas.store.header import METADATA, Header

if TYPE_CHECKING:
    import zarr


@dataclass(frozen=True)
class ArrayLayout:
    shard_size: int
    dtype: str
    fill: Any
    row_shape: tuple[int, ...] = ()
    row_dims: tuple[str, ...] = ()
    is_stream: bool = False  # one chunk a video inside the shard; the other arrays are small, so one chunk a shard

    def key(self, shard: int) -> str:
        return f"c/{shard}" + "/0" * len(self.row_shape)

    def metadata(self, shards: int) -> bytes:
        files: dict[str, Any] = {}
        self._create(files, shards * self.shard_size)
        return files[METADATA].to_bytes()

    def encode(self, rows: np.ndarray) -> bytes:
        """The file of a shard that starts with these rows."""
        files: dict[str, Any] = {}
        self._create(files, self.shard_size)[: len(rows)] = rows
        return files[self.key(0)].to_bytes()

    def _create(self, files: dict[str, Any], rows: int) -> "zarr.Array":
        import zarr  # slow to import, and only writers need it
        from zarr.codecs import Crc32cCodec, ZstdCodec
        from zarr.storage import MemoryStore

        shard_shape = (self.shard_size, *self.row_shape)
        return zarr.create_array(
            MemoryStore(files),
            shape=(rows, *self.row_shape),
            dtype=self.dtype,
            fill_value=self.fill,
            chunks=(1, *self.row_shape) if self.is_stream else shard_shape,
            shards=shard_shape if self.is_stream else None,
            # Zarr's default checksum covers only a shard's index. Flags stay raw, so that equal ones are equal bytes.
            compressors=[Crc32cCodec()] if self.dtype == "bool" else [ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=("video", *self.row_dims),
            config={"write_empty_chunks": True},  # looking for empty ones takes longer than compressing
        )


def layouts(header: Header) -> dict[str, ArrayLayout]:
    samples, layout = header.recipe.sampler.samples, partial(ArrayLayout, header.shard_size)
    arrays = {
        "frame_index": layout("int32", -1, (samples,), ("sample",)),
        "timestamp": layout("float64", np.nan, (samples,), ("sample",)),
        "video_id": layout("str", ""),
        "valid": layout("bool", False),
    }
    for name, stream in sorted(header.recipe.streams.items()):
        # xarray wants one length for each dimension name, and two streams may differ in their channels.
        lengths = {dim: n for other in arrays.values() for dim, n in zip(other.row_dims, other.row_shape, strict=True)}
        dims = (
            dim if lengths.get(dim, n) == n else f"{name}_{dim}"
            for dim, n in zip(stream.dims, stream.shape, strict=True)
        )
        arrays[name] = layout("float16", np.nan, header.recipe.shape_of(name), ("sample", *dims), is_stream=True)
    return arrays


def numeric_names(header: Header) -> list[str]:
    """The arrays that a record has checksums for, in the checksums' order."""
    return sorted([*header.recipe.streams, "frame_index", "timestamp"])


def checksum(row: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(row).data)


def checksums(rows: Mapping[str, np.ndarray]) -> list[int]:
    return [checksum(rows[name]) for name in sorted(rows)]
