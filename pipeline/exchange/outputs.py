"""What all formats of an export share: features in batches, and files that appear whole and displace no others."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from framesift.pipeline.exchange.hdf5 import BATCH_BYTES
from framesift.schemas import FramesiftError, Store
from framesift.schemas.features import in_blocks
from framesift.schemas.io import Folder, ahead, scratch_folder

Batches = Iterator[tuple[Sequence[str], dict[str, Any]]]  # ids; and by stream, a float32 array for each


@dataclass(frozen=True)
class Export:
    store: Store
    out: Folder
    cells: bool  # or else each sample is averaged to its channels
    overwrite: bool
    on_progress: Callable[[int, int], None] | None

    def batches(self, ids: Sequence[str]) -> Batches:
        done = 0
        for some, streams in ahead(
            self._read, self._in_batches(ids), 1 if self.store.recipe.sampler.is_timeline else 2
        ):
            yield some, streams
            done += len(some)
            if self.on_progress:
                self.on_progress(done, len(ids))

    def in_the_way(self, name: str) -> FramesiftError:
        return FramesiftError(
            f"{self.out}/{name} exists, and is not from this export. Name another folder, or add --overwrite."
        )

    def scratch(self) -> AbstractContextManager[Path]:
        """Where files are made, so that they get their names only when they are whole."""
        if self.out.is_local:
            Path(self.out.url).mkdir(parents=True, exist_ok=True)
        return scratch_folder(self.out.url if self.out.is_local else None)

    def move_in(self, scratch: Path, names: Sequence[str]) -> None:
        for name in names if self.overwrite else ():  # all first, so that a kill can't leave half of each export
            self.out.delete(name)
        for name in names:
            filesystem, target = self.out.locate(name)
            os.replace(scratch / name, target) if self.out.is_local else filesystem.put_file(
                str(scratch / name), target
            )

    def _in_batches(self, ids: Sequence[str]) -> Iterator[Sequence[str]]:
        sample_bytes = 4 * sum(math.prod(stream.shape) for stream in self.store.recipe.streams.values())
        start, size = 0, 0
        for end, video in enumerate(ids, 1):
            size += self.store.sample_count(video) * sample_bytes
            if size >= BATCH_BYTES or end - start == 1024 or end == len(ids):
                yield ids[start:end]
                start, size = end, 0

    def _read(self, ids: Sequence[str]) -> tuple[Sequence[str], dict[str, Any]]:
        return ids, {name: self._read_stream(ids, name) for name in self.store.recipe.streams}

    def _read_stream(self, ids: Sequence[str], name: str) -> Any:
        cell_axes = tuple(range(-len(self.store.recipe.streams[name].shape), -1))

        def converted(values: np.ndarray) -> np.ndarray:
            return (
                values.astype(np.float32) if self.cells or not cell_axes else values.astype(np.float32).mean(cell_axes)
            )

        if self.store.recipe.sampler.is_timeline:  # a grid shrinks before the next block is read
            return [np.concatenate([*map(converted, in_blocks(self.store.samples(video, name)))]) for video in ids]
        return converted(self.store.read(ids, name))
