"""What all formats of an export share: features in batches, and files that appear whole and displace no others."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from framesift.schemas import FramesiftError, Store
from framesift.schemas.features import Samples, in_blocks
from framesift.schemas.io import Folder, ahead, scratch_folder

BATCH_BYTES, BATCH_VIDEOS = 2**25, 1024

Batch = tuple[Sequence[str], dict[str, Sequence[Samples]]]  # ids; and by stream, each video's features as stored


@dataclass(frozen=True)
class Export:
    store: Store
    out: Folder
    cells: bool  # or else each sample is averaged to its channels
    overwrite: bool
    on_progress: Callable[[int, int], None] | None

    def batches(self, ids: Sequence[str]) -> Iterator[Batch]:
        done = 0
        for some, streams in ahead(self._read, self._in_batches(ids)):
            yield some, streams
            done += len(some)
            if self.on_progress:
                self.on_progress(done, len(ids))

    def shape_of(self, video: Samples) -> tuple[int, ...]:
        return video.shape if self.cells else (video.shape[0], video.shape[-1])

    def converted(self, video: Samples) -> Iterator[np.ndarray]:
        """As float32, a few samples at a time."""
        for block in in_blocks(video):
            wide = block.astype(np.float32)
            yield wide if wide.shape[1:] == self.shape_of(video)[1:] else wide.mean(tuple(range(1, wide.ndim - 1)))

    def in_the_way(self, name: str) -> FramesiftError:
        return FramesiftError(
            f"{self.out}/{name} exists, and is not from this export. Name another folder, or add --overwrite."
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Where files are made, so that they get their names only when they are whole."""
        if self.out.is_local:
            Path(self.out.url).mkdir(parents=True, exist_ok=True)
        with scratch_folder(self.out.url if self.out.is_local else None) as folder:
            try:
                yield folder
            except RuntimeError as error:  # which is how h5py and torch report a failed write
                cause = str(error).splitlines()[0]
                raise FramesiftError(f"Can't write to {self.out}; is its disk full? ({cause})") from error

    def move_in(self, scratch: Path, names: Sequence[str]) -> None:
        if self.overwrite:
            for name in names:  # all first, so that a kill can't leave half of each export
                self.out.delete(name)
        for name in names:
            filesystem, target = self.out.locate(name)
            move = os.replace if self.out.is_local else filesystem.put_file
            move(str(scratch / name), target)

    def _in_batches(self, ids: Sequence[str]) -> Iterator[Sequence[str]]:
        sample_bytes = 4 * sum(math.prod(stream.shape) for stream in self.store.recipe.streams.values())
        start, size = 0, 0
        for end, video in enumerate(ids, 1):
            size += self.store.sample_count(video) * sample_bytes
            if size >= BATCH_BYTES or end - start == BATCH_VIDEOS or end == len(ids):
                yield ids[start:end]
                start, size = end, 0

    def _read(self, ids: Sequence[str]) -> Batch:
        """A timeline is read only later, as it is sliced."""
        store, streams = self.store, self.store.recipe.streams
        if store.recipe.sampler.is_timeline:
            return ids, {name: [store.samples(video, name) for video in ids] for name in streams}
        return ids, {name: list(store.read(ids, name)) for name in streams}
