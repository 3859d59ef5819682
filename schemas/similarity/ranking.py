"""The videos that best match queries, and the best moment of each. Every video is scored, a few at a time.

A query is (part, channel). A video's score adds up its products with the parts, so their lengths are their weights.
A video with a fixed number of samples is compared as a whole, by its mean direction. A timeline's mean would hide a
brief moment, so there each part meets the sample that suits it best.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from framesift.schemas.io import in_parallel
from framesift.schemas.similarity.summaries import summaries
from framesift.schemas.similarity.vectors import directions, summarised
from framesift.schemas.store.reader import Store

PARTS_A_PASS = 4096  # bounds the table of scores

Scores = tuple[np.ndarray, np.ndarray]  # places in `list(store)`, and (query, video)


@dataclass(frozen=True)
class Hit:
    id: str
    score: float  # a cosine
    timestamp: float | None  # of the best moment, in seconds; imported features have none
    frame_index: int | None


def query_like(samples: np.ndarray, is_timeline: bool) -> np.ndarray:
    """The query for which a video with these samples scores 1."""
    return directions(samples) / len(samples) if is_timeline else summarised(samples, len(samples))


def best_matches(store: Store, stream: str, queries: Sequence[np.ndarray], top: int) -> list[list[Hit]]:
    """For each query, best first. Equal scores go by id."""
    step = max(PARTS_A_PASS // max(map(len, queries), default=1), 1)
    passes = (queries[start : start + step] for start in range(0, len(queries), step))
    return [hits for some in passes for hits in _search(store, stream, some, top)]


def _search(store: Store, stream: str, queries: Sequence[np.ndarray], top: int) -> list[list[Hit]]:
    if store.recipe.sampler.is_timeline:
        scored = _timeline_scores(store, stream, queries)
    else:
        wholes = np.stack([query.sum(0) for query in queries])
        queries = list(wholes[:, None])
        scored = ((videos, wholes @ vectors.T) for videos, vectors in summaries(store, stream))
    videos, scores = _best(scored, len(queries), top)
    ids = list(store)
    wanted = defaultdict(list)
    for (query, _), video in np.ndenumerate(videos):
        wanted[ids[video]].append(query)
    moments = _moments(store, stream, wanted, queries)
    return [
        [Hit(ids[video], score, *moments[ids[video], query]) for video, score in zip(*row, strict=True)]
        for query, row in enumerate(zip(videos.tolist(), scores.clip(-1, 1).tolist(), strict=True))
    ]


def _timeline_scores(store: Store, stream: str, queries: Sequence[np.ndarray]) -> Iterator[Scores]:
    parts, firsts = np.concatenate(queries), np.cumsum([0, *map(len, queries[:-1])])
    places = {video_id: place for place, video_id in enumerate(store)}
    so_far = np.empty(0)  # of the last block's last video
    for block in store.blocks(stream):
        starts = np.flatnonzero(np.diff(block.video, prepend=-1))
        best = np.maximum.reduceat(parts @ directions(block.values).T, starts, 1)
        if block.sample[0]:
            best[:, 0] = np.maximum(best[:, 0], so_far)
        so_far = best[:, -1]
        ended = len(block.ids) - int(block.sample[-1] + 1 < store.sample_count(block.ids[-1]))
        yield np.array([places[video] for video in block.ids[:ended]], int), np.add.reduceat(best, firsts)[:, :ended]


def _best(scored: Iterator[Scores], queries: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    """The places and their scores, each as (query, rank)."""
    videos, scores = np.empty((queries, 0), int), np.empty((queries, 0), np.float32)
    for more, values in scored:
        if scores.shape[1] == top:  # most can't enter any list, and needn't be sorted
            is_good = (values >= scores[:, -1:]).any(0)
            more, values = more[is_good], values[:, is_good]
        videos, scores = np.hstack([videos, np.broadcast_to(more, values.shape)]), np.hstack([scores, values])
        order = np.lexsort((videos, -scores))[:, :top]
        videos, scores = np.take_along_axis(videos, order, 1), np.take_along_axis(scores, order, 1)
    return videos, scores


def _moments(
    store: Store, stream: str, wanted: dict[str, list[int]], queries: Sequence[np.ndarray]
) -> dict[tuple[str, int], tuple[float | None, int | None]]:
    """For each video and each of its queries: the time and frame of the sample that is closest to any part."""
    closest: dict[str, np.ndarray] = {}  # a row of scores, and one of samples
    for block in store.blocks(stream, wanted):
        each = np.split(directions(block.values), np.flatnonzero(np.diff(block.video)) + 1)
        for number, (video, samples) in enumerate(zip(block.ids, each, strict=True)):
            scores = np.stack([(queries[query] @ samples.T).max(0) for query in wanted[video]])
            found = np.stack([scores.max(1), scores.argmax(1) + (0 if number else block.sample[0])])
            before = closest.setdefault(video, found)
            closest[video] = np.where(found[0] > before[0], found, before)

    def points(video: str) -> list[tuple[float | None, int | None]]:
        samples = closest[video][1].astype(int)
        times, frames = (store.read([video], name)[0, samples].tolist() for name in ("timestamp", "frame_index"))
        return [(None, None) if math.isnan(time) else (time, frame) for time, frame in zip(times, frames, strict=True)]

    found_points = map(points, wanted) if store.folder.is_local else in_parallel(points, wanted)
    return {
        (video, query): point
        for video, some in zip(wanted, found_points, strict=True)
        for query, point in zip(wanted[video], some, strict=True)
    }
