"""Where features wait for a model: on the device, in memory, or in the store."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from framesift.models.qa.data.memory import place_for
from framesift.models.qa.nets.model import QaModel
from framesift.schemas import FramesiftError, Store, UsageError
from framesift.schemas.io import in_batches

PLACES = ("auto", "device", "memory", "stream")
NO_VIDEO = "\0"  # stands for the video of a question that is learned from its text alone. No id has this character
READ_BYTES = 128 * 2**20


class FeatureSource:
    """What a model reads of some videos. Where they are kept changes the speed, and never the numbers."""

    def __init__(
        self,
        store: Store,
        videos: Sequence[str],
        model: QaModel,
        device: torch.device,
        place: str = "auto",
        processes: int = 1,
    ) -> None:
        if place not in PLACES:
            raise UsageError(f"Features can't be kept in {place!r}. Choose from {', '.join(PLACES)}.")
        self.store, self.device, self.condense, self.samples = store, device, model.condense, model.samples
        self.rows = {video: row for row, video in enumerate(sorted(set(videos)))}
        stored = {name: torch.from_numpy(store.read(videos[:1], name, self.samples)) for name in model.streams}
        self.shapes = {name: self.condense(values).shape[1:] for name, values in stored.items()}
        stored_bytes = sum(2 * math.prod(values.shape[1:]) for values in stored.values())
        self.read_at_once = max(1, READ_BYTES // max(1, stored_bytes))
        self.video_bytes = 2 * sum(map(math.prod, self.shapes.values()))
        place = place if model.streams else "auto"  # with nothing to read, nothing has to be fetched ahead
        self.place = place_for(self.video_bytes * len(self.rows), device, processes) if place == "auto" else place
        self.kept = None if self.place == "stream" else self._read_all()

    @property
    def is_on_device(self) -> bool:
        return self.place == "device" or (self.place == "memory" and self.device.type == "cpu")

    def holds(self, store: Store, videos: Sequence[str], model: QaModel) -> bool:
        """Whether it has all that the model would read."""
        reads_alike = model.streams == list(self.shapes) and model.condense is self.condense
        reads_alike &= model.samples == self.samples
        return store is self.store and reads_alike and self.rows.keys() >= set(videos)

    def take(self, videos: Sequence[str]) -> dict[str, Tensor]:
        """Each stream as (video, sample, ...), wherever it is kept. NO_VIDEO gets zeros."""
        stand_in = next(iter(self.rows))
        taken = self._take_stored([stand_in if video == NO_VIDEO else video for video in videos])
        if gone := [row for row, video in enumerate(videos) if video == NO_VIDEO]:
            for values in taken.values():
                values[gone] = 0
        return taken

    def _take_stored(self, videos: Sequence[str]) -> dict[str, Tensor]:
        if self.kept is None:
            return {name: _joined(list(self._read(videos, name))) for name in self.shapes}
        rows = torch.tensor([self.rows[video] for video in videos])
        rows = rows.to(self.device, non_blocking=True) if self.is_on_device else rows
        return {name: values.index_select(0, rows) for name, values in self.kept.items()}

    def _read(self, videos: Sequence[str], name: str) -> Iterator[Tensor]:
        for some in in_batches(videos, self.read_at_once):
            yield self.condense(torch.from_numpy(self.store.read(some, name, self.samples)))

    def _read_all(self) -> dict[str, Tensor]:
        videos = list(self.rows)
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
            for slot, part in zip(values.split(self.read_at_once), self._read(videos, name), strict=False):
                slot.copy_(part)
        return kept


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)  # cat would copy a lone part
