"""The videos that best match queries, and the best moment of each. Every video is scored, a few at a time.

A query is (part, channel). A video's score adds up its products with the parts, so their lengths are their weights.
A video with a fixed number of samples is compared as a whole, by its mean direction. A timeline's mean would hide a
brief moment, so there each part meets the sample that suits it best.

Summaries give the first kind's scores. Of a timeline they give the most that it can score, and its samples are read
only while that could put it among the hits.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from framesift.schemas.io import in_batches, in_parallel
from framesift.schemas.similarity.outlines import ceilings
from framesift.schemas.similarity.summaries import sample_counts, summaries
from framesift.schemas.similarity.vectors import directions, summarised
from framesift.schemas.store.reader import Store

PARTS_A_PASS, SCORES_A_PASS = 4096, 2**26  # which bound the tables of scores

Pair = tuple[int, int]  # a query's number, and a video's place in `list(store)`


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
    if not store.recipe.sampler.is_timeline:
        queries = [query.sum(0, keepdims=True) for query in queries]
    most_parts = max(map(len, queries), default=1)
    step = max(min(PARTS_A_PASS // most_parts, SCORES_A_PASS // max(len(store), 1)), 1)
    return [hits for some in in_batches(queries, step) for hits in _search(store, stream, some, top)]


def _search(store: Store, stream: str, queries: Sequence[np.ndarray], top: int) -> list[list[Hit]]:
    ids, scores = list(store), _summary_scores(store, stream, queries)
    best = {query: _highest(row, top) for query, row in enumerate(scores)}
    moments: dict[Pair, int] = {}  # the best sample of each pair that was read
    reach = top  # it doubles, so that timelines that are much alike take few rounds
    while unsettled := [query for query, videos in best.items() if any((query, v) not in moments for v in videos)]:
        wanted = {(query, video) for query in unsettled for video in _highest(scores[query], reach)} - moments.keys()
        for pair, score, sample in _compared(store, stream, queries, wanted):
            moments[pair] = sample
            if store.recipe.sampler.is_timeline:
                scores[pair] = score
        best |= {query: _highest(scores[query], top) for query in unsettled}
        reach *= 2

    points = _points(store, ids, {(query, video): moments[query, video] for query in best for video in best[query]})
    return [
        [Hit(ids[video], float(scores[query, video].clip(-1, 1)), *points[query, video]) for video in videos]
        for query, videos in best.items()
    ]


def _summary_scores(store: Store, stream: str, queries: Sequence[np.ndarray]) -> np.ndarray:
    """(query, video)"""
    parts, counts = np.concatenate(queries), sample_counts(store)
    scores = np.empty((len(queries), len(store)), np.float32)
    for videos, summary in summaries(store, stream):
        if store.recipe.sampler.is_timeline:
            scores[:, videos] = np.add.reduceat(ceilings(summary, counts[videos], parts), _firsts(queries))
        else:
            scores[:, videos] = parts @ summary.view("<f4").reshape(len(videos), -1).T
    return scores


def _highest(scores: np.ndarray, count: int) -> list[int]:
    """Their places, best first."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:count]].tolist()


def _compared(
    store: Store, stream: str, queries: Sequence[np.ndarray], pairs: Iterable[Pair]
) -> Iterator[tuple[Pair, float, int]]:
    """Each with its score as a timeline, and the sample that is closest to any part."""
    ids, by_video = list(store), defaultdict(list)
    for query, video in sorted(pairs):
        by_video[ids[video]].append((query, video))
    for video_id, pieces in groupby(_directions_of(store, stream, by_video), itemgetter(0)):
        asked = [queries[query] for query, _ in by_video[video_id]]
        parts, done = np.concatenate(asked), 0
        best, closest = np.full(len(parts), -np.inf, np.float32), np.zeros(len(parts), int)
        for _, samples in pieces:
            products = parts @ samples.T
            closest = np.where(products.max(1) > best, done + products.argmax(1), closest)
            best, done = np.maximum(best, products.max(1)), done + len(samples)
        for pair, own in zip(by_video[video_id], np.split(np.arange(len(parts)), _firsts(asked)[1:]), strict=True):
            yield pair, best[own].sum(), closest[own][best[own].argmax()]


def _directions_of(store: Store, stream: str, ids: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
    """A long timeline comes in several pieces."""
    for block in store.blocks(stream, ids):
        each = np.split(directions(block.values), np.flatnonzero(np.diff(block.video)) + 1)
        yield from zip(block.ids, each, strict=True)


def _firsts(queries: Sequence[np.ndarray]) -> np.ndarray:
    """Where each starts, when their parts are put end to end."""
    return np.cumsum([0, *map(len, queries[:-1])])


def _points(store: Store, ids: list[str], samples: dict[Pair, int]) -> dict[Pair, tuple[float | None, int | None]]:
    """The time and the frame of each."""
    pairs = defaultdict(list)
    for query, video in samples:
        pairs[video].append((query, video))

    def read(video: int) -> dict[Pair, tuple[float | None, int | None]]:
        times, frames = (store.read([ids[video]], name)[0] for name in ("timestamp", "frame_index"))
        found = {pair: (times[samples[pair]].item(), frames[samples[pair]].item()) for pair in pairs[video]}
        return {pair: (None, None) if math.isnan(point[0]) else point for pair, point in found.items()}

    each = map(read, pairs) if store.folder.is_local else in_parallel(read, pairs)
    return {pair: point for some in each for pair, point in some.items()}
