"""Writing a store, safely for any number of writers that may be killed, repeated or woken late.

A writer claims a shard, writes its files, and then commits by creating a log file. All of these
are exclusive creates, so a shard has one writer for ever and a video has one commit in each job.
"""

import itertools
import json
import random
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from framesift.schemas.features import LazyFeatures, VideoFeatures
from framesift.schemas.io import Folder, in_parallel, retried
from framesift.schemas.store import arrays, records
from framesift.schemas.store.header import METADATA, Header
from framesift.schemas.store.index import (
    LOG,
    Index,
    append,
    commit_name,
    log_files,
    read_index,
    read_log_files,
    write_snapshot,
)
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import decode_rows

CLAIMS = "claims"


@dataclass(frozen=True)
class Outcome:
    """What became of one planned video. Only a stored one has features."""

    record: Record
    features: VideoFeatures | LazyFeatures | None = None


class StoreWriter:
    def __init__(self, folder: Folder, header: Header) -> None:
        self.folder, self.header = folder, header
        self.layouts = arrays.layouts(header)
        self.none_valid = self.layouts["valid"].encode(np.zeros(header.shard_size, bool))

    def free_shards(self, index: Index) -> Iterator[int]:
        """Shards that nobody has used or claimed yet, those that an interrupted job planned included."""
        taken = self._shards_in_use(index) | self.claimed()
        return (shard for shard in itertools.count() if shard not in taken)

    def committed(self, job: int, task: int) -> tuple[set[str], int]:
        """The ids that earlier attempts at a task have settled, and the number of its next commit."""
        names = (commit_name(job, task, part) for part in itertools.count())
        commits = list(itertools.takewhile(lambda name: self.folder.has(f"{LOG}/{name}"), names))
        facts = itertools.chain.from_iterable(map(records.from_table, read_log_files(self.folder, commits)))
        return {record.id for record in facts if record.status != "pending"}, len(commits)

    def commit(self, job: int, task: int, outcomes: Sequence[Outcome]) -> list[Record]:
        """Commits those outcomes that no other attempt has committed, and returns their records."""
        while True:
            settled, part = self.committed(job, task)
            outcomes = [outcome for outcome in outcomes if outcome.record.id not in settled]
            if not outcomes:
                return []
            stored = [(outcome.record, outcome.features.load()) for outcome in outcomes if outcome.features]
            facts = [outcome.record for outcome in outcomes if not outcome.features]
            if stored:
                shard = self._write_shard(task, part, [features for _, features in stored])
                facts += [
                    replace(record, row=row, checksums=arrays.checksums(features.arrays()))
                    for row, (record, features) in enumerate(stored, shard * self.header.shard_size)
                ]
            facts = [replace(record, job=job, shard=None, replaces=False) for record in facts]
            if append(self.folder, commit_name(job, task, part), facts):
                break
        if stored:
            # A replacement shows only once `publish` hides the old row, so that plain readers don't see both.
            valid = np.array([not record.replaces for record, _ in stored])
            self.folder.create(self.key("valid", shard), self.layouts["valid"].encode(valid))
        return facts

    def publish(self) -> Index:
        """Brings `valid` and `index.parquet`, which plain readers go by, up to date with the log."""
        index = read_index(self.folder)
        if index.is_published:
            return index
        in_use = self._shards_in_use(index)
        self.grow(max(in_use, default=-1) + 1)
        # A shard that no record points to can still have flags, if its commit was lost.
        self.write_valid(index, self._shards_of(index.unpublished_rows) | (self.claimed() - in_use))
        self.folder.sweep()
        write_snapshot(self.folder, index)
        return index

    def grow(self, shards: int = 0) -> None:
        """Makes the arrays long enough for that many shards, and for all that are claimed."""
        written = -1
        while True:
            # Checked again after writing, in case we overwrote a longer length from another job.
            needed = max(shards, max(self.claimed(), default=-1) + 1)
            length = self.length()
            if needed <= max(length, written):
                return
            self.write_metadata(written := needed)

    def write_metadata(self, shards: int) -> None:
        # Only metadata is written: Zarr's own `resize` deletes shards when its handle is stale.
        metadata = {name: layout.metadata(shards) for name, layout in self.layouts.items()}
        in_parallel(lambda name: self.folder.write(f"{name}/{METADATA}", metadata[name]), metadata)
        # With a consolidated copy, readers see all arrays grow at once, and don't list the log and warn about it.
        members = {name: json.loads(data) for name, data in metadata.items()}
        consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
        group = self.header.group_metadata() | {"consolidated_metadata": consolidated}
        self.folder.write(METADATA, json.dumps(group, indent=2).encode())

    def write_valid(self, index: Index, shards: set[int]) -> None:
        def update(item: tuple[int, bytes]) -> bool:
            is_stale = not self.holds_valid(*item)
            if is_stale:
                self.folder.write(self.key("valid", item[0]), item[1])
            return is_stale

        # If another job committed meanwhile, we may have overwritten its newer flags, so we look again.
        while any(in_parallel(update, self.valid_files(index, shards).items())):
            if index.files.issuperset(log_files(self.folder)):
                break
            index = read_index(self.folder)

    def holds_valid(self, shard: int, data: bytes) -> bool:
        return (self.folder.read_if_present(self.key("valid", shard)) or self.none_valid) == data

    def valid_files(self, index: Index, shards: set[int]) -> dict[int, bytes]:
        """What these shards' files of the `valid` array should hold."""
        shards = shards - self._unrecorded(index, shards)
        rows = index.where("stored")["row"].to_numpy()
        size = self.header.shard_size
        valid = np.zeros((max([*shards, rows.max(initial=0) // size]) + 1, size), bool)
        valid.flat[rows] = True
        # Nearly all shards have one of a few patterns.
        patterns = {valid[shard].tobytes(): valid[shard] for shard in shards}
        encoded = {key: self.layouts["valid"].encode(flags) for key, flags in patterns.items()}
        return {shard: encoded[valid[shard].tobytes()] for shard in shards}

    def ids_and_flags(self, shard: int) -> list[tuple[str, bool]]:
        """What plain readers see in each row of a shard; nothing where they would fail."""
        files = {name: self.folder.read_if_present(self.key(name, shard)) or b"" for name in ("video_id", "valid")}
        ids, flags = (decode_rows(self.layouts[name], data) for name, data in files.items())
        return [(str(video_id or ""), bool(flag)) for video_id, flag in zip(ids, flags, strict=True)]

    def _unrecorded(self, index: Index, shards: set[int]) -> set[int]:
        """Those that show a video that the log lacks. Its commit is new or lost, and `verify` goes by its flag."""
        unused = sorted(shards - self._shards_in_use(index) - self._shards_of(index.unpublished_rows))
        shown = in_parallel(lambda shard: {i for i, is_valid in self.ids_and_flags(shard) if is_valid}, unused)
        known = set(index.where("stored", "damaged")["id"].to_pylist()) if any(shown) else set()
        return {shard for shard, ids in zip(unused, shown, strict=True) if not ids <= known}

    def _shards_in_use(self, index: Index) -> set[int]:
        return self._shards_of(index.where("stored", "damaged")["row"].to_numpy())

    def _shards_of(self, rows: np.ndarray) -> set[int]:
        return set(np.unique(rows // self.header.shard_size).tolist())

    def _write_shard(self, task: int, part: int, videos: Sequence[VideoFeatures]) -> int:
        rows = [video.arrays() | {"video_id": np.array(video.id, "T")} for video in videos]
        # Encoded in this thread: glibc would keep a shard's worth of freed memory for each thread that ever did it.
        files = {name: self.layouts[name].encode(np.stack([row[name] for row in rows])) for name in rows[0]}

        def write(shard: int) -> bool:
            claim = f"{CLAIMS}/{shard}"
            if self.folder.has(claim) or not self.folder.create(claim, uuid.uuid4().hex.encode()):
                return False
            # Files with no claim are still somebody's: a copy of the store may have left the claims out.
            return all(in_parallel(lambda name: self.folder.create(self.key(name, shard), files[name]), files))

        return next(filter(write, self._shards_to_try(task, part)))

    def _shards_to_try(self, task: int, part: int) -> Iterator[int]:
        """The planned one, and then ever further past the arrays' end, which `publish` moves.

        They are scattered, since a bucket takes one write a second to an object and a fleet would queue for the next.
        """
        yield task
        end, scatter = max(self.length(), task + 1), random.Random(f"{task} {part}")
        for tries in itertools.count():
            yield end + scatter.randrange(8 << tries // 2)

    def key(self, name: str, shard: int) -> str:
        return f"{name}/{self.layouts[name].key(shard)}"

    def claimed(self) -> set[int]:
        return {int(name) for name in self.folder.names(CLAIMS) if name.isdigit()}

    @retried  # for a read that comes back short
    def members(self) -> dict[str, Any]:
        """The group's copy of each array's metadata; none before the arrays exist."""
        return (json.loads(self.folder.read(METADATA)).get("consolidated_metadata") or {}).get("metadata", {})

    def length(self) -> int:
        """In shards; -1 before the arrays exist."""
        members = self.members()
        return members["valid"]["shape"][0] // self.header.shard_size if members else -1
