"""The index: an append-only log of records, folded into the present state of each video.

Log files are created once and never changed. `index.parquet` holds the fold of the files that it names, and each of a
running job's packs repeats a few hundred commits, so that opening a store reads few files.
"""

import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from framesift.schemas.io import Folder, in_batches
from framesift.schemas.store import records
from framesift.schemas.store.folding import fold, has_status
from framesift.schemas.store.pages import Page, Pages, damage_in, pages_of
from framesift.schemas.store.records import SCHEMA, STATUSES, Record, RecordFile, Status

LOG, PACKS = "log", "packs"
SNAPSHOT = "index.parquet"
PACKED_COMMITS = 256
KEPT = "its file has changed, and its earlier features are kept: "


def plan_name(job: int) -> str:
    return f"{job:06d}.parquet"


def commit_name(job: int, task: int, part: int) -> str:
    return f"{job:06d}-{task:08d}-{part}.parquet"


def job_of(name: str) -> int:
    return int(name.removesuffix(".parquet").partition("-")[0])


def log_files(folder: Folder) -> list[str]:
    return [name for name in folder.names(LOG) if re.fullmatch(r"[\d-]+\.parquet", name)]


@dataclass(frozen=True, eq=False)
class Index:
    """For each id: its last features or its removal, any later rejection, and a pending record if work is planned.

    A method that is given no status takes them all. Records come in the order of their ids, and then their jobs.
    """

    log: Pages
    holding: np.ndarray  # the places of those records in `log`
    statuses: np.ndarray  # and their statuses
    files: frozenset[str]  # the log files that went into it
    published: int  # how many of the first records of `log` are the snapshot's
    is_published: bool

    @property
    def next_job(self) -> int:
        return 1 + max(map(job_of, self.files), default=0)

    @cached_property
    def unpublished_rows(self) -> np.ndarray:
        """Those that gained or lost their video since the snapshot."""
        rows = self.log.numbers("row")
        has_changed = rows >= 0
        stored = self.places("stored")
        has_changed[stored[stored < self.published]] = False
        return rows[has_changed]

    def former_rows(self, ids: Collection[str]) -> np.ndarray:
        """Those that these videos have lost since the snapshot, or were given in vain."""
        is_former = self.log.numbers("row") >= 0
        is_former[self.holding] = False
        former = self.log.take(np.flatnonzero(is_former), ["id", "row"])
        return records.numbers(former["row"])[[video_id in ids for video_id in former["id"].to_pylist()]]

    def places(self, *statuses: Status) -> np.ndarray:
        return self.holding[has_status(self.statuses, *statuses or STATUSES)]

    def count(self, *statuses: Status) -> int:
        return len(self.places(*statuses))

    def numbers(self, name: str, *statuses: Status) -> np.ndarray:
        return self.log.numbers(name)[self.places(*statuses)]

    def where(self, *statuses: Status, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
        return self.log.take(self.places(*statuses), columns)

    def values(self, columns: Sequence[str], *statuses: Status) -> Iterator[tuple]:
        """These fields of each record, with few in memory at a time."""
        for table in self.log.batches(self.places(*statuses), columns):
            for batch in table.to_batches(4096):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def stream(self, *statuses: Status) -> Iterator[Record]:
        return self.at(self.places(*statuses))

    def at(self, places: np.ndarray) -> Iterator[Record]:
        return chain.from_iterable(map(records.from_table, self.log.batches(places)))

    def records(self, *statuses: Status) -> list[Record]:
        return list(self.stream(*statuses))

    def ids(self, *statuses: Status) -> Iterator[str]:
        return (video_id for (video_id,) in self.values(["id"], *statuses))

    def find(self, ids: Collection[str]) -> Iterator[Record]:
        if ids:
            is_wanted = np.fromiter((video_id in ids for video_id in self.ids()), bool, len(self.holding))
            yield from self.at(self.holding[is_wanted])

    def rejections(self) -> dict[str, str]:
        """The reasons, by id."""
        reasons = dict(self.values(["id", "reason"], "rejected"))
        # A video's features come just before its rejection.
        is_before = has_status(self.statuses[:-1], "stored") & has_status(self.statuses[1:], "rejected")
        has_features = set(self.log.take(self.holding[:-1][is_before], ["id"])["id"].to_pylist())
        return {video_id: f"{KEPT if video_id in has_features else ''}{reason}" for video_id, reason in reasons.items()}

    def is_current(self, folder: Folder) -> bool:
        return self.files.issuperset(log_files(folder))

    def refreshed(self, folder: Folder) -> "Index":
        return self if self.is_current(folder) else read_index(folder)


def read_index(folder: Folder, without: Collection[str] = ()) -> Index:
    pages, covered = read_snapshot(folder)
    published, fresh = sum(map(len, pages)), set(log_files(folder)) - covered - set(without)
    files, is_published = covered | fresh, not fresh
    packs = [f"{PACKS}/{name}" for name in folder.names(PACKS) if name.endswith(".parquet")] if fresh else []
    for name, data in zip(packs, folder.read_many(packs), strict=True):
        packed, commits = _read_summary(folder, name, data)
        if commits & fresh:
            pages, files, fresh = pages + packed, files | commits, fresh - commits
    log = Pages([*pages, *read_log_files(folder, sorted(fresh))])
    statuses = log.statuses()
    holding = np.arange(len(log)) if is_published else fold(log, statuses)
    return Index(log, holding, statuses[holding], files, published, is_published)


def read_log_files(folder: Folder, names: Sequence[str]) -> Iterator[Page]:
    """Small files are joined, since each page costs time whenever a column is read."""
    for some in in_batches(names, PACKED_COMMITS):
        small = []
        for name, data in zip(some, folder.read_many(f"{LOG}/{name}" for name in some), strict=True):
            for page in _read_log_file(folder, f"{LOG}/{name}", data):
                if isinstance(page.source, RecordFile):
                    yield page
                else:
                    small.append(page.source)
        if small:
            yield Page(pa.concat_tables(small).combine_chunks())


def read_records(folder: Folder, names: Sequence[str]) -> Iterator[Record]:
    """All that these log files have, whether they still hold or not."""
    return chain.from_iterable(records.from_table(page.read()) for page in read_log_files(folder, names))


def append(folder: Folder, name: str, facts: Iterable[Record], has_timelines: bool = False) -> bool:
    """Adds a log file, unless another writer took the name first."""
    return folder.create(f"{LOG}/{name}", records.to_parquet(facts, has_timelines))


def read_snapshot(folder: Folder) -> tuple[list[Page], frozenset[str]]:
    return _read_summary(folder, SNAPSHOT, folder.read_if_present(SNAPSHOT))


def write_snapshot(folder: Folder, index: Index, has_timelines: bool) -> None:
    folder.write(SNAPSHOT, _summary(index.log.batches(index.holding), index.files, has_timelines))
    folder.delete_all(PACKS)


def write_pack(folder: Folder, job: int, task: int, has_timelines: bool) -> None:
    """Of the job's commits that no pack has yet. A list beside each pack saves reading it to know them."""
    prefix = plan_name(job).replace(".parquet", "-")
    lists = [f"{PACKS}/{name}" for name in folder.names(PACKS) if name.startswith(prefix) and name.endswith(".txt")]
    packed = b" ".join(filter(None, folder.read_many(lists))).decode(errors="replace").split()
    commits = sorted({name for name in log_files(folder) if name.startswith(prefix)} - set(packed))
    if commits := commits[: 4 * PACKED_COMMITS]:
        tables = (page.read() for page in read_log_files(folder, commits))
        folder.write(f"{PACKS}/{prefix}{task}.parquet", _summary(tables, commits, has_timelines))
        folder.write(f"{PACKS}/{prefix}{task}.txt", "\n".join(commits).encode())


def _read_log_file(folder: Folder, key: str, data: bytes | None) -> list[Page]:
    with suppress(ValueError):
        return pages_of(RecordFile(data or b""), f"{folder}/{key}")
    try:  # the first read may have come back short
        return pages_of(RecordFile(folder.read_if_present(key) or b""), f"{folder}/{key}")
    except ValueError as error:
        raise damage_in(f"{folder}/{key}", error) from error


def _summary(tables: Iterable[pa.Table], files: Iterable[str], has_timelines: bool) -> bytes:
    covers = json.dumps(sorted(files)).encode()
    return records.join_tables(tables, has_timelines, {"covers": covers, "covers_crc32": b"%d" % zlib.crc32(covers)})


def _read_summary(folder: Folder, key: str, data: bytes | None) -> tuple[list[Page], frozenset[str]]:
    """The snapshot or a pack, and the log files that it covers. The log holds everything, so damage costs only time."""
    with suppress(ValueError, KeyError):
        file = RecordFile(data or b"")
        if int(file.metadata[b"covers_crc32"]) == zlib.crc32(file.metadata[b"covers"]):
            return pages_of(file, f"{folder}/{key}"), frozenset(json.loads(file.metadata[b"covers"]))
    return [], frozenset()
