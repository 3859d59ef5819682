"""Where features wait during training: on the device, in memory, or in the store."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from framesift.models.resources import usable_memory
from framesift.schemas import FramesiftError, Store, UsageError

PLACES = ("auto", "device", "memory", "stream")
SHARE_OF_MEMORY = 0.5  # the rest is for the model, its batches and everyone else
READ_BYTES = 128 * 2**20


class Features:
    """Some streams of some videos. Where they are kept changes the speed, and never the numbers."""

    def __init__(
        self, store: Store, videos: Sequence[str], streams: Sequence[str], device: torch.device, place: str = "auto"
    ) -> None:
        if place not in PLACES:
            raise UsageError(f"Features can't be kept in {place!r}. Choose from {', '.join(PLACES)}.")
        self.store, self.device = store, device
        self.rows = {video: row for row, video in enumerate(sorted(set(videos)))}
        self.shapes = {name: (store.recipe.sampler.samples, *store.recipe.streams[name].shape) for name in streams}
        self.video_bytes = 2 * sum(map(math.prod, self.shapes.values()))
        self.place = _place_for(self.video_bytes * len(self.rows), device) if place == "auto" else place
        self.kept = None if self.place == "stream" else self._read_all()

    @property
    def is_on_device(self) -> bool:
        return self.place == "device" or (self.place == "memory" and self.device.type == "cpu")

    def take(self, videos: Sequence[str]) -> dict[str, Tensor]:
        """Each stream as (video, sample, ...), wherever it is kept."""
        if self.kept is None:
            return {name: torch.from_numpy(self.store.read(videos, name)) for name in self.shapes}
        rows = torch.tensor([self.rows[video] for video in videos])
        rows = rows.to(self.device, non_blocking=True) if self.is_on_device else rows
        return {name: values.index_select(0, rows) for name, values in self.kept.items()}

    def _read_all(self) -> dict[str, Tensor]:
        videos, step = list(self.rows), max(1, READ_BYTES // self.video_bytes)
        where = self.device if self.is_on_device else "cpu"
        try:
            kept = {
                name: torch.empty(len(videos), *shape, dtype=torch.float16, device=where)
                for name, shape in self.shapes.items()
            }
        except RuntimeError as error:
            size = self.video_bytes * len(videos) / 1e9
            raise FramesiftError(
                f"{size:.1f} GB of features don't fit in {self.place}. Use --features stream."
            ) from error
        for name, values in kept.items():
            for start in range(0, len(videos), step):
                values[start : start + step] = torch.from_numpy(self.store.read(videos[start : start + step], name))
        return kept


def _place_for(size: int, device: torch.device) -> str:
    if device.type == "cuda" and size < SHARE_OF_MEMORY * torch.cuda.mem_get_info(device)[0]:
        return "device"
    return "memory" if size < SHARE_OF_MEMORY * usable_memory() else "stream"
