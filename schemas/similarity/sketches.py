"""What `duplicates` keeps of a video: how it looks on the whole, and how it changes."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from framesift.schemas.io import ahead
from framesift.schemas.similarity.vectors import unit
from framesift.schemas.store.reader import Block, Store

MOST_STEPS = 16  # more samples are averaged into so many shares, which a trim moves little
WIDTH, LOOK_WIDTH, COURSE_WIDTH = 2048, 128, 256  # the most numbers in a step, a look and a course
WAVES = 4  # the slowest ones, which make up a course


@dataclass(frozen=True, eq=False)
class Sketches:
    """Each has a row for each video."""

    steps: np.ndarray  # how many of `changes` it has; the rest are zeros
    looks: np.ndarray  # the mean of its steps, of length 1
    unrest: np.ndarray  # their mean squared distance from that
    courses: np.ndarray  # its slow changes as one short vector, for finding candidates
    changes: np.ndarray  # (video, step, number) as int8, mapped from a temporary file: each step less the mean


def sketch(videos: Sequence[tuple[Store, Sequence[str]]], stream: str, on_progress: Callable[[int], None]) -> Sketches:
    """Each store's ids must be in the order of their rows. `on_progress` gets the number that are done."""
    length = min(max(store.sample_count(video) for store, ids in videos for video in ids), MOST_STEPS)
    batches = (batch for store, ids in videos for batch in _steps(store, stream, ids, length))
    small, done = [], 0
    with tempfile.TemporaryFile() as file:
        for *rest, changes in ahead(lambda batch: _sketch(*batch), batches):
            small.append(rest)
            file.write(changes.tobytes())
            on_progress(done := done + len(changes))
        file.flush()
        mapped = np.memmap(file, np.int8, "r", shape=(done, *changes.shape[1:]))
    steps, looks, unrest, courses = map(np.concatenate, zip(*small, strict=True))
    return Sketches(steps, looks, unrest, courses, mapped)


def _steps(store: Store, stream: str, ids: Iterable[str], length: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some whole videos at a time: their numbers of steps, and (video, step, number)."""

    def summed(block: Block) -> tuple[np.ndarray, np.ndarray, bool]:
        counts = np.array([store.sample_count(video) for video in block.ids])
        steps = np.minimum(counts, length)
        samples = unit(_folded(block.values.reshape(len(block.values), -1).astype(np.float32), WIDTH))
        places = block.video * length + block.sample * steps[block.video] // counts[block.video]
        sums = np.zeros((len(counts) * length, samples.shape[1]), np.float32)
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        sums[places[starts]] = samples if len(starts) == len(samples) else np.add.reduceat(samples, starts)
        return steps, sums.reshape(len(counts), length, -1), block.sample[-1] + 1 < counts[-1]

    begun = np.zeros(1, np.float32)  # a timeline that goes on in the next block
    for steps, sums, goes_on in ahead(summed, store.blocks(stream, ids)):
        sums[0] += begun
        begun = sums[-1] * goes_on
        if ended := len(steps) - int(goes_on):
            yield steps[:ended], unit(sums[:ended])


def _sketch(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    places = (np.arange(values.shape[1]) + 0.5) / steps[:, None]
    means = values.sum(1) / steps[:, None].astype(np.float32)
    changes = (values - means[:, None]) * (places < 1)[..., None]
    unrest = np.vecdot(changes, changes).sum(1) / steps

    waves = np.cos(np.pi * np.arange(1, WAVES + 1)[:, None] * places[:, None], dtype=np.float32)
    courses = _folded((waves @ changes).reshape(len(steps), -1), COURSE_WIDTH)

    # One large change, such as a fade or the light of a day, must count no more than each of the small ones.
    powers, axes = np.linalg.eigh(changes @ changes.mT)
    floor = 0.02 * powers.mean(1, keepdims=True) + 1e-9  # keeps rounding errors from counting too
    changes = (axes / np.sqrt(np.abs(powers) + floor)[:, None]) @ axes.mT @ changes
    changes *= 127 / np.maximum(np.abs(changes).max(2, keepdims=True), 1e-3)
    return steps, unit(_folded(means, LOOK_WIDTH)), unrest, unit(courses), changes.round().astype(np.int8)


def _folded(vectors: np.ndarray, width: int) -> np.ndarray:
    """Adds a vector's pieces up with random signs, which keeps angles nearly as they are."""
    if vectors.shape[1] <= width:
        return vectors
    if spare := -vectors.shape[1] % width:
        vectors = np.pad(vectors, [(0, 0), (0, spare)])
    pieces = vectors.reshape(len(vectors), -1, width)
    return np.einsum("vpw,pw->vw", pieces, _signs(*pieces.shape[1:]))


@cache
def _signs(pieces: int, width: int) -> np.ndarray:
    # NumPy promises that this older generator never changes, and the splits of new runs depend on it.
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (pieces, width))
