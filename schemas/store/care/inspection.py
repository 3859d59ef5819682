"""One look at a store's files, beside what its records say they hold. Nothing here writes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.io import Folder, ahead, in_parallel
from framesift.schemas.store import arrays, timelines
from framesift.schemas.store.arrays import FROM_RECORDS
from framesift.schemas.store.header import METADATA, read_header
from framesift.schemas.store.index import (
    LOG,
    SNAPSHOT,
    log_files,
    read_index,
    read_log_files,
    read_records,
    read_snapshot,
)
from framesift.schemas.store.records import Record, numbers
from framesift.schemas.store.shards import decode_rows
from framesift.schemas.store.writing.extent import claimed_shards, read_extent, read_members
from framesift.schemas.store.writing.removals import removed_ids
from framesift.schemas.store.writing.valid import ids_and_flags, stale_valid_files
from framesift.schemas.store.writing.writer import StoreWriter


class File(NamedTuple):
    """Of an array. Only timelines have more than one in a shard."""

    name: str
    shard: int
    part: int = 0


@dataclass
class ShardFindings:
    shard: int
    videos: list[Record]  # stored, or marked as damaged
    unrecorded: dict[str, int]  # rows that were committed, but have lost their record
    lost: dict[str, str] = field(default_factory=dict)  # stored videos that don't read, with the problem
    bad_files: list[File] = field(default_factory=list)  # those with rows that are wrong or don't decode
    unerased: set[str] = field(default_factory=set)  # removed videos that it still names

    @property
    def is_sound(self) -> bool:
        return not (self.lost or self.bad_files or self.unrecorded or self.unerased)


class Inspection:
    """It opens a store that `open_store` would refuse for a damaged log file.

    A row's mark is what its record can vouch for: its checksum, its chunks' labels, or its value where that is a field.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.writer = folder, StoreWriter(folder, read_header(folder))
        self.log_files = sorted({*log_files(folder), *read_snapshot(folder)[1]})
        self.bad_log_files: list[str] = []
        try:
            self.logged_rows = self._rows_in(self.log_files)
        except DamagedStoreError:
            self.bad_log_files = [name for name in self.log_files if self._is_damaged(name)]
            self.log_files = sorted({*self.log_files} - {*self.bad_log_files})
            self.logged_rows = self._rows_in(self.log_files)
        self.index = read_index(folder, without=self.bad_log_files)
        self.removed, self.in_use = removed_ids(self.index), self.writer.shards_in_use(self.index)
        # Those with no video too: plain readers fail on damage wherever it is.
        self.shards = self.in_use | claimed_shards(self.writer) | set(range(read_extent(self.writer).shards))

    def check(self, shards: set[int]) -> Iterator[ShardFindings]:
        unrecorded = self._unrecorded(sorted(shards - self.in_use))
        blank = (ShardFindings(shard, videos, unrecorded.get(shard, {})) for shard, videos in self.by_shard(shards))
        return ahead(self._filled_in, blank, depth=4)

    def by_shard(self, shards: set[int]) -> Iterator[tuple[int, list[Record]]]:
        """Each with its videos, of which few are in memory at a time."""
        places = self.index.places("stored", "damaged")
        shard_of = self.index.log.numbers("row")[places] // self.writer.shard_size
        wanted = np.flatnonzero(np.isin(shard_of, list(shards)))
        videos = self.index.at(places[wanted[np.argsort(shard_of[wanted], kind="stable")]])
        counts = np.bincount(shard_of, minlength=max(shards, default=0) + 1)
        return ((shard, list(islice(videos, counts[shard]))) for shard in sorted(shards))

    def bad_bookkeeping(self) -> list[str]:
        """The files that are wrong, of those that follow from the records."""
        bad = [f"{LOG}/{name}" for name in self.bad_log_files]
        if not read_snapshot(self.folder)[1] and self.folder.read_if_present(SNAPSHOT) is not None:
            bad.append(SNAPSHOT)
        if not self.index.is_published:
            return bad  # a job is running or was interrupted, so the rest may rightly lag behind
        bad += stale_valid_files(self.writer, self.index, self.shards)
        members = read_members(self.writer)
        return bad + [f"{name}/{METADATA}" for name in members if self._metadata_of(name) != members[name]]

    def files(self, shard: int, videos: Sequence[Record]) -> Iterator[File]:
        """All that these videos need, and any others that the shard has."""
        longest = max((video.samples for video in videos), default=0)
        for name in (*self.writer.numeric_names, *(name for name in FROM_RECORDS if name in self.writer.layouts)):
            parts = self.writer.parts_present(name, shard).union(self.writer.layouts[name].parts(longest))
            yield from (File(name, shard, part) for part in sorted(parts))

    def is_timeline(self, name: str) -> bool:
        return self.writer.layouts[name].chunk_samples > 0

    def rows(self, file: File, data: bytes | None) -> Iterator[Any]:
        """Each as values, or a timeline's as its chunks; None where it is damaged."""
        split = timelines.split_chunks if self.is_timeline(file.name) else decode_rows
        return split(self.writer.layouts[file.name], data or b"")

    def place(self, video: Record) -> int:
        return (video.row or 0) % self.writer.shard_size

    def recorded_mark(self, file: File, video: Record) -> object:
        if file.name in FROM_RECORDS:
            return getattr(video, FROM_RECORDS[file.name])
        checksum = self.writer.checksum(file.name, video)
        if self.is_timeline(file.name):
            return timelines.labels(self.writer.layouts[file.name], file.part, video.samples, checksum)
        return checksum

    def sound_rows(self, file: File, videos: Sequence[Record], versions: Iterable[bytes | None]) -> dict[int, Any]:
        """By place in the shard: the videos' rows that any of these versions of the file has right."""
        wanted = {self.place(video): self.recorded_mark(file, video) for video in self._reaching(file, videos)}
        return {
            place: row
            for data in versions
            for place, row in enumerate(self.rows(file, data))
            if row is not None and place in wanted and wanted[place] == self._mark_of(file, row)
        }

    def sound_videos(self, file: File, videos: Sequence[Record], versions: Iterable[bytes | None]) -> list[Record]:
        """Those that any of these versions of the file has right, or that don't reach it."""
        wrong = {*map(self.place, self._reaching(file, videos))} - self.sound_rows(file, videos, versions).keys()
        return [video for video in videos if self.place(video) not in wrong]

    def _filled_in(self, found: ShardFindings) -> ShardFindings:
        if self.removed:
            found.unerased = self.removed.intersection(video for video, _ in ids_and_flags(self.writer, found.shard))
        for file in self.files(found.shard, found.videos):
            data = self.writer.read(*file)
            marks = [None if row is None else self._mark_of(file, row) for row in self.rows(file, data)]
            stored = [video for video in self._reaching(file, found.videos) if video.status == "stored"]
            wrong = [video.id for video in stored if marks[self.place(video)] != self.recorded_mark(file, video)]
            if file.name not in FROM_RECORDS:
                problem = "missing" if data is None else "cut or altered"
                found.lost |= dict.fromkeys(wrong, f"{self.writer.key(*file)} is {problem}")
            can_be_rebuilt = data is not None or file.name in FROM_RECORDS
            if can_be_rebuilt and (wrong or (data is not None and None in marks)):
                found.bad_files.append(file)
        return found

    def _reaching(self, file: File, videos: Sequence[Record]) -> list[Record]:
        """Those that are long enough to have something in the file."""
        return [video for video in videos if file.part in self.writer.layouts[file.name].parts(video.samples)]

    def _mark_of(self, file: File, row: Any) -> object:
        if file.name in FROM_RECORDS:
            return row
        return list(map(timelines.label_of, row)) if self.is_timeline(file.name) else arrays.checksum(row)

    def _rows_in(self, log_files: Sequence[str]) -> np.ndarray:
        # Every column is decoded, to find damage in any.
        rows = (numbers(page.read()["row"].drop_null()) for page in read_log_files(self.folder, log_files))
        return np.concatenate([np.empty(0, int), *rows])

    def _is_damaged(self, log_file: str) -> bool:
        with suppress(DamagedStoreError):
            self._rows_in([log_file])
            return False
        return True

    def _unrecorded(self, shards: list[int]) -> dict[int, dict[str, int]]:
        """By shard. A writer killed before its commit leaves rows too, but those are planned and not `valid`."""
        rows = np.array(shards, int)[:, None] * self.writer.shard_size + np.arange(self.writer.shard_size)
        is_logged = np.isin(rows, self.logged_rows)

        def unlogged(number: int) -> list[tuple[str, int, bool]]:
            shown = zip(ids_and_flags(self.writer, shards[number]), rows[number], is_logged[number], strict=True)
            return [(video, int(row), is_valid) for (video, is_valid), row, known in shown if video and not known]

        found = in_parallel(unlogged, range(len(shards)))
        if not (unsettled := {video for some in found for video, _, _ in some}):
            return {}
        unsettled.difference_update(self.index.ids("stored", "removed"))
        unplanned = unsettled.difference(record.id for record in read_records(self.folder, self.log_files))
        return {
            shard: {video: row for video, row, is_valid in some if video in (unsettled if is_valid else unplanned)}
            for shard, some in zip(shards, found, strict=True)
        }

    def _metadata_of(self, name: str) -> object:
        with suppress(ValueError):
            return json.loads(self.folder.read_if_present(f"{name}/{METADATA}") or b"")
        return None
