"""Taking the rows of removed videos out of shard files.

No lock is held. Whoever writes a file may have read it before a removal, and so looks again afterwards until nothing
is left to do. An id is blanked last, so what a kill leaves undone can be found.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import compress

import numpy as np

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.io import Folder, ahead, in_parallel
from framesift.schemas.store import arrays
from framesift.schemas.store.arrays import ArrayLayout
from framesift.schemas.store.header import Header
from framesift.schemas.store.index import Index
from framesift.schemas.store.shards import (
    BadBytesError,
    chunk_places,
    decode_whole,
    encode_rows,
    index_bytes,
    with_checksum,
)

SET_ASIDE = "set-aside"


def removed_ids(index: Index) -> set[str]:
    """Not those that a later job was asked to extract again."""
    removed = set(index.ids("removed"))
    return removed.difference(index.ids("pending")) if removed else removed


class Eraser:
    def __init__(self, folder: Folder, header: Header) -> None:
        self.folder, self.size, self.layouts = folder, header.shard_size, arrays.layouts(header)
        self.names = [name for name in self.layouts if name not in ("video_id", "valid")]

    def all_shards(self) -> set[int]:
        """Those that have files, whatever the log and the claims say."""
        return self._shards_below(f"{name}/c" for name in self.layouts)

    def repaired_shards(self) -> set[int]:
        return self._shards_below(f"{SET_ASIDE}/{name}/c" for name in self.layouts)

    def suspects(self, removed: set[str]) -> set[int]:
        """The shards that name a removed video, or can't say what they hold."""

        def is_suspect(shard: int) -> bool:
            ids = self._ids(shard)
            return ids is None or not removed.isdisjoint(ids)

        shards = self.all_shards()
        return set(compress(shards, in_parallel(is_suspect, shards)))

    def erase(self, shards: Collection[int], index: Index) -> None:
        """Leaves in them the rows of current videos, and those that have the id of a video that is not removed."""
        in_use, left = set(np.unique(index.numbers("row", "stored", "damaged") // self.size).tolist()), sorted(shards)
        unreadable: set[str] = set()
        while left:
            # The ids come first: the index then knows of the plan of any job that has written one.
            ids = in_parallel(lambda shard: self._ids(shard) or self._unnamed(shard, shard in in_use), left)
            index = index.refreshed(self.folder)
            removed, current = removed_ids(index), defaultdict(set)
            rows = index.numbers("row", "stored", "damaged")
            for row in rows[np.isin(rows // self.size, left)].tolist():
                current[row // self.size].add(row % self.size)
            work = [(shard, names, removed, current[shard], unreadable) for shard, names in zip(left, ids, strict=True)]
            left = list(compress(left, list(ahead(lambda item: self._erase_once(*item), work, depth=4))))
        if unreadable:
            raise DamagedStoreError(
                f"{self.folder}/{min(unreadable)} is damaged, so a removed video can't be told from the others in it. "
                "Run `framesift verify --repair` on the store, which also finishes the removal."
            )

    def _erase_once(
        self, shard: int, ids: list[str], removed: set[str], current: set[int], unreadable: set[str]
    ) -> bool:
        """Says whether it wrote anything."""
        goes = np.array([place not in current and (not name or name in removed) for place, name in enumerate(ids)])
        has_written = is_stuck = False
        for name in self.names:
            for key in self._files(name, shard):
                try:
                    has_written |= self._erase_in(key, self.layouts[name], goes)
                except BadBytesError:
                    if current and not key.startswith(SET_ASIDE):
                        is_stuck = True
                        unreadable.add(key)
                    else:  # nobody can get a video out of it
                        self.folder.delete(key)
        if has_written or is_stuck:
            return has_written
        with suppress(BadBytesError):
            return self._erase_in(self._key("video_id", shard), self.layouts["video_id"], goes)
        return False

    def _erase_in(self, key: str, layout: ArrayLayout, goes: np.ndarray) -> bool:
        try:
            old = self.folder.read_whole(key)
        except FileNotFoundError:
            return False
        if goes.all() and layout.dtype != "str":  # the file of ids stays, so that no writer takes the shard
            self.folder.delete(key)
            return True
        new = (_without_chunks if layout.is_stream else _without_rows)(layout, old, goes)
        if new != old:
            self.folder.write(key, new)
        return new != old

    def _files(self, name: str, shard: int) -> Iterator[str]:
        key, layout = self._key(name, shard), self.layouts[name]
        parts = map(int, filter(str.isdigit, self.folder.names(f"{name}/c/{shard}"))) if layout.chunk_samples else [0]
        yield from (f"{name}/{layout.key(shard, part)}" for part in parts)
        yield from self.folder.files(f"{SET_ASIDE}/{f'{name}/c/{shard}' if layout.chunk_samples else key}")

    def _ids(self, shard: int) -> list[str] | None:
        with suppress(FileNotFoundError, BadBytesError):
            return decode_whole(self.layouts["video_id"], self.folder.read(self._key("video_id", shard))).tolist()
        return None

    def _unnamed(self, shard: int, is_in_use: bool) -> list[str]:
        """Ids are a writer's first file. Taking that name sends any writer that is about to start to another shard."""
        key, layout = self._key("video_id", shard), self.layouts["video_id"]
        if not is_in_use:
            self.folder.create(key, encode_rows(layout, []))
        with suppress(FileNotFoundError, BadBytesError):
            return decode_whole(layout, self.folder.read_whole(key)).tolist()
        return [""] * self.size

    def _key(self, name: str, shard: int) -> str:
        return f"{name}/{self.layouts[name].key(shard)}"

    def _shards_below(self, folders: Iterable[str]) -> set[int]:
        return {int(name) for folder in folders for name in self.folder.names(folder) if name.isdigit()}


def _without_chunks(layout: ArrayLayout, data: bytes, goes: np.ndarray) -> bytes:
    """The other chunks stay where they are, so that a reader with the old index can't get one for another."""
    end = len(data) - index_bytes(layout)
    places = chunk_places(layout, data[-index_bytes(layout) :]).reshape(layout.shard_size, -1, 2).copy()
    places[goes] = -1
    body = bytearray(end)
    for start, length in places[places[..., 0] >= 0].tolist():
        stop = min(start + length + layout.label_bytes, end)
        body[start:stop] = memoryview(data)[start:stop]
    return b"".join([body, with_checksum(places.tobytes())])


def _without_rows(layout: ArrayLayout, data: bytes, goes: np.ndarray) -> bytes:
    old = decode_whole(layout, data)
    new = old.copy()
    new[goes] = layout.fill
    return data if np.array_equal(old, new, equal_nan=old.dtype.kind == "f") else encode_rows(layout, new)
