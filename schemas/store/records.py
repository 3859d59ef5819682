"""One fact about one video, and the Parquet files that hold such facts."""

import base64
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, get_args

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from framesift.schemas.io import in_batches

Status = Literal["pending", "stored", "rejected", "damaged", "withdrawn", "removed"]
STATUSES: tuple[Status, ...] = get_args(Status)
PAGE_RECORDS = 2**15  # in a row group, which is the least that is decoded at once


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


def from_table(table: pa.Table) -> Iterator[Record]:
    for batch in table.to_batches(max_chunksize=4096):
        yield from map(Record, *(batch[name].to_pylist() for name in SCHEMA.names))


def to_parquet(records: Iterable[Record], has_timelines: bool) -> bytes:
    tables = (
        pa.table({name: [getattr(record, name) for record in page] for name in SCHEMA.names}, SCHEMA)
        for page in in_batches(records, PAGE_RECORDS)
    )
    return join_tables(tables, has_timelines)


def join_tables(tables: Iterable[pa.Table], has_timelines: bool, metadata: Mapping[str, bytes] | None = None) -> bytes:
    """One Parquet file, made with one table in memory at a time."""
    schema, sink = TIMELINE_FILE_SCHEMA if has_timelines else FILE_SCHEMA, io.BytesIO()
    runs: dict[str, list[list[int]]] = {name: [] for name in LATER_FIELDS}
    options = {"compression": "zstd", "use_dictionary": ["status", "precision"], "write_page_checksum": True}
    with pq.ParquetWriter(sink, schema, store_schema=False, write_statistics=False, **options) as writer:
        for table in tables:
            writer.write_table(table.select(schema.names), PAGE_RECORDS)
            for name in LATER_FIELDS:
                runs[name] += _to_runs(numbers(table[name]))
        fields = json.dumps(runs).encode()
        footer = {**(metadata or {}), "fields": fields, "fields_crc32": b"%d" % zlib.crc32(fields)}
        # Arrow's readers take types and metadata from this key, which its writer could only fill at the start.
        footer["ARROW:schema"] = base64.b64encode(schema.with_metadata(footer).serialize())
        with sink.getbuffer() as body:
            writer.add_key_value_metadata(footer | {"body_crc32": b"%d %d" % (len(body), zlib.crc32(body))})
    return sink.getvalue()


class RecordFile:
    """A Parquet file of records, which stays compressed. Opening or reading a damaged one raises ValueError."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        with self._opened() as file:
            self.schema, footer = file.schema_arrow, file.metadata
            self.page_sizes = [footer.row_group(page).num_rows for page in range(footer.num_row_groups)]
        if not any(map(self.schema.equals, (FILE_SCHEMA, TIMELINE_FILE_SCHEMA))):
            raise ValueError("it has other columns than an index")
        self.metadata: dict[bytes, bytes] = footer.metadata or {}
        fields = self.metadata.get(b"fields", b"")
        if int(self.metadata.get(b"fields_crc32", 0)) != zlib.crc32(fields):
            raise ValueError("its metadata is not what was written")
        self.runs = {name: np.array(runs, np.int64).reshape(-1, 2) for name, runs in json.loads(fields or "{}").items()}

    def check(self) -> None:
        """Of a file that has a checksum of its whole body, nothing is decoded."""
        length, _, checksum = self.metadata.get(b"body_crc32", b"0 -1").partition(b" ")
        if zlib.crc32(memoryview(self.data)[: int(length)]) != int(checksum):
            for page in range(len(self.page_sizes)):
                self.read(page=page)

    def read(self, names: Sequence[str] = SCHEMA.names, page: int | None = None) -> pa.Table:
        present = [name for name in names if name in self.schema.names]
        with self._opened() as file:
            table = file.read(present, False) if page is None else file.read_row_group(page, present, False)
        first = sum(self.page_sizes[: page or 0])
        count = sum(self.page_sizes) if page is None else self.page_sizes[page]
        columns = [table[name] if name in present else self._from_runs(name, first, count) for name in names]
        return pa.Table.from_arrays(columns, list(names))

    def _from_runs(self, name: str, first: int, count: int) -> pa.Array:
        if name not in self.runs:
            return as_column(np.zeros(count, np.int64))
        values, lengths = self.runs[name].T
        return as_column(values[np.searchsorted(np.cumsum(lengths), np.arange(first, first + count), "right")])

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            yield pq.ParquetFile(pa.BufferReader(self.data), page_checksum_verification=True, pre_buffer=False)
        except MemoryError:  # Arrow's own is an ArrowException too
            raise
        except (OSError, pa.ArrowException) as error:
            raise ValueError(str(error)) from error


def _to_runs(values: np.ndarray) -> list[list[int]]:
    """[value, how many records in a row have it]"""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.column_stack([values[starts], np.diff(starts, append=len(values))]).tolist()


# PyArrow's usual conversions to and from NumPy import pandas, which alone would
# make `framesift info` take 40% longer. These two go around them.


def numbers(column: pa.ChunkedArray, dtype: str = "int64") -> np.ndarray:
    """Of whole numbers or flags; -1 where there is none."""
    if column.null_count:
        values = np.full(len(column), -1, dtype)
        values[numbers(column.is_valid(), "int8").view(bool)] = numbers(column.drop_null(), dtype)
        return values
    chunks = [np.from_dlpack(chunk) for chunk in column.cast(dtype).chunks if len(chunk)]
    return np.concatenate([np.empty(0, dtype), *chunks])


def as_column(values: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values, np.int64))])
