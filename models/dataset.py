"""A store as a torch Dataset, for training loops of the user's own."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from framesift.schemas import Store, UsageError
from framesift.schemas.io import Location
from framesift.schemas.store.reader import as_store


class _Item(dict[str, Any]):
    """A type of its own, by which a DataLoader's default `collate_fn` finds ours."""


class Dataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Each item is a dict of the video's `id` and one tensor for each stream. Works in forked and spawned workers.

    `videos` fixes the order and may repeat, so it can be the video column of a question table.

    Timelines differ in length, so their items have a `mask` that is true for real samples, and a DataLoader's batch is
    padded with zeros to its longest. `samples` instead picks that many evenly from each video, and reads no others.
    """

    def __init__(
        self,
        store: Store | Location,
        videos: Iterable[str] | None = None,
        streams: Iterable[str] | None = None,
        dtype: torch.dtype = torch.float32,
        *,
        samples: int | None = None,
    ) -> None:
        self.store = as_store(store)
        videos, streams = ([names] if isinstance(names, str) else names for names in (videos, streams))
        self.ids = list(self.store if videos is None else map(self.store.resolve, videos))
        self.streams = list(self.store.recipe.streams if streams is None else streams)
        self.dtype, self.samples = dtype, samples
        if samples is not None and samples < 1:
            raise UsageError("`samples` must be at least 1.")
        if unknown := set(self.streams) - {*self.store.recipe.streams, "frame_index", "timestamp"}:
            raise UsageError(f"The store has no stream {min(unknown)!r}, only {', '.join(self.store.recipe.streams)}.")

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A DataLoader asks for a whole batch here, so that its videos are read side by side."""
        ids = [self.ids[index] for index in indices]
        tensors = {name: self._read(ids, name) for name in self.streams}
        if self.store.recipe.sampler.is_timeline:
            counts = torch.tensor([self.samples or self.store.sample_count(video) for video in ids])
            mask = torch.arange(int(counts.max())) < counts[:, None]
            for values in tensors.values():
                values[~mask] = 0
            tensors["mask"] = mask
        return [_Item({"id": video} | {name: rows[i] for name, rows in tensors.items()}) for i, video in enumerate(ids)]

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """A `collate_fn` that pads. It is needed only behind a wrapper that makes items of its own."""

        def join(values: list[Any]) -> Any:
            if not isinstance(values[0], torch.Tensor) or not values[0].ndim:
                return default_collate(values)
            return values[0]._base if _are_rows_of_one(values) else pad_sequence(values, batch_first=True)

        return {name: join([item[name] for item in items]) for name in items[0]}

    def _read(self, ids: list[str], name: str) -> torch.Tensor:
        values = torch.from_numpy(self.store.read(ids, name, self.samples))
        if name not in self.store.recipe.streams:
            return values
        return _in_shared_memory(values, self.dtype) if get_worker_info() and len(ids) > 1 else values.to(self.dtype)


def _in_shared_memory(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Where a loader process must put a batch anyway. Fresh memory costs as much as reading, so it is taken once."""
    storage = torch.UntypedStorage._new_shared(values.numel() * dtype.itemsize)  # as in torch's own `collate_fn`
    return torch.empty(0, dtype=dtype).set_(storage, 0, values.shape).copy_(values)  # type: ignore[call-overload]


def _are_rows_of_one(values: Sequence[torch.Tensor]) -> bool:
    """Then the batch is there already, and stacking would take as long again as converting did."""
    whole = values[0]._base
    if whole is None or whole.shape != (len(values), *values[0].shape) or any(row.requires_grad for row in values):
        return False
    return all(row._base is whole and row.is_set_to(own) for row, own in zip(values, whole, strict=True))


default_collate_fn_map[_Item] = lambda items, collate_fn_map: Dataset.collate(items)
