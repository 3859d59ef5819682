"""What a new store can take over from an earlier one: its videos, sample points and unchanged streams."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from framesift.pipeline.decoding.reading import Points
from framesift.pipeline.listing import Collection
from framesift.pipeline.sources import SourceFile, describe_all, storable
from framesift.schemas.errors import DamagedStoreError, FramesiftError
from framesift.schemas.header import Precision
from framesift.schemas.recipe import Recipe
from framesift.schemas.records import Record
from framesift.schemas.storage import Location, absolute
from framesift.schemas.store import Store


@dataclass(frozen=True)
class Reused:
    points: Points | None = None
    streams: dict[str, np.ndarray] = field(default_factory=dict)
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
            rows = {name: self.store.read([old.id], name)[0] for name in ("frame_index", "timestamp", *names)}
        except DamagedStoreError:
            return Reused()
        points = Points(old.frames, old.duration, rows.pop("frame_index"), rows.pop("timestamp"))
        return Reused(points, rows, cast(Precision, old.precision) if rows else "float32")


def videos_of(store: Store, root: Location | None) -> Collection:
    """Every video that a store knows of, where it was found, or below `root` if the collection has moved."""
    known = store.index.records("stored", "rejected", "damaged", "pending")
    urls = {video.id: video.source if root is None else f"{absolute(root).rstrip('/')}/{video.id}" for video in known}
    files = dict(zip(urls, describe_all(list(urls.values())), strict=True))
    if not any(files.values()):
        example = f", such as {storable(next(iter(urls.values())))}" if urls else ""
        raise FramesiftError(
            f"None of the videos of {store.folder} can be found{example}. Give their folder as --root."
        )
    # A lost file is planned all the same, so that the job reports it, unless it was no good anyway.
    rejected = {video.id for video in known if video.status == "rejected"}
    return Collection({i: file or SourceFile(urls[i], 0, "") for i, file in files.items() if file or i not in rejected})
