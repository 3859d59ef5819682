"""Long sequences in little memory: a million records take gigabytes as objects, and megabytes compressed."""

import heapq
import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from framesift.schemas.io.threads import in_batches

Item = TypeVar("Item")

BLOCK, RUN = 2**9, 2**16  # items that are compressed together, and that are sorted together


class Shelf(Generic[Item]):
    """A list that can only grow and be gone through."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._blocks: list[tuple[bytes, int]] = []
        self._loose: list[Item] = []
        self.extend(items)

    def __len__(self) -> int:
        return BLOCK * len(self._blocks) + len(self._loose)

    def __iter__(self) -> Iterator[Item]:
        for block, size in self._blocks:
            yield from pickle.loads(pa.decompress(block, size, "zstd"))
        yield from self._loose

    def append(self, item: Item) -> None:
        self._loose.append(item)
        if len(self._loose) == BLOCK:
            plain, self._loose = pickle.dumps(self._loose), []
            self._blocks.append((pa.compress(plain, "zstd").to_pybytes(), len(plain)))

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)


def in_order(items: Iterable[Item], key: Callable[[Item], Any] = lambda item: item) -> Iterator[Item]:
    """As `sorted`, with most of the items on shelves."""
    return heapq.merge(*(Shelf(sorted(run, key=key)) for run in in_batches(items, RUN)), key=key)


def hashes_of(keys: Iterable[Hashable]) -> np.ndarray:
    """Eight bytes that stand for each, in this process."""
    return np.fromiter(map(hash, keys), np.int64)
