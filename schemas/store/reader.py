"""Reading a store."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa

from framesift.schemas.clips import clip_name, split_clip
from framesift.schemas.errors import DamagedStoreError, UnknownVideoError, UsageError
from framesift.schemas.features import VideoFeatures
from framesift.schemas.io import Folder, Location
from framesift.schemas.store import arrays
from framesift.schemas.store.header import Precision, read_header
from framesift.schemas.store.index import read_index
from framesift.schemas.store.records import Record, from_table

if TYPE_CHECKING:
    from framesift.schemas.store.shards import ArrayReader


def open_store(location: Location) -> "Store":
    """Opens a local or cloud store as it is now. Open it again to see what a running job has added since."""
    return Store(location)


def as_store(store: "Store | Location") -> "Store":
    return store if isinstance(store, Store) else open_store(store)


class Store(Mapping[str, VideoFeatures]):
    """A read-only mapping from video id to features. A video's stem works too, when no other video has it."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.header = read_header(self.folder)
        self.recipe = self.header.recipe
        self.index = read_index(self.folder)
        self._stored: pa.Table = self.index.where("stored").combine_chunks()
        self._readers: dict[str, ArrayReader] = {}

    def __repr__(self) -> str:
        return f"<Store {self.folder}: {len(self)} videos>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_readers": {}}

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(self._matches(name)) == 1

    def __getitem__(self, name: str) -> VideoFeatures:
        video_id = self.resolve(name)
        streams = {stream: self.read([video_id], stream)[0] for stream in self.recipe.streams}
        frame_index, timestamp = (self.read([video_id], array)[0] for array in ("frame_index", "timestamp"))
        return VideoFeatures(video_id, streams, frame_index, timestamp)

    def resolve(self, name: str) -> str:
        """The id that an id, an id without its extension, a file name or a stem stands for."""
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UnknownVideoError(f"{name!r} could be {' or '.join(matches[:5])}. Use the whole id.")
        for record in self.index.records("rejected", "damaged", "pending"):
            if name in short_names(record.id):
                raise UnknownVideoError(f"{record.id} is {record.status}: {record.reason or 'not extracted yet'}")
        raise UnknownVideoError(f"{self.folder} has no video {name!r}")

    def record(self, name: str) -> Record:
        """What the index knows of a stored video: its source, content hash, frame count and so on."""
        return next(from_table(self._stored.slice(self._positions[self.resolve(name)], 1)))

    def read(self, names: Iterable[str], array: str) -> np.ndarray:
        """One stream, or `frame_index` or `timestamp`, of many videos at once: (video, sample, ...)."""
        if isinstance(names, str):
            raise UsageError(f"`read` takes a list of videos, such as [{names!r}].")
        if array not in (known := arrays.numeric_names(self.header)):
            raise UsageError(f"The store has no array {array!r}, only {', '.join(known)}.")
        ids = [self.resolve(name) for name in names]
        try:
            return self._read_checked(ids, array)
        except DamagedStoreError:
            # The read may have come back short, or a repair may have moved the chunks since we looked them up.
            self._readers.pop(array, None)
            return self._read_checked(ids, array)

    def content_hashes(self) -> dict[str, str | None]:
        """Each video's SHA-256, which copies of a file share. Imported videos have none."""
        return dict(zip(self, self._stored["content_hash"].to_pylist(), strict=True))

    def precisions(self) -> dict[Precision, int]:
        """How many videos were computed in each."""
        return dict(Counter(self._stored["precision"].to_pylist()))

    def patched_frames(self) -> dict[str, int]:
        """For each video that has any, how many of its frames the decoder had to patch up or leave out."""
        blemished = self._stored.select(["id", "patched_frames"])
        blemished = blemished.filter(blemished["patched_frames"].cast(pa.bool_()))
        return dict(zip(blemished["id"].to_pylist(), blemished["patched_frames"].to_pylist(), strict=True))

    def info(self) -> dict[str, Any]:
        """What `framesift info --json` prints."""
        return {
            "videos": len(self),
            "rejected": [{"id": video_id, "reason": reason} for video_id, reason in self.index.rejections().items()],
            "patched": [{"id": video_id, "patched_frames": count} for video_id, count in self.patched_frames().items()],
            "pending": len(self.index.where("pending", "damaged")["id"].unique()),
            "recipe": msgspec.to_builtins(self.recipe),
            "fingerprint": self.recipe.fingerprint,
            "precision": self.precisions(),
            "bytes": self.folder.size(),
        }

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {video_id: position for position, video_id in enumerate(self._stored["id"].to_pylist())}

    @cached_property
    def _ids_by_short_name(self) -> dict[str, list[str]]:
        return _by_short_name(self._positions)

    @cached_property
    def _absent_by_short_name(self) -> dict[str, list[str]]:
        known = self.index.where("rejected", "damaged", "pending")["id"].to_pylist()
        return _by_short_name(video_id for video_id in known if video_id not in self._positions)

    def _matches(self, name: str) -> Sequence[str]:
        if name in self._positions:
            return [name]
        if (name := clip_name(*split_clip(name))) in self._positions:
            return [name]
        found = self._ids_by_short_name.get(name, [])
        # A rejected video's name must not lead to its namesake in another folder. A re-encoded copy beside it will do.
        absent = self._absent_by_short_name.get(name, [])
        return found if {*map(without_suffix, absent)} <= {*map(without_suffix, found)} else []

    def _read_checked(self, ids: Sequence[str], array: str) -> np.ndarray:
        from framesift.schemas.store.shards import ArrayReader, BadBytesError  # `info` does without the codecs

        reader = self._readers.get(array) or ArrayReader(self.folder, array, arrays.layouts(self.header)[array])
        self._readers[array] = reader
        found = self._stored.select(["row", "checksums"]).take(pa.array([self._positions[i] for i in ids], pa.int64()))
        try:
            values = reader.read(found["row"].to_numpy())
        except (BadBytesError, FileNotFoundError) as error:
            raise self._damage(ids, array, "is missing or can't be decoded") from error
        position = arrays.numeric_names(self.header).index(array)
        for video_id, row, checksums in zip(ids, values, found["checksums"].to_pylist(), strict=True):
            if arrays.checksum(row) != checksums[position]:
                raise self._damage([video_id], array, "is not what was written")
        return values

    def _damage(self, ids: Sequence[str], array: str, problem: str) -> DamagedStoreError:
        videos = ids[0] if len(ids) == 1 else f"one of {len(ids)} videos from {ids[0]} on"
        return DamagedStoreError(
            f"{self.folder} is damaged: the {array} of {videos} {problem}. "
            "Run `framesift verify --repair` on it, then `framesift extract` again."
        )


def without_suffix(video_id: str) -> str:
    file, span = split_clip(video_id)
    return clip_name(posixpath.splitext(file)[0], span)


def short_names(video_id: str) -> set[str]:
    paths = (video_id, without_suffix(video_id))
    return {*paths, *map(posixpath.basename, paths)}


def _by_short_name(ids: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for video_id in ids:
        for name in short_names(video_id):
            found[name].append(video_id)
    return found
