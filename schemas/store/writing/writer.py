"""Writing a store, safely for any number of writers that may be killed, repeated or woken late.

A writer claims a shard, writes its files, and then commits by creating a log file. All of these
are exclusive creates, so a shard has one writer for ever and a video has one commit in each job.
"""

import itertools
import json
import random
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.features import LazyFeatures, Samples, VideoFeatures
from framesift.schemas.io import Folder, ahead, in_parallel, retried
from framesift.schemas.store import arrays, timelines
from framesift.schemas.store.arrays import FROM_RECORDS
from framesift.schemas.store.header import METADATA, Header
from framesift.schemas.store.index import (
    LOG,
    PACKED_COMMITS,
    Index,
    append,
    commit_name,
    log_files,
    plan_name,
    read_index,
    read_records,
    write_pack,
    write_snapshot,
)
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import decode_rows, encode_rows
from framesift.schemas.store.writing.erasing import Eraser, removed_ids

CLAIMS = "claims"
SAMPLES_CLAIM = "samples-"  # then a number: the arrays must be that long for some timeline
REMOVALS = "removals"  # has an empty file for each job that records any, so that writers needn't read the index
LATEST_REMOVAL = f"{REMOVALS}/latest"  # a token that changes with each, so that they needn't list that folder either

FileMaker = Callable[[str, int, Sequence[Record]], bytes]  # from an array's name, a part, and the videos of a shard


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


