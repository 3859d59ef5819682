"""Reading a store."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framesift.schemas.clips import clip_name, split_clip
from framesift.schemas.errors import DamagedStoreError, RemovedVideoError, UnknownVideoError, UsageError
from framesift.schemas.features import Samples, VideoFeatures, evenly
from framesift.schemas.io import Folder, Location, ahead
from framesift.schemas.store import arrays
from framesift.schemas.store.header import Precision, read_header
from framesift.schemas.store.index import read_index
from framesift.schemas.store.names import Positions, by_short_name, short_names, without_suffix
from framesift.schemas.store.records import Record, Status, from_table, numbers

if TYPE_CHECKING:
    from framesift.schemas.store.shards import ArrayReader
    from framesift.schemas.store.timelines import TimelineReader

BLOCK_BYTES = 2**24
ABSENT: tuple[Status, ...] = ("rejected", "damaged", "removed", "pending")


@dataclass(frozen=True, eq=False)
class Block:
    """Samples end to end: `values[n]` is sample number `sample[n]` of the video `ids[video[n]]`."""

    ids: list[str]
    video: np.ndarray
    sample: np.ndarray
    values: np.ndarray


def open_store(location: Location) -> "Store":
    """Opens a local or cloud store as it is now. Open it again to see what a running job has added since."""
    return Store(location)


def as_store(store: "Store | Location") -> "Store":
    return store if isinstance(store, Store) else open_store(store)


def folder_of(store: "Store | Location") -> Folder:
    """For a store that may not exist yet."""
    return store.folder if isinstance(store, Store) else Folder(store)


class Store(Mapping[str, VideoFeatures]):
    """A read-only mapping from video id to features. A video's stem works too, when no other video has it."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.header = read_header(self.folder)
        self.recipe = self.header.recipe
        self.index = read_index(self.folder)
        self._places = self.index.places("stored")
        self._pages: dict[int, pa.Table] = {}
        self._readers: dict[str, ArrayReader | TimelineReader] = {}

    def __repr__(self) -> str:
        return f"<Store {self.folder}: {len(self)} videos>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_readers": {}, "_pages": {}}

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(self._matches(name)) == 1

    def __getitem__(self, name: str) -> VideoFeatures:
        return self._features(name, np.arange(self.sample_count(name)))

    def between(self, name: str, start: float = 0, end: float = math.inf) -> VideoFeatures:
        """A video's samples from `start` up to `end`, in seconds. Of a timeline, no other features are read."""
        if not start <= end:
            raise UsageError(f"A span can't start at {start} seconds and end at {end}.")
        if np.isnan(times := self.read([name], "timestamp")[0]).any():
            raise UsageError(f"The features of {name} were imported, so the store doesn't know their times.")
        first, last = np.searchsorted(times, [start, end])
        return self._features(name, np.arange(first, last))

    def pick(self, name: str, count: int) -> VideoFeatures:
        """So many of a video's samples, evenly. Of a timeline, no others are read."""
        return self._features(name, evenly(self.sample_count(name), count))

    def resolve(self, name: str) -> str:
        """The id that an id, an id without its extension, a file name or a stem stands for."""
        if not isinstance(name, str):
            raise UnknownVideoError(f"A store is read by a video's id, not by {name!r}. `list(store)` gives the ids.")
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UnknownVideoError(f"{name!r} could be {' or '.join(matches[:5])}. Use the whole id.")
        for record in self.index.stream(*ABSENT):
            if name in short_names(record.id):
                raise UnknownVideoError(absence_of(record))
        raise UnknownVideoError(f"{self.folder} has no video {name!r}. `framesift ls` shows the ids.")

    def record(self, name: str) -> Record:
        """What the index knows of a stored video: its source, content hash, frame count and so on."""
        log, place = self.index.log, self._places[self._positions[self.resolve(name)]]
        if (page := int(log.page_of(place))) not in self._pages:
            self._pages[page] = log.pages[page].read()
        return next(from_table(self._pages[page].slice(place - log.starts[page], 1)))

    def sample_count(self, name: str) -> int:
        return int(self.sample_counts[self._positions[self.resolve(name)]])

    @cached_property
    def sample_counts(self) -> np.ndarray:
        """Of every video, in order."""
        sampler = self.recipe.sampler
        return self.index.numbers("samples", "stored") if sampler.is_timeline else np.full(len(self), sampler.samples)

    def read(self, names: Iterable[str], array: str, pick: int | None = None) -> np.ndarray:
        """One stream, or `frame_index` or `timestamp`, of many videos at once: (video, sample, ...).

        Timelines are padded to the longest with NaN, or -1 for `frame_index`. `pick` reads that many samples, evenly.
        """
        if isinstance(names, str):
            raise UsageError(f"`read` takes a list of videos, such as [{names!r}].")
        layout, ids = self._layout(array), [self.resolve(name) for name in names]
        if not layout.chunk_samples and pick in (None, layout.row_shape[0]):
            return self._read(ids, array)
        counts = self.sample_counts[[self._positions[video_id] for video_id in ids]]
        values = self._read_samples(ids, array, [np.arange(n) if pick is None else evenly(n, pick) for n in counts])
        shape = (len(ids), pick or counts.max(initial=0), *values.shape[1:])
        if len(values) == shape[0] * shape[1]:
            return values.reshape(shape)
        padded = np.full(shape, layout.fill, layout.dtype)
        padded[np.arange(shape[1]) < counts[:, None]] = values
        return padded

    def samples(self, name: str, array: str) -> Samples:
        """One array of one video, which is read only as it is sliced."""
        shape = (self.sample_count(name), *self._layout(array).row_shape[1:])
        return _StoredSamples(self, self.resolve(name), array, shape)

    def blocks(self, array: str, names: Iterable[str] | None = None) -> Iterator[Block]:
        """Every sample of all videos, or of those named, about 16 MB at a time and in the order that reads fastest.

        A video's samples come in order, and a timeline may go on in the next block.
        """
        layout, ids = self._layout(array), list(self)
        chosen = np.arange(len(ids)) if names is None else [self._positions[self.resolve(name)] for name in names]
        positions = np.array(chosen, int)[np.argsort(self._rows[chosen])]
        counts = self.sample_counts[positions]
        ends, total = np.cumsum(counts), int(counts.sum())
        step = BLOCK_BYTES // (np.dtype(layout.dtype).itemsize * math.prod(layout.row_shape[1:]) + 16)
        step = max(step // layout.chunk_shape[0], 1) * layout.chunk_shape[0]

        def block(start: int) -> Block:
            overall = np.arange(start, min(start + step, total))
            video = np.searchsorted(ends, overall, "right")
            sample = overall - (ends[video] - counts[video])
            some = [ids[position] for position in positions[video[0] : video[-1] + 1]]
            if layout.chunk_samples:
                values = self._read(some, array, np.split(sample, np.flatnonzero(np.diff(video)) + 1))
            else:
                values = self._read(some, array).reshape(-1, *layout.row_shape[1:])
            return Block(some, video - video[0], sample, values)

        return ahead(block, range(0, total, step))

    def content_hashes(self) -> dict[str, str | None]:
        """Each video's SHA-256, which copies of a file share. Imported videos have none."""
        return dict(self.index.values(["id", "content_hash"], "stored"))

    def precisions(self) -> dict[Precision, int]:
        """How many videos were computed in each."""
        return dict(Counter(precision for (precision,) in self.index.values(["precision"], "stored")))

    def patched_frames(self) -> dict[str, int]:
        """For each video that has any, how many of its frames the decoder had to patch up or leave out."""
        places = self._places[self.index.numbers("patched_frames", "stored") > 0]
        blemished = self.index.log.take(places, ["id", "patched_frames"])
        return dict(zip(blemished["id"].to_pylist(), blemished["patched_frames"].to_pylist(), strict=True))

    def info(self) -> dict[str, Any]:
        """What `framesift info --json` prints."""
        return {
            "videos": len(self),
            "samples": int(self.sample_counts.sum()),
            "rejected": [{"id": video_id, "reason": reason} for video_id, reason in self.index.rejections().items()],
            "patched": [{"id": video_id, "patched_frames": count} for video_id, count in self.patched_frames().items()],
            "pending": len(self.index.where("pending", "damaged", columns=["id"])["id"].unique()),
            "removed": self.index.count("removed"),
            "recipe": msgspec.to_builtins(self.recipe),
            "fingerprint": self.recipe.fingerprint,
            "precision": self.precisions(),
            "bytes": self.folder.size(),
        }

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self.index.where("stored", columns=["id"])["id"])

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.index.numbers("row", "stored")

    @cached_property
    def _checksums(self) -> np.ndarray:
        lists = self.index.where("stored", columns=["checksums"])["checksums"]
        return numbers(pc.list_flatten(lists), "uint32").reshape(-1, len(self._layouts))

    @cached_property
    def _layouts(self) -> dict[str, arrays.ArrayLayout]:
        layouts = arrays.layouts(self.header)
        return {name: layouts[name] for name in arrays.numeric_names(self.header)}

    @cached_property
    def _ids_by_short_name(self) -> dict[str, list[str]]:
        return by_short_name(self._positions)

    @cached_property
    def _absent_by_short_name(self) -> dict[str, list[str]]:
        return by_short_name(video_id for video_id in self.index.ids(*ABSENT) if video_id not in self._positions)

    def _matches(self, name: str) -> Sequence[str]:
        if name in self._positions:
            return [name]
        if (name := clip_name(*split_clip(name))) in self._positions:
            return [name]
        found = self._ids_by_short_name.get(name, [])
        # A rejected video's name must not lead to its namesake in another folder. A re-encoded copy beside it will do.
        absent = self._absent_by_short_name.get(name, [])
        return found if {*map(without_suffix, absent)} <= {*map(without_suffix, found)} else []

    def _layout(self, array: str) -> arrays.ArrayLayout:
        if array not in self._layouts:
            raise UsageError(f"The store has no array {array!r}, only {', '.join(self._layouts)}.")
        return self._layouts[array]

    def _features(self, name: str, numbers: np.ndarray) -> VideoFeatures:
        video_id, names = self.resolve(name), (*self.recipe.streams, "frame_index", "timestamp")
        streams = {array: self._read_samples([video_id], array, [numbers]) for array in names}
        frame_index, timestamp = streams.pop("frame_index"), streams.pop("timestamp")
        return VideoFeatures(video_id, streams, frame_index, timestamp)

    def _read_samples(self, ids: Sequence[str], array: str, numbers: Sequence[np.ndarray]) -> np.ndarray:
        """Each video's samples of these numbers, end to end."""
        if self.recipe.sampler.is_timeline:
            return self._read(ids, array, numbers)
        videos = np.repeat(np.arange(len(ids)), [len(some) for some in numbers])
        return self._read(ids, array)[videos, np.concatenate([videos[:0], *numbers])]

    def _read(self, ids: Sequence[str], array: str, numbers: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Whole rows; or of timelines, the samples of these numbers."""
        try:
            return self._read_checked(ids, array, numbers)
        except DamagedStoreError:
            # The read may have come back short, or a repair may have moved the chunks since we looked them up.
            self._readers.pop(array, None)
        try:
            return self._read_checked(ids, array, numbers)
        except DamagedStoreError:
            if gone := set(ids).intersection(self.index.refreshed(self.folder).ids("removed")):
                raise RemovedVideoError(f"{min(gone)} was removed from {self.folder} after it was opened.") from None
            raise

    def _read_checked(self, ids: Sequence[str], array: str, numbers: Sequence[np.ndarray]) -> np.ndarray:
        from framesift.schemas.store.shards import ArrayReader, BadBytesError  # `info` does without the codecs
        from framesift.schemas.store.timelines import TimelineReader, Wanted

        layout, position = self._layouts[array], list(self._layouts).index(array)
        kind = TimelineReader if layout.chunk_samples else ArrayReader
        reader = self._readers[array] = self._readers.get(array) or kind(self.folder, array, layout)
        videos = [self._positions[video_id] for video_id in ids]
        rows, checksums = self._rows[videos], self._checksums[videos, position].tolist()
        try:
            if isinstance(reader, TimelineReader):  # which checks each chunk against the record
                return reader.read(list(map(Wanted, rows.tolist(), checksums, numbers)))
            values = reader.read(rows)
        except (BadBytesError, FileNotFoundError) as error:
            raise self._damage(ids, array, "is missing or can't be decoded") from error
        for video_id, row, checksum in zip(ids, values, checksums, strict=True):
            if arrays.checksum(row) != checksum:
                raise self._damage([video_id], array, "is not what was written")
        return values

    def _damage(self, ids: Sequence[str], array: str, problem: str) -> DamagedStoreError:
        videos = ids[0] if len(ids) == 1 else f"one of {len(ids)} videos from {ids[0]} on"
        return DamagedStoreError(
            f"{self.folder} is damaged: the {array} of {videos} {problem}. "
            "Run `framesift verify --repair` on it, then `framesift extract` again."
        )


@dataclass(frozen=True)
class _StoredSamples:
    store: Store
    video_id: str
    array: str
    shape: tuple[int, ...]

    def __getitem__(self, part: slice) -> np.ndarray:
        return self.store._read_samples([self.video_id], self.array, [np.arange(*part.indices(self.shape[0]))])


def absence_of(record: Record) -> str:
    """Why a video that the store knows has no features."""
    if record.status == "removed":
        return f"{record.id} is removed: `framesift extract --restore` brings it back"
    return f"{record.id} is {record.status}: {record.reason or 'not extracted yet'}"
