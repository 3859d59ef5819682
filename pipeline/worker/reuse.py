"""What a new store can take over from an earlier one: its sample points and unchanged streams."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from msgspec.structs import replace

from framesift.pipeline.decoding.reading import Points
from framesift.schemas import DamagedStoreError, Recipe, Record, Store, UnknownVideoError
from framesift.schemas.features import LazyFeatures, Samples, Spool
from framesift.schemas.store.header import Precision
from framesift.schemas.store.writing.writer import Outcome


@dataclass(frozen=True)
class Reused:
    points: Points | None = None
    streams: Mapping[str, Samples] = field(default_factory=dict)
    precision: Precision = "float32"


class EarlierStore:
    def __init__(self, store: Store, recipe: Recipe, only_float32: bool) -> None:
        self.store, self.only_float32 = store, only_float32
        self.has_points = recipe.samples_like(store.recipe)
        self.streams = recipe.streams_shared_with(store.recipe)

    def reuse(self, video: Record) -> Reused:
        """What the store has for exactly these bytes."""
        old = self.store.record(video.id) if self.has_points and video.id in self.store else None
        if old is None or old.content_hash != video.content_hash or old.frames is None or old.duration is None:
            return Reused()
        names = self.streams if old.precision == "float32" or not self.only_float32 else []
        try:
            frame_index, timestamp = (self.store.read([old.id], name)[0] for name in ("frame_index", "timestamp"))
            # Copied now, a block at a time, so that damage is found while the video can still be decoded instead.
            rows = {name: Spool.copy_of(self.store.samples(old.id, name)) for name in names}
        except DamagedStoreError:
            return Reused()
        points = Points(old.frames, old.duration, frame_index, timestamp, old.patched_frames, old.decoding_version)
        return Reused(points, rows, cast(Precision, old.precision) if rows else "float32")

    def take_whole(self, video: Record) -> Outcome:
        """For a video whose file is gone. Its record comes as it is, since nothing newer is known."""
        try:
            old = self.store.record(video.id)
            points = (self.store.read([old.id], name)[0] for name in ("frame_index", "timestamp"))
            rows = {name: Spool.copy_of(self.store.samples(old.id, name)) for name in self.streams}
            return Outcome(replace(old, source=video.source), LazyFeatures(old.id, rows, *points))
        except (DamagedStoreError, UnknownVideoError) as error:
            return Outcome(replace(video, reason=f"the file is not there, and {error}"))
