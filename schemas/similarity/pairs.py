"""Which pairs of videos show the same footage.

Looks can't tell: a re-encoded copy is often further from its original than the same camera's next clip is. But encoding
moves all of a video's samples much alike, so what is left without their mean is what happens in it. Copies share that.
`python -m benchmarks.search_accuracy` measures these thresholds on real clips.
"""

import math
from collections.abc import Iterator

import numpy as np

from framesift.schemas.io import ahead
from framesift.schemas.similarity.sketches import Sketches
from framesift.schemas.similarity.vectors import unit

CANDIDATES, VIDEOS_AT_ONCE = 8, 256
LEAST_LENGTH = 0.7  # of a copy, beside the longer video
LEAST_LIKENESS = 0.6  # the cosine of two copies' looks
REACH = 1 / 8  # how far a trim may move a moment, as a share of the video
# Cosines of unrelated changes: the least that is assumed of a grid and of one vector, and where steps are too few.
GRID_CHANCE, VECTOR_CHANCE, UNMEASURED_CHANCE = 0.1, 0.14, 0.2
MARGIN, MARGIN_VIDEOS = 1.45, 500  # above chance, with eight steps or more, and among up to so many videos
STILL_DISTANCE = 0.03  # between the looks of a still picture's copies, beside the usual one between two videos
FAR = 0.12  # a distance of looks that takes a harsh encoding
CLOSE = 0.7  # a distance of looks, beside the videos' unrest, that clips of one camera don't come within
SHIFT_BY_NOISE = 2.5  # the most that encoding moves the looks, beside the noise that it adds to the changes
CROWD = 8  # videos


def near_pairs(sketches: Sketches, seconds: np.ndarray, has_grid: bool) -> np.ndarray:
    """(pair, 2), by the sketches' rows."""
    usual_distance = 2 * float(sketches.looks.var(0).sum())
    least_chance = GRID_CHANCE if has_grid else VECTOR_CHANCE
    luck = math.sqrt(max(math.log(len(seconds), MARGIN_VIDEOS), 1))  # the best of more pairs agrees better by chance

    def judged(pairs: np.ndarray) -> np.ndarray:
        """Those that pass, each with whether it looks the same, and whether it agrees too well for its looks."""
        pairs = pairs[np.vecdot(*sketches.looks[pairs.T]) >= LEAST_LIKENESS]
        distance, unrest = np.square(np.subtract(*sketches.looks[pairs.T])).sum(1), sketches.unrest[pairs].mean(1)
        agreement, needed = _agreement(sketches, pairs, least_chance)
        # Where nothing happens, only the looks are left to go by.
        is_same_still = (unrest <= 0.1 * distance + 1e-7) & (distance <= STILL_DISTANCE * usual_distance + 1e-7)
        is_clear = is_same_still | (distance <= CLOSE * unrest)
        is_odd = ~is_clear & (distance > FAR) & (distance * agreement > SHIFT_BY_NOISE * unrest * (1 - agreement))
        is_near = is_same_still | (agreement >= needed * np.where(is_clear, 1, luck))
        return np.column_stack([pairs, is_clear, is_odd])[is_near]

    found = np.concatenate([np.empty((0, 4), int), *ahead(judged, _candidates(sketches, seconds))])
    pairs, (is_clear, is_odd) = found[:, :2], found[:, 2:].T.astype(bool)
    # Different videos can move alike too, as rendered scenes or parts on a belt do. Then a crowd agrees, or a few
    # agree better than any encoding would leave them. Among those, a pair has to look the same as well.
    group = leaders(len(seconds), pairs)
    size, odd = np.bincount(group), np.bincount(group[pairs[is_odd, 0]], minlength=group.max() + 1)
    is_doubtful = (size > CROWD) | ((size > 2) & (odd > 0))
    return pairs[is_clear | ~is_doubtful[group[pairs[:, 0]]]]


def leaders(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each video, one that stands for all that the pairs link it to."""
    above = list(range(count))

    def leader(video: int) -> int:
        while above[video] != video:
            above[video] = above[above[video]]
            video = above[video]
        return video

    for one, two in pairs.tolist():
        above[leader(two)] = leader(one)
    return np.array([leader(video) for video in range(count)], int)


def _candidates(sketches: Sketches, seconds: np.ndarray) -> Iterator[np.ndarray]:
    """(pair, 2): each video with the most similar of those that are as long, or a little longer."""
    seconds = seconds if np.isfinite(seconds).all() else np.ones(len(seconds))  # imported videos have none
    order = np.lexsort((sketches.looks[:, 0], seconds))  # not by row, which differs from one extraction to the next
    keys = np.hstack([sketches.looks, sketches.courses])[order]
    ends = np.searchsorted(seconds[order], seconds[order] / LEAST_LENGTH, "right")
    for start in range(0, len(order), VIDEOS_AT_ONCE):
        videos = np.arange(start, min(start + VIDEOS_AT_ONCE, len(order)))
        end = ends[videos[-1]]
        # The best of every eighth video is far quicker to find than the best eight, and nearly as good.
        for first in range(start, min(start + CANDIDATES, end)):
            others, scores = np.arange(first, end, CANDIDATES), keys[videos] @ keys[first:end:CANDIDATES].T
            early, late = np.searchsorted(others, [videos[-1] + 1, ends[start]])
            scores[:, :early][others[:early] <= videos[:, None]] = -np.inf
            scores[:, late:][others[late:] >= ends[videos, None]] = -np.inf
            best = scores.argmax(1)
            yield order[np.column_stack([videos, others[best]])[np.isfinite(scores[videos - start, best])]]


def _agreement(sketches: Sketches, pairs: np.ndarray, least_chance: float) -> tuple[np.ndarray, np.ndarray]:
    """How well each pair changes in step, as a cosine; and what it takes to rule out chance."""
    one, two = (unit(sketches.changes[side].astype(np.float32)) for side in pairs.T)
    cosines, steps = one @ two.mT, sketches.steps[pairs]
    places = (np.arange(one.shape[1]) + 0.5) / steps[..., None]
    ours, theirs, fewest = places[:, 0, :, None], places[:, 1, None], steps.min(1)
    exists = (ours < 1) & (theirs < 1)
    is_near = exists & (np.abs(ours - theirs) <= np.maximum(REACH, 1 / fewest)[:, None, None] + 1e-6)

    # Each step meets its best match nearby. The best quarter is left out: a shared title must not be enough.
    near = np.where(is_near, cosines, -np.inf)
    best = -np.sort(-np.hstack([near.max(1), near.max(2)]))
    rank, count = np.arange(best.shape[1]), steps.sum(1, keepdims=True)
    agreement = best.mean(1, where=(count // 4 <= rank) & (rank < count))

    # Steps far apart in time show how much these two agree by chance, which is more where pictures are simple.
    far = np.ma.array(cosines, mask=is_near | ~exists)
    squares = np.ma.filled(far.var((1, 2)) * far.count((1, 2)), 0)
    chance = np.sqrt((squares + UNMEASURED_CHANCE**2) / np.maximum(far.count((1, 2)), 1))
    return agreement, np.maximum(chance, least_chance) * MARGIN * np.sqrt(7 / (fewest - 1).clip(0.01, 7))
