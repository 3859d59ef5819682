"""`duplicates`: the groups of videos that show the same footage."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import Location
from framesift.schemas.recipe import Recipe
from framesift.schemas.similarity.pairs import leaders, near_pairs
from framesift.schemas.similarity.sketches import sketch
from framesift.schemas.similarity.vectors import main_stream
from framesift.schemas.store.reader import Store, as_store

FEWEST_NUMBERS = 64  # in a sample; fewer agree by chance

OnProgress = Callable[[int, int], None]


def duplicates(
    store: Store | Location, other: Store | Location | None = None, *, on_progress: OnProgress | None = None
) -> list[list[str]]:
    """Groups of ids, sorted. With `other`, each group is one video of `store`, and then its copies in `other`."""
    store = as_store(store)
    other = store if other is None else as_store(other)
    if other.folder.url == store.folder.url:
        return copies_among(store, list(store), on_progress)
    groups = _groups(
        [(store, list(store)), (other, list(other))], _shared_stream(store.recipe, other.recipe), on_progress
    )
    return sorted([video, *theirs] for ours, theirs in groups if theirs for video in ours)


def copies_among(store: Store, ids: Iterable[str], on_progress: OnProgress | None = None) -> list[list[str]]:
    return sorted(group for (group,) in _groups([(store, ids)], main_stream(store.recipe), on_progress))


def _shared_stream(ours: Recipe, theirs: Recipe) -> str:
    for name in (main_stream(ours), *ours.streams):
        if name in theirs.streams and ours.streams[name].identity() == theirs.streams[name].identity():
            return name
    raise FramesiftError(
        f"The stores have no stream in common ({'; '.join(ours.differences(theirs)[:3])}), so their features can't be "
        "compared. Extract one's videos again with the other's recipe, which `framesift info` shows."
    )


def _groups(
    chosen: Sequence[tuple[Store, Iterable[str]]], stream: str, on_progress: OnProgress | None
) -> list[list[list[str]]]:
    """Each group has a list of ids for each store."""
    stores, tables = [store for store, _ in chosen], [_by_row(store, ids) for store, ids in chosen]
    ids, facts = [table["id"].to_pylist() for table in tables], pa.concat_tables(tables)
    first: dict[str, int] = {}
    hashes = enumerate(facts["content_hash"].to_pylist())
    pairs = np.array([(first.setdefault(content, n), n) for n, content in hashes if content], int).reshape(-1, 2)
    shape = stores[0].recipe.streams[stream].shape
    if len(facts) > 1 and math.prod(shape) >= FEWEST_NUMBERS:
        tell = on_progress or (lambda done, total: None)
        sketches = sketch(list(zip(stores, ids, strict=True)), stream, lambda done: tell(done, len(facts)))
        pairs = np.vstack([pairs, near_pairs(sketches, facts["duration"].to_numpy(), math.prod(shape[:-1]) > 1)])

    groups: dict[int, list[list[str]]] = defaultdict(lambda: [[] for _ in stores])
    videos = ((side, video) for side, some in enumerate(ids) for video in some)
    for leader, (side, video) in zip(leaders(len(facts), pairs).tolist(), videos, strict=True):
        groups[leader][side].append(video)
    return [list(map(sorted, group)) for group in groups.values() if sum(map(len, group)) > 1]


def _by_row(store: Store, ids: Iterable[str]) -> pa.Table:
    stored = store.index.where("stored", columns=["id", "row", "content_hash", "duration"])
    return stored.filter(pc.is_in(stored["id"], pa.array(list(ids), pa.large_string()))).sort_by("row")
