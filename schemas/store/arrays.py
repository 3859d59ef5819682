"""The store's Zarr arrays: their layout, and the checksums of their rows."""

import math
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from framesift.schemas.features import Samples, in_blocks
from framesift.schemas.store.header import METADATA, Header

# These decide where a timeline's samples lie, so they are part of the format.
CHUNK_BYTES, FILE_BYTES = 2**15, 2**27  # a sample is read with few others, and a file is written from memory
CHUNK_SAMPLES, FILE_SAMPLES = 16, 2**10  # the most, which keep a file's index small
LABEL = struct.Struct("<II")  # after each of a timeline's chunks: its video's checksum, and its number

FROM_RECORDS = {"video_id": "id", "sample_count": "samples"}  # the arrays that repeat a field, and the field


@dataclass(frozen=True)
class ArrayLayout:
    shard_size: int
    dtype: str
    fill: Any
    row_shape: tuple[int, ...] = ()  # in one file
    row_dims: tuple[str, ...] = ()
    is_stream: bool = False  # one chunk a video inside the shard; the other arrays are small, so one chunk a shard
    chunk_samples: int = 0  # of a timeline, whose rows have many chunks, and go on in further files

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_samples, *self.row_shape[1:]) if self.chunk_samples else self.row_shape

    @property
    def chunks_a_row(self) -> int:
        return self.row_shape[0] // self.chunk_samples if self.chunk_samples else 1

    @property
    def label_bytes(self) -> int:
        return LABEL.size if self.chunk_samples else 0

    def parts(self, samples: int) -> range:
        """The numbers of a shard's files, where its longest video has this many samples."""
        return range(-(-samples // self.row_shape[0]) if self.chunk_samples else 1)

    def key(self, shard: int, part: int = 0) -> str:
        return f"c/{shard}" + "".join(f"/{0 if axis else part}" for axis in range(len(self.row_shape)))

    def metadata(self, shards: int, samples: int) -> bytes:
        import zarr  # slow to import, and only writers need it
        from zarr.codecs import Crc32cCodec, ZstdCodec
        from zarr.storage import MemoryStore

        files: dict[str, Any] = {}
        row_shape = (samples, *self.row_shape[1:]) if self.chunk_samples else self.row_shape
        shard_shape = (self.shard_size, *self.row_shape)
        zarr.create_array(
            MemoryStore(files),
            shape=(shards * self.shard_size, *row_shape),
            dtype=self.dtype,
            fill_value=self.fill,
            chunks=(1, *self.chunk_shape) if self.is_stream else shard_shape,
            shards=shard_shape if self.is_stream else None,
            # Zarr's default checksum covers only a shard's index. Flags stay raw, so that equal ones are equal bytes.
            compressors=[Crc32cCodec()] if self.dtype == "bool" else [ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=("video", *self.row_dims),
        )
        return files[METADATA].to_bytes()


def layouts(header: Header) -> dict[str, ArrayLayout]:
    sampler, layout = header.recipe.sampler, partial(ArrayLayout, header.shard_size)

    def for_points(dtype: str, fill: float) -> ArrayLayout:
        if sampler.is_timeline:
            return layout(dtype, fill, (16 * FILE_SAMPLES,), ("sample",), True, FILE_SAMPLES)
        return layout(dtype, fill, (sampler.samples,), ("sample",))

    arrays = {
        "frame_index": for_points("int32", -1),
        "timestamp": for_points("float64", np.nan),
        "video_id": layout("str", ""),
        "valid": layout("bool", False),
    }
    if sampler.is_timeline:
        arrays["sample_count"] = layout("int32", 0)
    for name, stream in sorted(header.recipe.streams.items()):
        # xarray wants one length for each dimension name, and two streams may differ in their channels.
        lengths = {dim: n for other in arrays.values() for dim, n in zip(other.row_dims, other.row_shape, strict=True)}
        dims = (
            dim if lengths.get(dim, n) == n else f"{name}_{dim}"
            for dim, n in zip(stream.dims, stream.shape, strict=True)
        )
        in_file, in_chunk = _cuts(stream.shape, header.shard_size) if sampler.is_timeline else (sampler.samples, 0)
        arrays[name] = layout("float16", np.nan, (in_file, *stream.shape), ("sample", *dims), True, in_chunk)
    return arrays


def _cuts(shape: tuple[int, ...], shard_size: int) -> tuple[int, int]:
    """How many of a timeline's samples go in a file, and in a chunk."""
    size = 2 * math.prod(shape)
    in_file = _power_of_two(min(FILE_BYTES // (size * shard_size), FILE_SAMPLES))
    return in_file, _power_of_two(min(CHUNK_BYTES // size, CHUNK_SAMPLES, in_file))


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def numeric_names(header: Header) -> list[str]:
    """The arrays that a record has checksums for, in the checksums' order."""
    return sorted([*header.recipe.streams, "frame_index", "timestamp"])


def checksum(row: Samples) -> int:
    crc = 0
    for block in [row] if isinstance(row, np.ndarray) else in_blocks(row):
        crc = zlib.crc32(np.ascontiguousarray(block).data, crc)
    return crc


def checksums(rows: Mapping[str, Samples]) -> list[int]:
    return [checksum(rows[name]) for name in sorted(rows)]