class StoreWriter:
    def __init__(self, folder: Folder, header: Header) -> None:
        self.folder, self.header = folder, header
        self.layouts = arrays.layouts(header)
        self.has_timelines = header.recipe.sampler.is_timeline
        self.none_valid = encode_rows(self.layouts["valid"], [])
        self.eraser = Eraser(folder, header)
        self._removal_jobs: dict[bytes | None, list[int]] = {None: []}  # as listed at each token
        self._removed_by: dict[int, set[str]] = {}

    def free_shards(self, index: Index) -> Iterator[int]:
        """Shards that nobody has used or claimed yet, those that an interrupted job planned included."""
        taken = self.shards_in_use(index) | self.claimed()
        return (shard for shard in itertools.count() if shard not in taken)

    def record(self, job: int, facts: Iterable[Record], has_removals: bool = False) -> bool:
        """Writes a job's plan. False when another job has taken the number."""
        self.folder.check_creates_are_exclusive()
        if has_removals:
            self.folder.write(f"{REMOVALS}/{job}", b"")
            self.folder.write(LATEST_REMOVAL, uuid.uuid4().hex.encode())
            self.raise_format()
        return append(self.folder, plan_name(job), facts, self.has_timelines)

    def raise_format(self) -> None:
        """To the one that a store with removals needs."""
        needed = self.header.group_metadata(has_removals=True)["attributes"]["framesift_format"]
        if self._group()["attributes"]["framesift_format"] < needed:
            self.write_metadata(self.extent().union(Extent(0, 0)))
            self.grow()

    def committed(self, job: int, task: int) -> tuple[set[str], int]:
        """The ids that earlier attempts at a task have settled or that were removed, and its next commit's number."""
        names = (commit_name(job, task, part) for part in itertools.count())
        commits = list(itertools.takewhile(lambda name: self.folder.has(f"{LOG}/{name}"), names))
        settled = {record.id for record in read_records(self.folder, commits) if record.status != "pending"}
        return settled | self._removed_since(job), len(commits)

    def commit(self, job: int, task: int, outcomes: Sequence[Outcome]) -> list[Record]:
        """Commits those outcomes that no other attempt has committed, and returns their records."""
        rows = {outcome.record.id: outcome.features.arrays() for outcome in outcomes if outcome.features}
        facts = [
            self._measured(each.record, rows[each.record.id]) if each.features else each.record for each in outcomes
        ]
        return self.commit_files(job, task, facts, partial(self._encode, rows))

    def commit_files(self, job: int, task: int, videos: Sequence[Record], make_file: FileMaker) -> list[Record]:
        """As `commit`, for records that have their checksums."""
        written: set[int] = set()
        tried = {video.id for video in videos}
        while True:
            settled, part = self.committed(job, task)
            stored = [video for video in videos if video.id not in settled and video.status == "stored"]
            facts = [video for video in videos if video.id not in settled and video.status != "stored"]
            if stored:
                written.add(shard := self._write_shard(task, part, stored, make_file))
                facts += [replace(video, row=row) for row, video in enumerate(stored, shard * self.header.shard_size)]
            facts = [replace(record, job=job, shard=None, replaces=False) for record in facts]
            if not facts or append(self.folder, commit_name(job, task, part), facts, self.has_timelines):
                break
        if stored:
            # A replacement shows only once `publish` hides the old row, so that plain readers don't see both.
            # Nor does a timeline show before the arrays are long enough for all of it.
            room = self._make_room(max(video.samples for video in stored))
            valid = [not video.replaces and video.samples <= room for video in stored]
            self.folder.create(self.key("valid", shard), encode_rows(self.layouts["valid"], valid))
        if written and tried & self._removed_since(job):  # that removal may have missed these shards
            self.erase(written, read_index(self.folder))
        if facts and not part and (task + 1) % PACKED_COMMITS == 0:
            with suppress(DamagedStoreError):  # readers will report it
                write_pack(self.folder, job, task, self.has_timelines)
        return facts

    def publish(self) -> Index:
        """Brings `valid` and `index.parquet`, which plain readers go by, up to date with the log."""
        index = read_index(self.folder)
        if index.is_published:
            return index
        in_use = self.shards_in_use(index)
        self.grow(max(in_use, default=-1) + 1, int(index.numbers("samples").max(initial=0)))
        # A shard that no record points to can still have flags, if its commit was lost.
        unused = self.claimed() - in_use
        self.write_valid(index, self._shards_of(index.unpublished_rows) | unused)
        self.folder.sweep()
        if removed := removed_ids(index):  # a writer may have been killed between writing one of them and looking
            unfinished = filter(self._is_unfinished, unused)
            with suppress(DamagedStoreError):  # `verify` and `remove` report it
                self.erase(self._shards_of(index.former_rows(removed)).union(unfinished), index)
        write_snapshot(self.folder, index, self.has_timelines)
        return index

    def erase(self, shards: set[int], index: Index) -> None:
        """Takes every removed video out of these shards. Plain readers lose sight of it first."""
        if shards:
            self.write_valid(index, shards)
            self.eraser.erase(shards, index)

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
        group = self.header.group_metadata(self.folder.has(LATEST_REMOVAL)) | {"consolidated_metadata": consolidated}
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
        rows = index.numbers("row", "stored")
        size = self.header.shard_size
        valid = np.zeros((max([*shards, rows.max(initial=0) // size]) + 1, size), bool)
        valid.flat[rows] = True
        # Nearly all shards have one of a few patterns.
        patterns = {valid[shard].tobytes(): valid[shard] for shard in shards}
        encoded = {key: encode_rows(self.layouts["valid"], flags) for key, flags in patterns.items()}
        return {shard: encoded[valid[shard].tobytes()] for shard in shards}

    def ids_and_flags(self, shard: int) -> list[tuple[str, bool]]:
        """What plain readers see in each row of a shard; nothing where they would fail."""
        files = {name: self.folder.read_if_present(self.key(name, shard)) or b"" for name in ("video_id", "valid")}
        ids, flags = (decode_rows(self.layouts[name], data) for name, data in files.items())
        return [(str(video_id or ""), bool(flag)) for video_id, flag in zip(ids, flags, strict=True)]

    def _unrecorded(self, index: Index, shards: set[int]) -> set[int]:
        """Those that show a video that the log lacks. Its commit is new or lost, and `verify` goes by its flag."""
        unused = sorted(shards - self.shards_in_use(index) - self._shards_of(index.unpublished_rows))
        shown = in_parallel(lambda shard: {i for i, is_valid in self.ids_and_flags(shard) if is_valid}, unused)
        unknown = set[str]().union(*shown)
        unknown.difference_update(index.ids("stored", "damaged", "removed") if unknown else ())
        return {shard for shard, ids in zip(unused, shown, strict=True) if ids & unknown}

    def shards_in_use(self, index: Index) -> set[int]:
        return self._shards_of(index.numbers("row", "stored", "damaged"))

    def _shards_of(self, rows: np.ndarray) -> set[int]:
        return set(np.unique(rows // self.header.shard_size).tolist())

    def _is_unfinished(self, shard: int) -> bool:
        return not self.folder.has(self.key("valid", shard)) and self.folder.has(self.key("video_id", shard))

    def _removed_since(self, job: int) -> set[str]:
        token = self.folder.read(LATEST_REMOVAL, 0, 32) if self.folder.has(LATEST_REMOVAL) else None
        if token not in self._removal_jobs:
            self._removal_jobs[token] = list(map(int, filter(str.isdigit, self.folder.names(REMOVALS))))
        later = [number for number in self._removal_jobs[token] if number > job]
        for number in later:
            if number not in self._removed_by and self.folder.has(f"{LOG}/{plan_name(number)}"):
                facts = read_records(self.folder, [plan_name(number)])
                self._removed_by[number] = {fact.id for fact in facts if fact.status == "removed"}
        return set[str]().union(*(self._removed_by.get(number, ()) for number in later))

    def _measured(self, record: Record, rows: Mapping[str, Samples]) -> Record:
        (samples,) = {row.shape[0] for row in rows.values()} if self.has_timelines else {0}
        return replace(record, checksums=arrays.checksums(rows), samples=samples)

    def _encode(
        self, rows: Mapping[str, Mapping[str, Samples]], name: str, part: int, videos: Sequence[Record]
    ) -> bytes:
        if not self.has_timelines:
            return encode_rows(self.layouts[name], [rows[video.id][name][:] for video in videos])
        position = arrays.numeric_names(self.header).index(name)
        samples = ((rows[video.id][name], (video.checksums or [])[position]) for video in videos)
        return timelines.encode_file(self.layouts[name], part, samples)

    def _write_shard(self, task: int, part: int, videos: Sequence[Record], make_file: FileMaker) -> int:
        def write(shard: int) -> bool:
            claim = f"{CLAIMS}/{shard}"
            if self.folder.has(claim) or not self.folder.create(claim, uuid.uuid4().hex.encode()):
                return False
            # Files with no claim are still somebody's: a copy of the store may have left the claims out.
            # The ids come before any features, so that a removal can tell whose those are.
            files = self._files(shard, videos, make_file)
            return self.folder.create(*next(files)) and all(ahead(lambda file: self.folder.create(*file), files, 4))

        return next(filter(write, self._shards_to_try(task, part)))

    def _files(self, shard: int, videos: Sequence[Record], make_file: FileMaker) -> Iterator[tuple[str, bytes]]:
        """Each is made when it is asked for, since all together may not fit in memory.

        All are made in one thread: glibc would keep a shard's worth of freed memory for each thread that ever did it.
        """
        for name, field in FROM_RECORDS.items():
            if name in self.layouts:
                yield self.key(name, shard), encode_rows(self.layouts[name], [getattr(each, field) for each in videos])
        for name in arrays.numeric_names(self.header):
            for part in self.layouts[name].parts(max(video.samples for video in videos)):
                yield self.key(name, shard, part), make_file(name, part, videos)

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
    def _group(self) -> dict[str, Any]:
        return json.loads(self.folder.read(METADATA))

    def members(self) -> dict[str, Any]:
        """The group's copy of each array's metadata; none before the arrays exist."""
        return (self._group().get("consolidated_metadata") or {}).get("metadata", {})

    def extent(self) -> Extent:
        """-1 shards before the arrays exist."""
        if not (members := self.members()):
            return Extent(-1, 0)
        rows, samples = members["timestamp"]["shape"]
        return Extent(rows // self.header.shard_size, samples if self.has_timelines else 0)
