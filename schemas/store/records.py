"""One fact about one video, and the Parquet files that hold such facts."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

Status = Literal["pending", "stored", "rejected", "damaged", "withdrawn"]


class Record(msgspec.Struct, frozen=True, gc=False):
    id: str
    status: Status
    source: str  # without credentials
    size: int
    version: str  # file times or ETag: tells that a file is unchanged without reading it; empty if nothing does
    job: int = 0
    shard: int | None = None  # in a plan: the shard meant for this video, which also names its task
    replaces: bool = False  # in a plan: the store already has features under this id
    row: int | None = None
    content_hash: str | None = None
    frames: int | None = None
    duration: float | None = None
    precision: str | None = None
    checksums: list[int] | None = None  # CRC-32 of the row in each numeric array, in order of the arrays' names
    reason: str | None = None


SCHEMA = pa.schema(
    {
        "id": pa.large_string(),
        "status": pa.large_string(),
        "source": pa.large_string(),
        "size": pa.int64(),
        "version": pa.large_string(),
        "job": pa.int64(),
        "shard": pa.int64(),
        "replaces": pa.bool_(),
        "row": pa.int64(),
        "content_hash": pa.large_string(),
        "frames": pa.int64(),
        "duration": pa.float64(),
        "precision": pa.large_string(),
        "checksums": pa.list_(pa.uint32()),
        "reason": pa.large_string(),
    }
)


def to_table(records: Sequence[Record]) -> pa.Table:
    return pa.table({name: [getattr(record, name) for record in records] for name in SCHEMA.names}, SCHEMA)


def from_table(table: pa.Table) -> Iterator[Record]:
    for batch in table.to_batches(max_chunksize=16384):
        yield from map(Record, *(batch[name].to_pylist() for name in SCHEMA.names))


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pa.Table:
    """Raises ValueError when the file is damaged."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True, pre_buffer=False)
        table = file.read(use_threads=False)
    except MemoryError:  # Arrow's own is an ArrowException too
        raise
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from error
    if not table.schema.equals(SCHEMA):
        raise ValueError("it has other columns than an index")
    return table
