"""The index: an append-only log of records, folded into the present state of each video.

Log files are created once and never changed. `index.parquet` holds the fold of the files that it
names, so that opening a store reads one file plus whatever was committed since.
"""

import json
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.io import Folder
from framesift.schemas.store import records
from framesift.schemas.store.records import Record, Status

LOG = "log"
SNAPSHOT = "index.parquet"
KEPT = "its file has changed, and its earlier features are kept: "


def plan_name(job: int) -> str:
    return f"{job:06d}.parquet"


def commit_name(job: int, task: int, part: int) -> str:
    return f"{job:06d}-{task:08d}-{part}.parquet"


def job_of(name: str) -> int:
    return int(name.removesuffix(".parquet").partition("-")[0])


def log_files(folder: Folder) -> list[str]:
    return [name for name in folder.names(LOG) if re.fullmatch(r"[\d-]+\.parquet", name)]


@dataclass(frozen=True)
class Index:
    table: pa.Table  # for each id, its last features, any later rejection, and a pending record if work is planned
    files: frozenset[str]  # the log files that went into it
    unpublished_rows: np.ndarray  # rows that gained or lost their video since the snapshot
    is_published: bool

    @property
    def next_job(self) -> int:
        return 1 + max(map(job_of, self.files), default=0)

    def where(self, *statuses: Status) -> pa.Table:
        return self.table.filter(_has_status(self.table, *statuses))

    def records(self, *statuses: Status) -> list[Record]:
        return list(records.from_table(self.where(*statuses)))

    def rejections(self) -> dict[str, str]:
        """The reasons, by id."""
        rejected = self.records("rejected")
        has_features = set(self.where("stored")["id"].to_pylist()) if rejected else set()
        return {video.id: f"{KEPT if video.id in has_features else ''}{video.reason}" for video in rejected}


def read_index(folder: Folder, without: Collection[str] = ()) -> Index:
    snapshot, covered = read_snapshot(folder)
    fresh = [name for name in log_files(folder) if name not in covered and name not in without]
    if not fresh:
        return Index(snapshot, covered, np.empty(0, np.int64), is_published=True)
    news = pa.concat_tables(read_log_files(folder, fresh)).combine_chunks()
    table = fold(pa.concat_tables([snapshot, news]))
    lost = np.setdiff1d(_rows(snapshot), _rows(table.filter(_has_status(table, "stored"))))
    return Index(table, covered | set(fresh), np.concatenate([lost, _rows(news)]), is_published=False)


def read_log_files(folder: Folder, names: Sequence[str]) -> Iterable[pa.Table]:
    for name, data in zip(names, folder.read_many(f"{LOG}/{name}" for name in names), strict=True):
        try:
            yield records.from_parquet(data or b"")
        except ValueError:
            yield _read_again(folder, name)


def _read_again(folder: Folder, name: str) -> pa.Table:
    """The first read may have come back short."""
    try:
        return records.from_parquet(folder.read_if_present(f"{LOG}/{name}") or b"")
    except ValueError as error:
        raise DamagedStoreError(
            f"{folder}/{LOG}/{name} is damaged ({error}). Run `framesift verify --repair` on the store."
        ) from error


def append(folder: Folder, name: str, facts: Sequence[Record]) -> bool:
    """Adds a log file, unless another writer took the name first."""
    return folder.create(f"{LOG}/{name}", records.to_parquet(records.to_table(facts)))


def read_snapshot(folder: Folder) -> tuple[pa.Table, frozenset[str]]:
    # A missing or damaged snapshot costs only time, because the log holds everything.
    with suppress(ValueError, KeyError):
        table = records.from_parquet(folder.read_if_present(SNAPSHOT) or b"")
        metadata = table.schema.metadata or {}
        if int(metadata[b"covers_crc32"]) == zlib.crc32(metadata[b"covers"]):
            return table.replace_schema_metadata(), frozenset(json.loads(metadata[b"covers"]))
    return pa.Table.from_batches([], records.SCHEMA), frozenset()


def write_snapshot(folder: Folder, index: Index) -> None:
    covers = json.dumps(sorted(index.files)).encode()
    metadata = {"covers": covers, "covers_crc32": str(zlib.crc32(covers))}
    folder.write(SNAPSHOT, records.to_parquet(index.table.replace_schema_metadata(metadata)))


def fold(log: pa.Table) -> pa.Table:
    """Keeps what still holds. The later job wins, whichever job wrote last, so a stale writer changes nothing."""
    video, job = _codes(log["id"]), _numbers(log["job"])
    is_intent = _mask(_has_status(log, "pending", "withdrawn"))
    is_stored, is_rejected = (_mask(_has_status(log, status)) for status in ("stored", "rejected"))

    # Bytes that one job decoded can't be bad, whatever another job ran into.
    content = video * (len(log) + 1) + _codes(log["content_hash"])
    is_overruled = is_rejected & np.isin(content, content[is_stored])

    features = _last_of_each(video, job, ~is_intent & ~is_rejected)
    # A source that has gone bad never costs a video the features that it has.
    rejections = _last_of_each(video, job, ~is_intent & ~is_overruled)
    rejections = rejections[is_rejected[rejections]]
    intents = _last_of_each(video, 2 * job + _mask(pc.is_valid(log["reason"])), is_intent)
    settled_by = np.full(len(log), -1)
    np.maximum.at(settled_by, video[~is_intent], job[~is_intent])
    is_open = _mask(_has_status(log, "pending"))[intents] & (job[intents] > settled_by[video[intents]])
    keep = np.concatenate([features, rejections, intents[is_open]])
    kept = log.take(pa.Array.from_buffers(pa.int64(), len(keep), [None, pa.py_buffer(keep)]))
    return kept.take(pc.sort_indices(kept, [("id", "ascending"), ("job", "ascending")]))


def _last_of_each(group: np.ndarray, rank: np.ndarray, among: np.ndarray) -> np.ndarray:
    candidates = np.flatnonzero(among)
    ordered = candidates[np.lexsort((rank[candidates], group[candidates]))]
    return ordered[np.diff(group[ordered], append=-1) != 0]


# PyArrow's usual conversions to and from Python and NumPy import pandas, which alone would
# make `framesift info` take 40% longer. These helpers go around them.


def _has_status(table: pa.Table, *statuses: str) -> pa.ChunkedArray:
    return reduce(pc.or_, (pc.starts_with(table["status"], status) for status in statuses))


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    chunks = [np.from_dlpack(chunk) for chunk in column.cast(pa.int64()).chunks if len(chunk)]
    return np.concatenate([np.empty(0, np.int64), *chunks])


def _mask(column: pa.ChunkedArray) -> np.ndarray:
    return cast(np.ndarray, _numbers(column).astype(bool))


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    encoded = column.dictionary_encode(null_encoding="encode")
    return _numbers(pa.chunked_array([chunk.indices for chunk in encoded.chunks], pa.int32()))


def _rows(table: pa.Table) -> np.ndarray:
    return _numbers(table["row"].drop_null())
