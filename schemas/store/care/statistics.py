"""A store in figures: why videos were rejected, how long the rest are, and what their features look like."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from framesift.schemas.errors import DamagedStoreError
from framesift.schemas.io import ahead
from framesift.schemas.store.reader import Store

Item = TypeVar("Item")

MOST_VIDEOS, MOST_VALUES = 200, 2**26  # read of each stream
MOST_SAMPLES = 32  # of a timeline, spread evenly over it
NUMBER = re.compile(r"(\d+(?:,\d{3})*)")


def seeded_sample(items: Iterable[Item], count: int) -> list[Item]:
    """The same for the same items, and in their order."""
    everything = list(items)
    chosen = random.Random(0).sample(range(len(everything)), min(count, len(everything)))
    return [everything[position] for position in sorted(chosen)]


def rejects_by_reason(store: Store) -> list[tuple[str, list[str]]]:
    """Each reason with its videos, commonest first. Reasons that differ only in a number are one, with N for it."""
    groups: dict[tuple[str, ...], tuple[set[str], list[str]]] = defaultdict(lambda: (set(), []))
    for video_id, reason in store.index.rejections().items():
        reasons, ids = groups[tuple(NUMBER.split(reason)[::2])]
        reasons.add(reason)
        ids.append(video_id)
    named = [(_in_common(reasons), ids) for reasons, ids in groups.values()]
    return sorted(named, key=lambda group: (-len(group[1]), group[0]))


def durations(store: Store) -> np.ndarray:
    """Of the stored videos, in seconds. Imported ones have none."""
    seconds = store.index.where("stored", columns=["duration"])["duration"].drop_null().to_numpy()
    return seconds[np.isfinite(seconds)]


@dataclass(frozen=True, eq=False)
class StreamSurvey:
    """One stream of a sample of videos."""

    values: np.ndarray  # each that occurs, ascending
    counts: np.ndarray  # how often
    strength: dict[str, float]  # each video's root mean square
    constant_channels: int  # those with one value throughout
    damaged: list[str]  # videos that couldn't be read, and so are left out

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.counts))

    @property
    def deviation(self) -> float:
        return math.sqrt(np.average((self.values - self.mean) ** 2, weights=self.counts))

    @property
    def share_of_zeros(self) -> float:
        return float(self.counts[self.values == 0].sum() / self.counts.sum())


def survey_stream(store: Store, stream: str) -> StreamSurvey:
    shape, sampler = store.recipe.streams[stream].shape, store.recipe.sampler
    samples = MOST_SAMPLES if sampler.is_timeline else sampler.samples
    affordable = max(1, MOST_VALUES // (samples * math.prod(shape)))
    ids = seeded_sample(store, min(MOST_VIDEOS, affordable))

    def read(video_id: str) -> np.ndarray | None:
        try:
            return store.read([video_id], stream, min(samples, store.sample_count(video_id))).reshape(-1, shape[-1])
        except DamagedStoreError:
            return None

    # float16 has so few values that counting each gives exact figures in constant memory.
    counts, strength, damaged = np.zeros(2**16, np.int64), {}, []
    lowest, highest = np.full(shape[-1], np.inf), np.full(shape[-1], -np.inf)
    for video_id, features in zip(ids, ahead(read, ids, depth=8), strict=True):
        if features is None:
            damaged.append(video_id)
            continue
        counts += np.bincount(features.view(np.uint16).ravel(), minlength=2**16)
        wide = features.astype(np.float32)
        strength[video_id] = math.sqrt(np.square(wide).mean())
        lowest, highest = np.minimum(lowest, wide.min(0)), np.maximum(highest, wide.max(0))
    present = np.flatnonzero(counts)
    values = present.astype(np.uint16).view(np.float16).astype(float)
    order = np.argsort(values)
    return StreamSurvey(values[order], counts[present][order], strength, int((lowest == highest).sum()), damaged)


def _in_common(reasons: Iterable[str]) -> str:
    parts: Iterable[Sequence[str]] = zip(*map(NUMBER.split, reasons), strict=True)
    return "".join(versions[0] if len(set(versions)) == 1 else "N" for versions in parts)
