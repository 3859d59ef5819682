"""Writing a store, safely for any number of writers that may be killed, repeated or woken late.

A writer claims a shard, writes its files, and then commits by creating a log file. Claims and log
files are exclusive creates, so a shard has one writer for ever and a video has one commit in each job.
"""

import itertools
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from framesift.schemas import arrays, records
from framesift.schemas.features import VideoFeatures
from framesift.schemas.header import METADATA, Header
from framesift.schemas.index import LOG, Index, append, commit_name, log_files, read_index, write_snapshot
from framesift.schemas.records import Record
from framesift.schemas.storage import Folder
from framesift.schemas.threads import in_parallel

CLAIMS = "claims"


@dataclass(frozen=True)
class Outcome:
    """What became of one planned video. Only a stored one has features."""

    record: Record
    features: VideoFeatures | None = None


class StoreWriter:
    def __init__(self, folder: Folder, header: Header) -> None:
        self.folder, self.header = folder, header
        self.layouts = arrays.layouts(header)
        self.none_valid = self.layouts["valid"].encode(np.zeros(header.shard_size, bool))

    def free_shards(self) -> Iterator[int]:
        """Shards that nobody has claimed yet, those that an interrupted job planned included."""
        claimed = self.claimed()
        return (shard for shard in itertools.count() if shard not in claimed)

    def committed(self, job: int, task: int) -> tuple[set[str], int]:
        """The ids that earlier attempts at a task have settled, and the number of its next commit."""
        ids: set[str] = set()
        part = 0
        while data := self.folder.read_if_present(f"{LOG}/{commit_name(job, task, part)}"):
            facts = records.from_table(records.from_parquet(data))
            ids.update(record.id for record in facts if record.status != "pending")
            part += 1
        return ids, part

    def commit(self, job: int, task: int, outcomes: Sequence[Outcome]) -> list[Record]:
        """Commits those outcomes that no other attempt has committed, and returns their records."""
        while True:
            settled, part = self.committed(job, task)
            outcomes = [outcome for outcome in outcomes if outcome.record.id not in settled]
            if not outcomes:
                return []
            stored = [(outcome.record, outcome.features) for outcome in outcomes if outcome.features]
            facts = [outcome.record for outcome in outcomes if not outcome.features]
            if stored:
                shard = self._claim(task)
                self._write_shard(shard, [features for _, features in stored])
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
        self.grow()
        # A shard that no record points to can still have flags, if its commit was damaged and deleted.
        unused = self.claimed() - self._shards_of(index.where("stored")["row"].to_numpy())
        self.write_valid(index, self._shards_of(index.unpublished_rows) | unused)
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
        rows = index.where("stored")["row"].to_numpy()
        size = self.header.shard_size
        valid = np.zeros((max([*shards, rows.max(initial=0) // size]) + 1, size), bool)
        valid.flat[rows] = True
        # Nearly all shards have one of a few patterns.
        patterns = {valid[shard].tobytes(): valid[shard] for shard in shards}
        encoded = {key: self.layouts["valid"].encode(flags) for key, flags in patterns.items()}
        return {shard: encoded[valid[shard].tobytes()] for shard in shards}

    def _shards_of(self, rows: np.ndarray) -> set[int]:
        return set(np.unique(rows // self.header.shard_size).tolist())

    def _claim(self, planned: int) -> int:
        token = uuid.uuid4().hex.encode()
        if self.folder.create(f"{CLAIMS}/{planned}", token):
            return planned
        # An earlier commit of this task has it, or another attempt or job. Go past everything that is planned.
        start = max(self.length(), planned + 1)
        shard = next(n for n in itertools.count(start) if self.folder.create(f"{CLAIMS}/{n}", token))
        self.grow(shard + 1)
        return shard

    def _write_shard(self, shard: int, videos: Sequence[VideoFeatures]) -> None:
        rows = [video.arrays() | {"video_id": np.array(video.id, "T")} for video in videos]
        # Encoded in this thread: glibc would keep a shard's worth of freed memory for each thread that ever did it.
        files = {name: self.layouts[name].encode(np.stack([row[name] for row in rows])) for name in rows[0]}
        in_parallel(lambda name: self.folder.write(self.key(name, shard), files[name]), files)

    def key(self, name: str, shard: int) -> str:
        return f"{name}/{self.layouts[name].key(shard)}"

    def claimed(self) -> set[int]:
        return {int(name) for name in self.folder.names(CLAIMS) if name.isdigit()}

    def length(self) -> int:
        """In shards; -1 before the arrays exist."""
        consolidated = json.loads(self.folder.read(METADATA)).get("consolidated_metadata")
        return consolidated["metadata"]["valid"]["shape"][0] // self.header.shard_size if consolidated else -1
