"""What a store knows about some videos of a collection. Millions are compared a batch at a time, by hashes."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from framesift.pipeline.inputs.collection import Collection
from framesift.pipeline.inputs.files import Source, storable
from framesift.pipeline.inputs.frame_folders.rates import without_rate
from framesift.schemas import Record
from framesift.schemas.io import hashes_of
from framesift.schemas.store.folding import has_status
from framesift.schemas.store.index import Index
from framesift.schemas.store.records import from_table


@dataclass
class Known:
    """Records by id."""

    features: dict[str, Record] = field(default_factory=dict)  # stored, damaged or removed
    rejections: dict[str, Record] = field(default_factory=dict)
    pending: dict[str, Record] = field(default_factory=dict)
    # Those whose files are not in the collection, by their names and sizes.
    left_behind: dict[tuple[str, int], list[Record]] = field(default_factory=lambda: defaultdict(list))


class Catalogue:
    """Finds a store's records by id, by source, or by a file's name and size."""

    def __init__(self, index: Index, collection: Collection) -> None:
        self.index = index
        columns = index.values(["id", "source"])
        keys = hashes_of(key for video_id, source in columns for key in (video_id, source, without_rate(source)))
        ids, sources, sources_without_rate = keys.reshape(-1, 3).T
        listed = collection.listed if len(keys) else ()
        our_keys = hashes_of(key for video_id, url, _, _ in listed for key in (video_id, storable(url)))
        our_ids, our_sources = our_keys.reshape(-1, 2).T
        is_settled, is_named = ~has_status(index.statuses, "pending"), is_among(ids, our_ids)
        self.has_same_ids = bool(is_named[is_settled].all() and is_among(our_ids, ids[is_settled]).all())
        self.is_left_behind = is_settled & ~is_named & ~is_among(sources, our_sources)

        left = np.flatnonzero(self.is_left_behind)
        tables = index.log.batches(index.holding[left], ["source", "size"])
        files = (zip(table["source"].to_pylist(), table["size"].to_pylist(), strict=True) for table in tables)
        self.by_name = _Lookup(hashes_of(name_and_size(*file) for some in files for file in some), left)
        self.ids = ids.copy()  # a view would keep all the keys in memory
        self.by_id, self.by_source = _Lookup(ids), _Lookup(sources_without_rate)

    def about(self, videos: Sequence[tuple[str, Source]]) -> Known:
        """All the records that could be theirs."""
        found = [self.by_id.find(video_id for video_id, _ in videos)]
        if not self.has_same_ids:
            found.append(self.by_source.find(without_rate(storable(file.url)) for _, file in videos))
            found.append(self.by_name.find(name_and_size(storable(file.url), file.size) for _, file in videos))
        positions = self.by_id.at(self.ids[np.concatenate(found)])  # with the other records of those ids
        known = Known()
        kinds = {"rejected": known.rejections, "pending": known.pending}
        records = from_table(self.index.log.take(self.index.holding[positions]))
        for record, is_left_behind in zip(records, self.is_left_behind[positions].tolist(), strict=True):
            kinds.get(record.status, known.features)[record.id] = record
            if is_left_behind:
                known.left_behind[name_and_size(record.source, record.size)].append(record)
        return known

    def pending_besides(self, ids: Iterable[str]) -> Iterable[Record]:
        is_wanted = has_status(self.index.statuses, "pending")
        if is_wanted.any():
            is_wanted &= ~is_among(self.ids, hashes_of(ids))
        return self.index.at(self.index.holding[is_wanted])


def name_and_size(source: str, size: int) -> tuple[str, int]:
    return posixpath.basename(source), size


def is_among(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """In less memory than `np.isin`."""
    if not len(others):
        return np.zeros(len(hashes), bool)
    ordered = np.sort(others)
    return ordered.take(ordered.searchsorted(hashes), mode="clip") == hashes


class _Lookup:
    def __init__(self, hashes: np.ndarray, positions: np.ndarray | None = None) -> None:
        order = np.argsort(hashes)
        self.hashes, self.positions = hashes[order], order if positions is None else positions[order]

    def find(self, keys: Iterable[Hashable]) -> np.ndarray:
        return self.at(hashes_of(keys if len(self.hashes) else ()))

    def at(self, hashes: np.ndarray) -> np.ndarray:
        """The positions of all that have any of them, ascending."""
        wanted = np.unique(hashes)
        ends = self.hashes.searchsorted(wanted, "right")
        counts = ends - self.hashes.searchsorted(wanted)
        joined_ranges = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())  # one for each hash
        return np.sort(self.positions[joined_ranges])
