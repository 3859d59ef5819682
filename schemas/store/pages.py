"""Many records, kept as compressed as their files are. Only the columns and pages that are asked for are decoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.store.records import PAGE_RECORDS, SCHEMA, STATUSES, RecordFile, as_column, numbers

FEW_RECORDS = 4096  # a file with no more is decoded at once
PASSES = 16  # the most over each page, to go through records that lie in another order


@dataclass(frozen=True, eq=False)
class Page:
    source: pa.Table | RecordFile
    number: int = 0
    file: str = ""

    def __len__(self) -> int:
        return self.source.page_sizes[self.number] if isinstance(self.source, RecordFile) else len(self.source)

    def read(self, names: Sequence[str] = SCHEMA.names) -> pa.Table:
        if not isinstance(self.source, RecordFile):
            return self.source.select(names)
        try:
            return self.source.read(names, self.number)
        except ValueError as error:
            raise damage_in(self.file, error) from error


def pages_of(file: RecordFile, name: str) -> list[Page]:
    """Raises ValueError when the file is damaged."""
    if sum(file.page_sizes) <= FEW_RECORDS:
        return [Page(file.read())]
    file.check()
    return [Page(file, number, name) for number in range(len(file.page_sizes))]


def damage_in(file: str, error: ValueError) -> DamagedStoreError:
    return DamagedStoreError(f"{file} is damaged ({error}). Run `framesift verify --repair` on the store.")


class Pages:
    """A record's place is its number, counted through all the pages."""

    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages = list(pages) or [Page(pa.Table.from_batches([], SCHEMA))]
        self.starts = np.cumsum([0, *map(len, self.pages)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.concat_tables(page.read([name]) for page in self.pages)[name]

    def numbers(self, name: str, dtype: str = "int64") -> np.ndarray:
        return np.concatenate([numbers(page.read([name])[name], dtype) for page in self.pages])

    def statuses(self) -> np.ndarray:
        """Each as its place in `STATUSES`."""
        codes = [np.empty(0, np.int8)]
        for page in self.pages:
            for chunk in page.read(["status"])["status"].dictionary_encode().chunks:
                found = np.array([STATUSES.index(status) for status in chunk.dictionary.to_pylist()], np.int8)
                codes.append(found[numbers(pa.chunked_array([chunk.indices]))])
        return np.concatenate(codes)

    def page_of(self, places: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.starts, places, "right") - 1

    def take(self, places: np.ndarray, names: Sequence[str] = SCHEMA.names) -> pa.Table:
        order = np.argsort(places, kind="stable")
        ascending = places[order]
        bounds = np.searchsorted(ascending, self.starts)
        parts = [
            page.read(names).take(as_column(ascending[first:last] - start))
            for page, start, first, last in zip(self.pages, self.starts, bounds, bounds[1:], strict=False)
            if first < last
        ]
        table = pa.concat_tables(parts) if parts else pa.Table.from_batches([], SCHEMA).select(names)
        return table if np.array_equal(ascending, places) else table.take(as_column(np.argsort(order)))

    def batches(self, places: np.ndarray, names: Sequence[str] = SCHEMA.names) -> Iterator[pa.Table]:
        step = batch_size(len(places))
        return (self.take(places[start : start + step], names) for start in range(0, len(places), step))


def batch_size(records: int) -> int:
    return PAGE_RECORDS * max(records // (PASSES * PAGE_RECORDS), 1)
