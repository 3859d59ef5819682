"""One fact about one video, and the Parquet files that hold such facts."""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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
    patched_frames: int = 0  # that the decoder had to patch up or leave out
    decoding_version: int = 0  # of the rules by which its pictures were made; 0 for those of framesift 0.2.0
    samples: int = 0  # of a timeline; 0 where the recipe gives every video the same number


FILE_SCHEMA = pa.schema(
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
# framesift 0.2.0 takes a file with other columns for a damaged one, so later fields go into the file's metadata.
LATER_FIELDS = ("patched_frames", "decoding_version")
SCHEMA = pa.schema([*FILE_SCHEMA, *((name, pa.int64()) for name in (*LATER_FIELDS, "samples"))])
TIMELINE_FILE_SCHEMA = FILE_SCHEMA.append(SCHEMA.field("samples"))  # 0.2.0 opens no store of timelines


def to_table(records: Sequence[Record]) -> pa.Table:
    return pa.table({name: [getattr(record, name) for record in records] for name in SCHEMA.names}, SCHEMA)


def from_table(table: pa.Table) -> Iterator[Record]:
    for batch in table.to_batches(max_chunksize=16384):
        yield from map(Record, *(batch[name].to_pylist() for name in SCHEMA.names))


def to_parquet(table: pa.Table) -> bytes:
    runs = json.dumps({name: _to_runs(table[name]) for name in LATER_FIELDS}).encode()
    metadata = (table.schema.metadata or {}) | {b"fields": runs, b"fields_crc32": b"%d" % zlib.crc32(runs)}
    schema = TIMELINE_FILE_SCHEMA if pc.max(table["samples"]).as_py() else FILE_SCHEMA
    table = table.select(schema.names).replace_schema_metadata(metadata)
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
    if not any(map(table.schema.equals, (FILE_SCHEMA, TIMELINE_FILE_SCHEMA))):
        raise ValueError("it has other columns than an index")
    metadata = table.schema.metadata or {}
    text, checksum = metadata.pop(b"fields", b""), metadata.pop(b"fields_crc32", b"0")
    if int(checksum) != zlib.crc32(text):
        raise ValueError("its metadata is not what was written")
    runs = json.loads(text or "{}")
    columns = [
        table[name] if name in table.schema.names else _from_runs(runs.get(name, [[0, len(table)]]))
        for name in SCHEMA.names
    ]
    return pa.table(columns, schema=SCHEMA.with_metadata(metadata))


# These two go around PyArrow's usual conversions, which import pandas.


def _to_runs(column: pa.ChunkedArray) -> list[list[int]]:
    """[value, how many records in a row have it]"""
    values = np.array(column.to_pylist(), np.int64)
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.column_stack([values[starts], np.diff(starts, append=len(values))]).tolist()


def _from_runs(runs: list[list[int]]) -> pa.Array:
    values = np.repeat(*np.array(runs, np.int64).reshape(-1, 2).T)
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])
