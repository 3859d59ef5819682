"""Reads a whole store to find damage, and marks it for the next extraction."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from msgspec.structs import replace

from framesift.schemas import arrays, records
from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.header import METADATA
from framesift.schemas.index import (
    LOG,
    SNAPSHOT,
    append,
    job_of,
    plan_name,
    read_index,
    read_log_files,
    read_snapshot,
    write_snapshot,
)
from framesift.schemas.records import Record
from framesift.schemas.storage import Location
from framesift.schemas.store import DAMAGE, Store, open_store
from framesift.schemas.writing import StoreWriter


@dataclass
class Verification:
    checked: int
    damaged: dict[str, str] = field(default_factory=dict)  # what is wrong, by video id
    damaged_files: list[str] = field(default_factory=list)  # those that a repair can rebuild from the index

    @property
    def is_sound(self) -> bool:
        return not self.damaged and not self.damaged_files


def verify(
    location: Store | Location, repair: bool = False, on_progress: Callable[[int, int], None] | None = None
) -> Verification:
    """Checks every stored video. With `repair`, the damaged ones become pending, for the next `extract` to redo."""
    store = open_store(location.folder.url if isinstance(location, Store) else location)
    check = Check(store)
    by_shard = defaultdict(list)
    for video in store.index.records("stored"):
        by_shard[_row(video) // store.header.shard_size].append(video)
    done = 0
    for shard, videos in sorted(by_shard.items()):
        check.shard(shard, sorted(videos, key=_row))
        done += len(videos)
        if on_progress:
            on_progress(done, len(store))
    check.bookkeeping(by_shard.keys() | check.writer.claimed())
    if repair and not check.result.is_sound:
        check.repair()
    check.result.damaged |= {video.id: video.reason or "" for video in store.index.records("damaged")}
    return check.result


class Check:
    def __init__(self, store: Store) -> None:
        self.store, self.folder, self.writer = store, store.folder, StoreWriter(store.folder, store.header)
        self.result = Verification(len(store))
        self.mends: list[Callable[[], None]] = []

    def shard(self, shard: int, videos: Sequence[Record]) -> None:
        for name in arrays.numeric_names(self.store.header):
            if not self._is_readable(videos, name):
                lost = [video for video in videos if not self._is_readable([video], name)]
                is_missing = self.folder.read_if_present(self.writer.key(name, shard)) is None
                problem = f"{self.writer.key(name, shard)} is {'missing' if is_missing else 'cut or altered'}"
                self.result.damaged |= dict.fromkeys((video.id for video in lost), problem)
                self.mends.append(partial(self._rewrite, name, shard, [v for v in videos if v not in lost]))
        try:
            ids = self.store.array("video_id")[_row(videos[0]) : _row(videos[-1]) + 1]
            has_ids = all(np.asarray(ids)[_row(video) - _row(videos[0])] == video.id for video in videos)
        except DAMAGE:
            has_ids = False
        if not has_ids:
            self._found(self.writer.key("video_id", shard), partial(self._rewrite, "video_id", shard, videos))

    def bookkeeping(self, shards: set[int]) -> None:
        index = self.store.index
        for name in sorted(index.files):
            try:
                list(read_log_files(self.folder, [name]))
            except DamagedStoreError:
                self._found(f"{LOG}/{name}", partial(self._rewrite_log_file, name))
        if not read_snapshot(self.folder)[1] and self.folder.read_if_present(SNAPSHOT) is not None:
            self._found(SNAPSHOT, lambda: write_snapshot(self.folder, read_index(self.folder)))
        if not index.is_published:
            return  # a job is running or was interrupted, so the rest may rightly lag behind
        for shard, data in self.writer.valid_files(index, shards).items():
            if not self.writer.holds_valid(shard, data):
                self._found(self.writer.key("valid", shard), partial(self._rewrite_valid, shard))
        members = json.loads(self.folder.read(METADATA)).get("consolidated_metadata", {}).get("metadata", {})
        for name, expected in members.items():
            try:
                is_intact = json.loads(self.folder.read_if_present(f"{name}/{METADATA}") or b"") == expected
            except ValueError:
                is_intact = False
            if not is_intact:
                self._found(f"{name}/{METADATA}", lambda: self.writer.write_metadata(self.writer.length()))

    def repair(self) -> None:
        while self.result.damaged:
            index = read_index(self.folder)
            # A video that a job has replaced since we read it is left alone.
            marks = [
                replace(video, status="damaged", job=index.next_job, reason=self.result.damaged[video.id])
                for video in index.records("stored")
                if video.id in self.result.damaged and video.row == self.store.record(video.id).row
            ]
            if append(self.folder, plan_name(index.next_job), marks):
                break
        for mend in self.mends:
            mend()
        self.writer.publish()

    def _found(self, file: str, mend: Callable[[], None]) -> None:
        self.result.damaged_files.append(file)
        self.mends.append(mend)

    def _is_readable(self, videos: Sequence[Record], name: str) -> bool:
        try:
            self.store.read((video.id for video in videos), name)
        except DamagedStoreError:
            return False
        return True

    def _rewrite(self, name: str, shard: int, sound: Sequence[Record]) -> None:
        """Blanks the other rows, or plain readers would go on failing at the damage."""
        if not sound:
            self.folder.delete(self.writer.key(name, shard))
            return
        layout, ids = self.writer.layouts[name], [video.id for video in sound]
        values = np.array(ids, "T") if name == "video_id" else self.store.read(ids, name)
        rows = np.full((layout.shard_size, *layout.row_shape), layout.fill, values.dtype)
        rows[[_row(video) % layout.shard_size for video in sound]] = values
        self.folder.write(self.writer.key(name, shard), layout.encode(rows))

    def _rewrite_valid(self, shard: int) -> None:
        self.writer.write_valid(read_index(self.folder), {shard})

    def _rewrite_log_file(self, name: str) -> None:
        """The snapshot still has what matters of it. Records that other files repeat do no harm."""
        facts = [fact for fact in records.from_table(self.store.index.table) if fact.job == job_of(name)]
        self.folder.write(f"{LOG}/{name}", records.to_parquet(records.to_table(facts)))


def _row(video: Record) -> int:
    return video.row or 0
