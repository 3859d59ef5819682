"""Taking the rows of removed videos out of shard files.

No lock is held. Whoever writes a file may have read it before a removal, and so looks again afterwards until nothing
is left to do. An id is blanked last, so what a kill leaves undone can be found.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

import numpy as np

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.io import Folder, ahead, in_parallel
from framesift.schemas.store.arrays import ArrayLayout
from framesift.schemas.store.index import Index
from framesift.schemas.store.shards import (
    BadBytesError,
    chunk_places,
    decode_whole,
    encode_rows,
    index_bytes,
    with_checksum,
)
from framesift.schemas.store.writing.files import StoreFiles
from framesift.schemas.store.writing.removals import removed_ids
from framesift.schemas.store.writing.valid import write_valid

SET_ASIDE = "set-aside"


def erase(files: StoreFiles, shards: set[int], index: Index) -> None:
    """Takes every removed video out of these shards, and every row that has no id. Plain readers lose sight first."""
    if not shards:
        return
    write_valid(files, index, shards)
    in_use, left = files.shards_in_use(index), sorted(shards)
    unreadable: set[str] = set()
    while left:
        # The ids come first: the index then knows of the plan of any job that has written one.
        ids = in_parallel(lambda shard: shard_ids(files, shard) or _blank_ids(files, shard, shard in in_use), left)
        index = index.refreshed(files.folder)
        removed, current = removed_ids(index), _current_places(files, index, left)
        work = [(shard, names, removed, current[shard]) for shard, names in zip(left, ids, strict=True)]
        has_written = list(ahead(lambda item: _erase_once(files, *item, unreadable), work, depth=4))
        left = list(compress(left, has_written))
    if unreadable:
        raise DamagedStoreError(
            f"{files.folder}/{min(unreadable)} is damaged, so a removed video can't be told from the others in it. "
            "Run `framesift verify --repair` on the store, which also finishes the removal."
        )


def shard_ids(files: StoreFiles, shard: int) -> list[str] | None:
    """None when it can't say what it holds."""
    with suppress(BadBytesError):
        return decode_whole(files.layouts["video_id"], files.read("video_id", shard) or b"").tolist()
    return None


def _blank_ids(files: StoreFiles, shard: int, is_in_use: bool) -> list[str]:
    """Ids are a writer's first file. Taking that name sends any writer that is about to start to another shard."""
    key, layout = files.key("video_id", shard), files.layouts["video_id"]
    if not is_in_use:
        files.folder.create(key, encode_rows(layout, []))
    with suppress(FileNotFoundError, BadBytesError):  # that writer may have come first
        return decode_whole(layout, files.folder.read_whole(key)).tolist()
    return [""] * files.shard_size


def _current_places(files: StoreFiles, index: Index, shards: list[int]) -> dict[int, set[int]]:
    """By shard: the places of the rows that the index points to."""
    rows, places = index.numbers("row", "stored", "damaged"), defaultdict(set)
    for row in rows[np.isin(rows // files.shard_size, shards)].tolist():
        places[row // files.shard_size].add(row % files.shard_size)
    return places


def _erase_once(
    files: StoreFiles, shard: int, ids: list[str], removed: set[str], current: set[int], unreadable: set[str]
) -> bool:
    """Says whether it wrote anything. Files that it can neither change nor delete are added to `unreadable`."""
    goes = np.array([place not in current and (not name or name in removed) for place, name in enumerate(ids)])
    has_written = is_stuck = False
    for key, layout in _files_with_features(files, shard):
        try:
            has_written |= _erase_in(files.folder, key, layout, goes)
        except BadBytesError:
            if current and not key.startswith(SET_ASIDE):
                is_stuck = True
                unreadable.add(key)
            else:  # nobody can get a video out of it
                files.folder.delete(key)
    if has_written or is_stuck:
        return has_written
    with suppress(BadBytesError):
        return _erase_in(files.folder, files.key("video_id", shard), files.layouts["video_id"], goes)
    return False


def _files_with_features(files: StoreFiles, shard: int) -> Iterator[tuple[str, ArrayLayout]]:
    """Those that a repair set aside too."""
    for name, layout in files.layouts.items():
        if name not in ("video_id", "valid"):
            yield from ((files.key(name, shard, part), layout) for part in sorted(files.parts_present(name, shard)))
            place = f"{name}/c/{shard}" if layout.chunk_samples else files.key(name, shard)
            yield from ((key, layout) for key in files.folder.files(f"{SET_ASIDE}/{place}"))


def _erase_in(folder: Folder, key: str, layout: ArrayLayout, goes: np.ndarray) -> bool:
    try:
        old = folder.read_whole(key)
    except FileNotFoundError:
        return False
    if goes.all() and layout.dtype != "str":  # the file of ids stays, so that no writer takes the shard
        folder.delete(key)
        return True
    new = _without_chunks(layout, old, goes) if layout.is_stream else _without_rows(layout, old, goes)
    if new != old:
        folder.write(key, new)
    return new != old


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
