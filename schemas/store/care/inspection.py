"""One look at a store's files, beside what its records say they hold. Nothing here writes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.io import Folder
from framesift.schemas.store import arrays, timelines
from framesift.schemas.store.arrays import FROM_RECORDS
from framesift.schemas.store.header import METADATA, read_header
from framesift.schemas.store.index import LOG, SNAPSHOT, log_files, read_index, read_log_files, read_snapshot
from framesift.schemas.store.records import Record
from framesift.schemas.store.shards import decode_rows
from framesift.schemas.store.writing.erasing import removed_ids
from framesift.schemas.store.writing.writer import StoreWriter


class File(NamedTuple):
    """Of an array. Only timelines have more than one in a shard."""

    name: str
    shard: int
    part: int = 0


@dataclass
class ShardFindings:
    shard: int
    lost: dict[str, str] = field(default_factory=dict)  # stored videos that don't read, with the problem
    bad_files: list[File] = field(default_factory=list)  # those with rows that are wrong or don't decode
    unrecorded: dict[str, int] = field(default_factory=dict)  # rows that were committed, but have lost their record
    unerased: set[str] = field(default_factory=set)  # removed videos that it still names

    def __bool__(self) -> bool:
        return bool(self.lost or self.bad_files or self.unrecorded or self.unerased)


class Inspection:
    """It opens a store that `open_store` would refuse for a damaged log file."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.writer = folder, StoreWriter(folder, read_header(folder))
        self.numeric_names = arrays.numeric_names(self.writer.header)
        self.bad_log_files: list[str] = []
        self.logged_rows: set[int] = set()
        self.logged_ids: set[str] = set()
        self._read_log()
        self.index = read_index(folder, without=self.bad_log_files)
        self.removed = removed_ids(self.index)
        self.videos: dict[int, list[Record]] = defaultdict(list)  # stored or marked as damaged, by shard
        for video in self.index.records("stored", "damaged"):
            self.videos[(video.row or 0) // self.writer.header.shard_size].append(video)

    @cached_property
    def shards(self) -> list[int]:
        """Those with no video too: plain readers fail on damage wherever it is."""
        return sorted({*self.videos, *self.writer.claimed(), *range(self.writer.extent().shards)})

    def shard(self, shard: int) -> ShardFindings:
        videos = self.videos.get(shard, [])
        found = ShardFindings(shard, unrecorded={} if videos else self._unrecorded(shard))
        if self.removed:
            found.unerased = self.removed.intersection(video_id for video_id, _ in self.writer.ids_and_flags(shard))
        for file in self.files(shard, videos):
            key = self.writer.key(*file)
            data = self.folder.read_if_present(key)
            marks = [None if row is None else self.mark_of(file, row) for row in self.rows(file, data)]
            stored = [video for video in self.having(file, videos) if video.status == "stored"]
            wrong = [video.id for video in stored if marks[self.place(video)] != self.recorded_mark(file, video)]
            if file.name not in FROM_RECORDS:
                found.lost |= dict.fromkeys(wrong, f"{key} is {'missing' if data is None else 'cut or altered'}")
            if (wrong and file.name in FROM_RECORDS) or (data is not None and (wrong or None in marks)):
                found.bad_files.append(file)
        return found

    def files(self, shard: int, videos: Sequence[Record]) -> Iterator[File]:
        """All that these videos need, and any others that the shard has."""
        longest = max((video.samples for video in videos), default=0)
        for name in (*self.numeric_names, *(name for name in FROM_RECORDS if name in self.writer.layouts)):
            present = filter(str.isdigit, self.folder.names(f"{name}/c/{shard}")) if self.is_timeline(name) else ()
            parts = {*self.writer.layouts[name].parts(longest), *map(int, present)}
            yield from (File(name, shard, part) for part in sorted(parts))

    def having(self, file: File, videos: Sequence[Record]) -> list[Record]:
        """Those that are long enough to have something in the file."""
        return [video for video in videos if file.part in self.writer.layouts[file.name].parts(video.samples)]

    def is_timeline(self, name: str) -> bool:
        return self.writer.layouts[name].chunk_samples > 0

    def bad_bookkeeping(self) -> list[str]:
        """The files that are wrong, of those that follow from the records."""
        bad = [f"{LOG}/{name}" for name in self.bad_log_files]
        if not read_snapshot(self.folder)[1] and self.folder.read_if_present(SNAPSHOT) is not None:
            bad.append(SNAPSHOT)
        if not self.index.is_published:
            return bad  # a job is running or was interrupted, so the rest may rightly lag behind
        flags = self.writer.valid_files(self.index, set(self.shards))
        bad += [self.writer.key("valid", n) for n, data in flags.items() if not self.writer.holds_valid(n, data)]
        members = self.writer.members()
        return bad + [f"{name}/{METADATA}" for name in members if self._metadata_of(name) != members[name]]

    def rows(self, file: File, data: bytes | None) -> Iterator[Any]:
        """Each as values, or a timeline's as its chunks; None where it is damaged."""
        split = timelines.split_chunks if self.is_timeline(file.name) else decode_rows
        return split(self.writer.layouts[file.name], data or b"")

    def place(self, video: Record) -> int:
        return (video.row or 0) % self.writer.header.shard_size

    def mark_of(self, file: File, row: Any) -> object:
        if file.name in FROM_RECORDS:
            return row
        return list(map(timelines.label_of, row)) if self.is_timeline(file.name) else arrays.checksum(row)

    def recorded_mark(self, file: File, video: Record) -> object:
        if file.name in FROM_RECORDS:
            return getattr(video, FROM_RECORDS[file.name])
        checksum = (video.checksums or [])[self.numeric_names.index(file.name)]
        if self.is_timeline(file.name):
            return timelines.labels(self.writer.layouts[file.name], file.part, video.samples, checksum)
        return checksum

    def sound_rows(self, file: File, videos: Sequence[Record], versions: Iterable[bytes | None]) -> dict[int, Any]:
        """By place in the shard: the videos' rows that any of these versions of the file has right."""
        wanted = {self.place(video): self.recorded_mark(file, video) for video in self.having(file, videos)}
        return {
            place: row
            for data in versions
            for place, row in enumerate(self.rows(file, data))
            if row is not None and place in wanted and wanted[place] == self.mark_of(file, row)
        }

    def sound_videos(self, file: File, videos: Sequence[Record], versions: Iterable[bytes | None]) -> list[Record]:
        """Those that any of these versions of the file has right, or that don't reach it."""
        wrong = {*map(self.place, self.having(file, videos))} - self.sound_rows(file, videos, versions).keys()
        return [video for video in videos if self.place(video) not in wrong]

    def _read_log(self) -> None:
        names = sorted({*log_files(self.folder), *read_snapshot(self.folder)[1]})
        try:
            self._note(names)
        except DamagedStoreError:
            for name in names:
                try:
                    self._note([name])
                except DamagedStoreError:
                    self.bad_log_files.append(name)

    def _note(self, log_files: Sequence[str]) -> None:
        for page in read_log_files(self.folder, log_files):
            table = page.read()
            self.logged_rows.update(table["row"].drop_null().to_pylist())
            self.logged_ids.update(table["id"].to_pylist())

    def _unrecorded(self, shard: int) -> dict[str, int]:
        """A writer that is killed before its commit leaves rows too, but those are planned and not `valid`."""
        first = shard * self.writer.header.shard_size
        return {
            video_id: row
            for row, (video_id, is_valid) in enumerate(self.writer.ids_and_flags(shard), first)
            if video_id
            and row not in self.logged_rows
            and video_id not in self._settled_ids
            and (is_valid or video_id not in self.logged_ids)
        }

    @cached_property
    def _settled_ids(self) -> set[str]:
        return set(self.index.ids("stored", "removed"))

    def _metadata_of(self, name: str) -> object:
        with suppress(ValueError):
            return json.loads(self.folder.read_if_present(f"{name}/{METADATA}") or b"")
        return None
