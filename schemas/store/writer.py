"""Writing a store, safely for any number of writers that may be killed, repeated or woken late.

A writer claims a shard, writes its files, and then commits by creating a log file. All of these
are exclusive creates, so a shard has one writer for ever and a video has one commit in each job.
"""

import itertools
import json
import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from framesift.schemas.features import LazyFeatures, Samples, VideoFeatures
from framesift.schemas.io import Folder, ahead, in_parallel, retried
from framesift.schemas.store import arrays, records, timelines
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
SAMPLES_CLAIM = "samples-"  # then a number: the arrays must be that long for some timeline
FROM_RECORDS = {"video_id": "id", "sample_count": "samples"}  # the arrays that repeat a field, and the field


@dataclass(frozen=True)
class Outcome:
    """What became of one planned video. Only a stored one has features."""

    record: Record
    features: VideoFeatures | LazyFeatures | None = None


class Extent(NamedTuple):
    """How large the arrays are."""

    shards: int
    samples: int  # 0 unless they hold timelines

    def union(self, other: "Extent") -> "Extent":
        return Extent(*map(max, self, other))


class _Video(NamedTuple):
    record: Record
    arrays: Mapping[str, Samples]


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
            stored = [self._measured(outcome.record, outcome.features) for outcome in outcomes if outcome.features]
            facts = [outcome.record for outcome in outcomes if not outcome.features]
            if stored:
                shard = self._write_shard(task, part, stored)
                rows = itertools.count(shard * self.header.shard_size)
                facts += [replace(record, row=next(rows)) for record, _ in stored]
            facts = [replace(record, job=job, shard=None, replaces=False) for record in facts]
            if append(self.folder, commit_name(job, task, part), facts):
                break
        if stored:
            # A replacement shows only once `publish` hides the old row, so that plain readers don't see both.
            # Nor does a timeline show before the arrays are long enough for all of it.
            room = self._make_room(max(record.samples for record, _ in stored))
            valid = np.array([not record.replaces and record.samples <= room for record, _ in stored])
            self.folder.create(self.key("valid", shard), self.layouts["valid"].encode(valid))
        return facts

    def publish(self) -> Index:
        """Brings `valid` and `index.parquet`, which plain readers go by, up to date with the log."""
        index = read_index(self.folder)
        if index.is_published:
            return index
        in_use = self._shards_in_use(index)
        self.grow(max(in_use, default=-1) + 1, int(index.table["samples"].to_numpy().max(initial=0)))
        # A shard that no record points to can still have flags, if its commit was lost.
        self.write_valid(index, self._shards_of(index.unpublished_rows) | (self.claimed() - in_use))
        self.folder.sweep()
        write_snapshot(self.folder, index)
        return index

    def grow(self, shards: int = 0, samples: int = 0) -> None:
        """Makes the arrays large enough for that many shards and samples, and for all that is claimed."""
        written = Extent(-1, -1)
        while True:
            # Checked again after writing, in case we overwrote a larger extent from another job.
            claimed, most_samples = self._claims()
            needed = Extent(max(shards, max(claimed, default=-1) + 1), max(samples, most_samples))
            extent = written.union(self.extent())
            if extent.union(needed) == extent:
                return
            self.write_metadata(written := extent.union(needed))

    def write_metadata(self, extent: Extent) -> None:
        # Only metadata is written: Zarr's own `resize` deletes shards when its handle is stale.
        metadata = {name: layout.metadata(*extent) for name, layout in self.layouts.items()}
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

    def _measured(self, record: Record, features: VideoFeatures | LazyFeatures) -> _Video:
        rows = features.arrays()
        (samples,) = {row.shape[0] for row in rows.values()} if self.header.recipe.sampler.is_timeline else {0}
        return _Video(replace(record, checksums=arrays.checksums(rows), samples=samples), rows)

    def _write_shard(self, task: int, part: int, videos: Sequence[_Video]) -> int:
        rows = {name: [getattr(video.record, field) for video in videos] for name, field in FROM_RECORDS.items()}
        if not self.header.recipe.sampler.is_timeline:
            rows |= {name: [video.arrays[name][:] for video in videos] for name in videos[0].arrays}
        # Encoded in this thread: glibc would keep a shard's worth of freed memory for each thread that ever did it.
        files = {name: layout.encode(rows[name]) for name, layout in self.layouts.items() if name in rows}

        def write(shard: int) -> bool:
            claim = f"{CLAIMS}/{shard}"
            if self.folder.has(claim) or not self.folder.create(claim, uuid.uuid4().hex.encode()):
                return False
            # Files with no claim are still somebody's: a copy of the store may have left the claims out.
            if not all(in_parallel(lambda name: self.folder.create(self.key(name, shard), files[name]), files)):
                return False
            return all(ahead(lambda file: self.folder.create(*file), self._timeline_files(shard, videos), depth=4))

        return next(filter(write, self._shards_to_try(task, part)))

    def _timeline_files(self, shard: int, videos: Sequence[_Video]) -> Iterator[tuple[str, bytes]]:
        """Each is made when it is asked for, since all together may not fit in memory."""
        longest = max(video.record.samples for video in videos)
        for position, name in enumerate(arrays.numeric_names(self.header) if longest else ()):
            layout = self.layouts[name]
            for part in layout.parts(longest):
                chunks = {
                    place: timelines.encode_chunks(layout, part, rows[name], (record.checksums or [])[position])
                    for place, (record, rows) in enumerate(videos)
                }
                yield self.key(name, shard, part), timelines.join_chunks(layout, chunks)

    def _make_room(self, samples: int) -> int:
        """Returns how many the arrays take. They double, and one writer does it, so that a fleet doesn't queue."""
        if not samples:
            return 0
        claim = f"{CLAIMS}/{SAMPLES_CLAIM}{1 << (samples - 1).bit_length()}"
        if samples > self.extent().samples and self.folder.create(claim, uuid.uuid4().hex.encode()):
            self.grow()
        return self.extent().samples

    def _shards_to_try(self, task: int, part: int) -> Iterator[int]:
        """The planned one, and then ever further past the arrays' end, which `publish` moves.

        They are scattered, since a bucket takes one write a second to an object and a fleet would queue for the next.
        """
        yield task
        end, scatter = max(self.extent().shards, task + 1), random.Random(f"{task} {part}")
        for tries in itertools.count():
            yield end + scatter.randrange(8 << tries // 2)

    def key(self, name: str, shard: int, part: int = 0) -> str:
        return f"{name}/{self.layouts[name].key(shard, part)}"

    def claimed(self) -> set[int]:
        return self._claims()[0]

    def _claims(self) -> tuple[set[int], int]:
        """The shards, and the most samples."""
        names = self.folder.names(CLAIMS)
        samples = (name.removeprefix(SAMPLES_CLAIM) for name in names if name.startswith(SAMPLES_CLAIM))
        return set(map(int, filter(str.isdigit, names))), max(map(int, filter(str.isdigit, samples)), default=0)

    @retried  # for a read that comes back short
    def members(self) -> dict[str, Any]:
        """The group's copy of each array's metadata; none before the arrays exist."""
        return (json.loads(self.folder.read(METADATA)).get("consolidated_metadata") or {}).get("metadata", {})

    def extent(self) -> Extent:
        """-1 shards before the arrays exist."""
        if not (members := self.members()):
            return Extent(-1, 0)
        rows, samples = members["timestamp"]["shape"]
        return Extent(rows // self.header.shard_size, samples if self.header.recipe.sampler.is_timeline else 0)
