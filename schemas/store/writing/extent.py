"""How large the arrays are. Writers claim room, and the metadata then grows to take all that is claimed."""

import json
import uuid
from typing import Any, NamedTuple

from framesift.schemas.io import in_parallel, retried
from framesift.schemas.store.header import METADATA
from framesift.schemas.store.writing.files import StoreFiles
from framesift.schemas.store.writing.removals import LATEST_REMOVAL

CLAIMS = "claims"
SAMPLES_CLAIM = "samples-"  # then a number: the arrays must be that long for some timeline


class Extent(NamedTuple):
    shards: int  # -1 before the arrays exist
    samples: int  # 0 unless they hold timelines

    def union(self, other: "Extent") -> "Extent":
        return Extent(*map(max, self, other))


def read_extent(files: StoreFiles) -> Extent:
    if not (members := read_members(files)):
        return Extent(-1, 0)
    rows, samples = members["timestamp"]["shape"]
    return Extent(rows // files.shard_size, samples if files.has_timelines else 0)


def read_members(files: StoreFiles) -> dict[str, Any]:
    """The group's copy of each array's metadata; none before the arrays exist."""
    return (_read_group(files).get("consolidated_metadata") or {}).get("metadata", {})


def claim(files: StoreFiles, name: int | str) -> bool:
    """True for only one of all who ever ask."""
    key = f"{CLAIMS}/{name}"
    return not files.folder.has(key) and files.folder.create(key, uuid.uuid4().hex.encode())


def claimed_shards(files: StoreFiles) -> set[int]:
    return files.numbers_in(CLAIMS)


def make_room(files: StoreFiles, samples: int) -> int:
    """Returns how many the arrays take. They double, and one writer does it, so that a fleet doesn't queue."""
    if samples > read_extent(files).samples and claim(files, f"{SAMPLES_CLAIM}{1 << (samples - 1).bit_length()}"):
        grow(files)
    return read_extent(files).samples


def grow(files: StoreFiles, shards: int = 0, samples: int = 0) -> None:
    """Makes the arrays large enough for that many shards and samples, and for all that is claimed."""
    written = Extent(-1, -1)
    while True:  # checked again after writing, in case we overwrote a larger extent from another job
        needed = Extent(shards, samples).union(_claimed_extent(files))
        extent = written.union(read_extent(files))
        if extent.union(needed) == extent:
            return
        _write_metadata(files, written := extent.union(needed))


def raise_format(files: StoreFiles) -> None:
    """To the one that a store with removals needs."""
    needed = files.header.group_metadata(has_removals=True)["attributes"]["framesift_format"]
    if _read_group(files)["attributes"]["framesift_format"] < needed:
        renew_metadata(files)


def renew_metadata(files: StoreFiles) -> None:
    _write_metadata(files, read_extent(files).union(Extent(0, 0)))
    grow(files)  # another job may have, meanwhile


def _write_metadata(files: StoreFiles, extent: Extent) -> None:
    # Only metadata is written: Zarr's own `resize` deletes shards when its handle is stale.
    metadata = {name: layout.metadata(*extent) for name, layout in files.layouts.items()}
    in_parallel(lambda name: files.folder.write(f"{name}/{METADATA}", metadata[name]), metadata)
    # With a consolidated copy, readers see all arrays grow at once, and don't list the log and warn about it.
    members = {name: json.loads(data) for name, data in metadata.items()}
    group = files.header.group_metadata(has_removals=files.folder.has(LATEST_REMOVAL))
    group["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": members}
    files.folder.write(METADATA, json.dumps(group, indent=2).encode())


def _claimed_extent(files: StoreFiles) -> Extent:
    names = files.folder.names(CLAIMS)
    lengths = [name.removeprefix(SAMPLES_CLAIM) for name in names if name.startswith(SAMPLES_CLAIM)]
    shards = max((int(name) + 1 for name in names if name.isdigit()), default=0)
    return Extent(shards, max((int(length) for length in lengths if length.isdigit()), default=0))


@retried  # for a read that comes back short
def _read_group(files: StoreFiles) -> dict[str, Any]:
    return json.loads(files.folder.read(METADATA))
