"""The `valid` array, which tells plain readers the rows that count. It follows from the index."""

import numpy as np

from framesift.schemas.io import in_parallel
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.shards import decode_rows, encode_rows
from framesift.schemas.store.writing.files import StoreFiles


def write_valid(files: StoreFiles, index: Index, shards: set[int]) -> None:
    while stale := stale_valid_files(files, index, shards):
        in_parallel(lambda file: files.folder.write(*file), stale.items())
        # If another job committed meanwhile, we may have overwritten its newer flags, so we look again.
        if index.is_current(files.folder):
            return
        index = read_index(files.folder)


def stale_valid_files(files: StoreFiles, index: Index, shards: set[int]) -> dict[str, bytes]:
    """Of these shards, the files that are wrong, with what they should hold."""
    judged = sorted(shards - _unrecorded(files, index, shards))
    rows, layout = index.numbers("row", "stored"), files.layouts["valid"]
    valid = np.zeros((max([*judged, rows.max(initial=0) // files.shard_size]) + 1, files.shard_size), bool)
    valid.flat[rows] = True
    # Nearly all shards have one of a few patterns.
    patterns = {valid[shard].tobytes(): valid[shard] for shard in judged}
    encoded = {pattern: encode_rows(layout, flags) for pattern, flags in patterns.items()}
    none_valid, stale = encode_rows(layout, []), {}
    for shard, present in zip(judged, files.folder.read_many(files.key("valid", n) for n in judged), strict=True):
        if (present or none_valid) != (right := encoded[valid[shard].tobytes()]):
            stale[files.key("valid", shard)] = right
    return stale


def ids_and_flags(files: StoreFiles, shard: int) -> list[tuple[str, bool]]:
    """What plain readers see in each row of a shard; nothing where they would fail."""
    ids, flags = (decode_rows(files.layouts[name], files.read(name, shard) or b"") for name in ("video_id", "valid"))
    return [(str(video_id or ""), bool(flag)) for video_id, flag in zip(ids, flags, strict=True)]


def _unrecorded(files: StoreFiles, index: Index, shards: set[int]) -> set[int]:
    """Those that show a video that the log lacks. Its commit is new or lost, and `verify` goes by its flag."""
    unused = sorted(shards - files.shards_in_use(index) - files.shards_of(index.unpublished_rows))
    shown = in_parallel(lambda shard: {video for video, is_valid in ids_and_flags(files, shard) if is_valid}, unused)
    if unknown := set[str]().union(*shown):
        unknown.difference_update(index.ids("stored", "damaged", "removed"))
    return {shard for shard, ids in zip(unused, shown, strict=True) if ids & unknown}
