"""What a new store can take over from an earlier one: its videos, sample points and unchanged streams."""

import logging
import posixpath
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from framesift.pipeline.decoding.reading import Points
from framesift.pipeline.inputs.collection import Collection, common_parent
from framesift.pipeline.inputs.sources import SourceFile, describe_all, from_storable, storable
from framesift.schemas.errors import DamagedStoreError, FramesiftError
from framesift.schemas.io.locations import Location, absolute
from framesift.schemas.recipe import Recipe
from framesift.schemas.store.header import Precision
from framesift.schemas.store.reader import Store
from framesift.schemas.store.records import Record

log = logging.getLogger("framesift")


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


def videos_of(store: Store, root: Location | None, skip_missing: bool) -> Collection:
    """Every video that a store knows of, where it was found, or below `root` if the collection has moved."""
    known = store.index.records("stored", "rejected", "damaged", "pending")
    sources = {video.id: from_storable(video.source) for video in known}
    urls = sources if root is None else moved_to(sources, absolute(root).rstrip("/"))
    files = dict(zip(urls, describe_all(list(urls.values())), strict=True))
    if not any(files.values()):
        example = f", such as {storable(next(iter(urls.values())))}" if urls else ""
        raise FramesiftError(
            f"None of the videos of {store.folder} can be found{example}. Give their folder as --root."
        )
    if skip_missing:
        if lost := {video_id for video_id, file in files.items() if file is None}:
            log.warning("Left out, because their files are gone: %d of the videos, such as %r.", len(lost), min(lost))
        return Collection({video_id: file for video_id, file in files.items() if file}, left_out=lost)
    # A lost file is planned all the same, so that the job reports it, unless it was no good anyway.
    had_features = {video.id for video in known if video.row is not None}
    rejected = {video.id for video in known if video.status == "rejected" and video.id not in had_features}
    return Collection({i: file or SourceFile(urls[i], 0, "") for i, file in files.items() if file or i not in rejected})


def moved_to(sources: dict[str, str], root: str) -> dict[str, str]:
    """A video is at its id below the root; or, where ids came from a table, at its path below the common folder."""
    if all(source.endswith(f"/{from_storable(video_id)}") for video_id, source in sources.items()):
        return {video_id: f"{root}/{from_storable(video_id)}" for video_id in sources}
    old_root = common_parent({posixpath.dirname(source) for source in sources.values()})
    return {video_id: root + source.removeprefix(old_root) for video_id, source in sources.items()}
