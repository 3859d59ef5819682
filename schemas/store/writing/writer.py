"""Writing a store, safely for any number of writers that may be killed, repeated or woken late.

A writer claims a shard, writes its files, and then commits by creating a log file. All of these
are exclusive creates, so a shard has one writer for ever and a video has one commit in each job.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.features import LazyFeatures, Samples, VideoFeatures
from framesift.schemas.io import Folder, ahead
from framesift.schemas.store import arrays, timelines
from framesift.schemas.store.arrays import FROM_RECORDS
from framesift.schemas.store.header import Header
from framesift.schemas.store.index import (
    LOG,
    PACKED_COMMITS,
    Index,
    append,
    commit_name,
    plan_name,
    read_index,
    read_records,
    write_pack,
    write_snapshot,
)
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import encode_rows
from framesift.schemas.store.writing.erasing import erase
from framesift.schemas.store.writing.extent import claim, claimed_shards, grow, make_room, raise_format, read_extent
from framesift.schemas.store.writing.files import StoreFiles
from framesift.schemas.store.writing.removals import Removals, removed_ids
from framesift.schemas.store.writing.valid import write_valid

FileMaker = Callable[[str, int, Sequence[Record]], bytes]  # from an array's name, a part, and the videos of a shard


@dataclass(frozen=True)
class Outcome:
    """What became of one planned video. Only a stored one has features."""

    record: Record
    features: VideoFeatures | LazyFeatures | None = None


class StoreWriter(StoreFiles):
    def __init__(self, folder: Folder, header: Header) -> None:
        super().__init__(folder, header)
        self.removals = Removals(self)

    def free_shards(self, index: Index) -> Iterator[int]:
        """Shards that nobody has used or claimed yet, those that an interrupted job planned included."""
        taken = self.shards_in_use(index) | claimed_shards(self)
        return (shard for shard in itertools.count() if shard not in taken)

    def record(self, job: int, facts: Iterable[Record], has_removals: bool = False) -> bool:
        """Writes a job's plan. False when another job has taken the number."""
        self.folder.check_creates_are_exclusive()
        if has_removals:
            self.removals.announce(job)
            raise_format(self)
        return append(self.folder, plan_name(job), facts, self.has_timelines)

    def committed(self, job: int, task: int) -> tuple[set[str], int]:
        """The ids that earlier attempts at a task have settled or that were removed, and its next commit's number."""
        names = (commit_name(job, task, part) for part in itertools.count())
        commits = list(itertools.takewhile(lambda name: self.folder.has(f"{LOG}/{name}"), names))
        settled = {record.id for record in read_records(self.folder, commits) if record.status != "pending"}
        return settled | self.removals.since(job), len(commits)

    def commit(self, job: int, task: int, outcomes: Sequence[Outcome]) -> list[Record]:
        """Commits those outcomes that no other attempt has committed, and returns their records."""
        rows = {outcome.record.id: outcome.features.arrays() for outcome in outcomes if outcome.features}
        facts = [self._with_checksums(outcome) for outcome in outcomes]
        return self.commit_files(job, task, facts, partial(self._encode, rows))

    def commit_files(self, job: int, task: int, videos: Sequence[Record], make_file: FileMaker) -> list[Record]:
        """As `commit`, for records that have their checksums."""
        written: set[int] = set()
        while True:
            settled, part = self.committed(job, task)
            stored = [video for video in videos if video.id not in settled and video.status == "stored"]
            facts = [video for video in videos if video.id not in settled and video.status != "stored"]
            if stored:
                written.add(shard := self._write_shard(task, part, stored, make_file))
                facts += [replace(video, row=row) for row, video in enumerate(stored, shard * self.shard_size)]
            facts = [replace(record, job=job, shard=None, replaces=False) for record in facts]
            if not facts or append(self.folder, commit_name(job, task, part), facts, self.has_timelines):
                break
        if stored:
            self._show(shard, stored)
        if written and not self.removals.since(job).isdisjoint(video.id for video in videos):
            erase(self, written, read_index(self.folder))  # that removal may have missed these shards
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
        grow(self, max(in_use, default=-1) + 1, int(index.numbers("samples").max(initial=0)))
        # A shard that no record points to can still have flags, if its commit was lost.
        unused = claimed_shards(self) - in_use
        write_valid(self, index, self.shards_of(index.unpublished_rows) | unused)
        self.folder.sweep()
        if removed := removed_ids(index):  # a writer may have been killed between writing one of them and looking
            unfinished = filter(self._is_unfinished, unused)
            with suppress(DamagedStoreError):  # `verify` and `remove` report it
                erase(self, self.shards_of(index.former_rows(removed)).union(unfinished), index)
        write_snapshot(self.folder, index, self.has_timelines)
        return index

    def _with_checksums(self, outcome: Outcome) -> Record:
        if not outcome.features:
            return outcome.record
        rows = outcome.features.arrays()
        (samples,) = {row.shape[0] for row in rows.values()} if self.has_timelines else {0}
        return replace(outcome.record, checksums=arrays.checksums(rows), samples=samples)

    def _encode(
        self, rows: Mapping[str, Mapping[str, Samples]], name: str, part: int, videos: Sequence[Record]
    ) -> bytes:
        if not self.has_timelines:
            return encode_rows(self.layouts[name], [rows[video.id][name][:] for video in videos])
        samples = ((rows[video.id][name], self.checksum(name, video)) for video in videos)
        return timelines.encode_file(self.layouts[name], part, samples)

    def _write_shard(self, task: int, part: int, videos: Sequence[Record], make_file: FileMaker) -> int:
        def write(shard: int) -> bool:
            # Files with no claim are still somebody's: a copy of the store may have left the claims out.
            # The ids come before any features, so that a removal can tell whose those are.
            files = self._files(shard, videos, make_file)
            return self.folder.create(*next(files)) and all(ahead(lambda file: self.folder.create(*file), files, 4))

        return next(shard for shard in self._shards_to_try(task, part) if claim(self, shard) and write(shard))

    def _shards_to_try(self, task: int, part: int) -> Iterator[int]:
        """The planned one, and then ever further past the arrays' end, which `publish` moves.

        They are scattered, since a bucket takes one write a second to an object and a fleet would queue for the next.
        """
        yield task
        end, scatter = max(read_extent(self).shards, task + 1), random.Random(f"{task} {part}")
        for tries in itertools.count():
            yield end + scatter.randrange(8 << tries // 2)

    def _files(self, shard: int, videos: Sequence[Record], make_file: FileMaker) -> Iterator[tuple[str, bytes]]:
        """Each is made when it is asked for, since all together may not fit in memory.

        All are made in one thread: glibc would keep a shard's worth of freed memory for each thread that ever did it.
        """
        for name, field in FROM_RECORDS.items():
            if name in self.layouts:
                yield self.key(name, shard), encode_rows(self.layouts[name], [getattr(each, field) for each in videos])
        for name in self.numeric_names:
            for part in self.layouts[name].parts(max(video.samples for video in videos)):
                yield self.key(name, shard, part), make_file(name, part, videos)

    def _show(self, shard: int, videos: Sequence[Record]) -> None:
        """To plain readers. A replacement waits for `publish` to hide its old row, and a timeline for enough room."""
        room = make_room(self, max(video.samples for video in videos)) if self.has_timelines else 0
        valid = [not video.replaces and video.samples <= room for video in videos]
        self.folder.create(self.key("valid", shard), encode_rows(self.layouts["valid"], valid))

    def _is_unfinished(self, shard: int) -> bool:
        return not self.folder.has(self.key("valid", shard)) and self.folder.has(self.key("video_id", shard))
