"""Going back to a stored video's file, for its saliency curve and the very frames that the store's features show."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.pool import ThreadPool

import numpy as np

from framesift.pipeline.decoding.corrections.versions import OutdatedError
from framesift.pipeline.decoding.reading import Points
from framesift.pipeline.inputs.clips import fetched_video
from framesift.pipeline.inputs.files import Source, from_storable, storable
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.sources import describe
from framesift.pipeline.inputs.stored import moved_to
from framesift.pipeline.preview import Sampling, read_picked, sample_file
from framesift.schemas import BadVideoError, Record, Store
from framesift.schemas.clips import file_of
from framesift.schemas.io import Location, absolute, explain, is_expected

ANSWER_SECONDS = 20.0  # for a server to say whether it has a file
MOST_FRAMES, MOST_BYTES = 200_000, 2 * 10**9  # the curve needs every frame, so these bound the wait


class NoFramesError(Exception):
    """A stored video's frames can't be shown. The message says why."""


class Originals:
    """The files of a store's videos: where they were found, or below `root` if the collection has moved."""

    def __init__(self, store: Store, root: Location | None = None) -> None:
        self.store = store
        known = store.index.where(columns=["id", "source"])
        self.urls = dict(zip(known["id"].to_pylist(), map(from_storable, known["source"].to_pylist()), strict=True))
        if root is not None:
            self.urls = moved_to(self.urls, absolute(root).rstrip("/"))
        self.silent_servers: set[str] = set()

    def sampling(self, video: str, pictures: int) -> Sampling:
        """At the store's own points, with at most so many pictures. Raises `NoFramesError` if the file has changed."""
        record = self.store.record(video)
        if (record.frames or 0) > MOST_FRAMES or record.size > MOST_BYTES:
            raise NoFramesError("It is too long to decode for a preview. `framesift sample --plot` draws it.")
        with self._footage(record) as footage:
            return self._decode(footage, record, pictures)

    def picture(self, video: str, frame: int | None) -> np.ndarray:
        """One frame of a video of any length. Raises as `sampling` does."""
        record = self.store.record(video)
        with self._footage(record) as footage:
            point = Points(record.frames or 0, 0, np.array([frame]), np.zeros(1), record.patched_frames)
            try:
                return read_picked(footage, point)[1][0]
            except OutdatedError:
                raise NoFramesError("It now decodes to other frames than it had.") from None

    @contextmanager
    def _footage(self, record: Record) -> Iterator[Footage]:
        url = self.urls[record.id]
        if record.content_hash is None or record.frames is None:
            raise NoFramesError("Its features were imported, so the store knows no file for it.")
        changed = NoFramesError(f"{storable(url)} has changed since it was extracted, so its frames are not shown.")
        try:
            if (file := self._describe(file_of(url), record.version)) is None:
                raise NoFramesError(f"{storable(url)} was not found. If it moved, give the videos' folder as --root.")
            if file.size and record.size and file.size != record.size:  # which saves fetching it
                raise changed
            with fetched_video(url, file.version) as (footage, content):
                if content.content_hash != record.content_hash:
                    raise changed
                yield footage
        except BadVideoError as error:
            raise NoFramesError(f"It can't be decoded now: {error}.") from error
        except Exception as error:
            if not is_expected(error):
                raise
            raise NoFramesError(f"It can't be read now: {explain(error)}") from error

    def _describe(self, url: str, listed: str) -> Source | None:
        """Cloud clients wait minutes for a silent server, and would do so again for each of its files."""
        server = url.partition("://")[2].partition("/")[0]
        if server not in self.silent_servers:
            # Unlike an executor's, this pool's thread holds up neither this call nor the program's exit.
            with suppress(multiprocessing.TimeoutError, TimeoutError), ThreadPool(1) as thread:
                return thread.apply_async(describe, [url, listed]).get(ANSWER_SECONDS)
            self.silent_servers.add(server)
        raise NoFramesError(f"{storable(url)} is out of reach: its storage gives no answer.")

    def _decode(self, footage: Footage, record: Record, pictures: int) -> Sampling:
        frame_index, timestamp = (self.store.read([record.id], name)[0] for name in ("frame_index", "timestamp"))
        found = sample_file(footage, self.store.recipe.sampler, pictures)
        if found.frames != record.frames:
            raise NoFramesError(f"It now decodes to {found.frames:,} frames, not the {record.frames:,} that it had.")
        if np.array_equal(found.frame_index, frame_index):
            return found
        # Another build of FFmpeg can round differently, and so move a point.
        points = Points(found.frames, record.duration or 0, frame_index, timestamp)
        _, picked = read_picked(footage, points, pictures)
        return replace(found, frame_index=frame_index, timestamp=timestamp, pictures=picked)
