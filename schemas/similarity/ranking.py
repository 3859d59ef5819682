"""The videos that best match queries, and the best moment of each. Every video is scored, a few at a time.

A query is (part, channel). A video's score adds up its products with the parts, so their lengths are their weights.
A video with a fixed number of samples is compared as a whole, by its mean direction. A timeline's mean would hide a
brief moment, so there each part meets the sample that suits it best.

Summaries give the first kind's scores. Of a timeline they give the most that it can score, and its samples are read
only while that could put it among the hits.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from framesift.schemas.io import in_batches, in_parallel
from framesift.schemas.similarity.outlines import ceilings
from framesift.schemas.similarity.summaries import summaries
from framesift.schemas.similarity.vectors import directions, summarised
from framesift.schemas.store.reader import Store

PARTS_A_PASS, SCORES_A_PASS = 4096, 2**25  # which bound the tables of scores and of moments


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
    moments: dict[int, np.ndarray] = {}  # of the videos that were read: the best sample for each query
    reach = top  # it doubles, so that timelines that are much alike take few rounds
    while unsettled := [row for row in scores if not moments.keys() >= set(_highest(row, top))]:
        wanted = {ids[video]: video for row in unsettled for video in _highest(row, reach) if video not in moments}
        for video_id, exact, closest in _compared(store, stream, queries, wanted):
            moments[wanted[video_id]] = closest
            if store.recipe.sampler.is_timeline:
                scores[:, wanted[video_id]] = exact
        reach *= 2

    best = [_highest(row, top) for row in scores]
    hit = list(set[int]().union(*best))
    points = dict(zip(hit, _points(store, [(ids[video], moments[video]) for video in hit]), strict=True))
    return [
        [_hit(ids[video], scores[query, video], *points[video][:, query]) for video in videos]
        for query, videos in enumerate(best)
    ]


def _summary_scores(store: Store, stream: str, queries: Sequence[np.ndarray]) -> np.ndarray:
    """(query, video)"""
    parts, counts = np.concatenate(queries), store.sample_counts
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
    store: Store, stream: str, queries: Sequence[np.ndarray], ids: Iterable[str]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each video, and for each query: its score as a timeline, and the sample that is closest to any part."""
    parts, firsts = np.concatenate(queries), _firsts(queries)
    for video_id, pieces in groupby(_directions_of(store, stream, ids), itemgetter(0)):
        best, closest, done = np.full(len(parts), -np.inf, np.float32), np.zeros(len(queries), np.int32), 0
        for _, samples in pieces:
            products = parts @ samples.T
            by_query = products if len(parts) == len(queries) else np.maximum.reduceat(products, firsts)
            is_closer = by_query.max(1) > np.maximum.reduceat(best, firsts)
            closest[is_closer] = done + by_query.argmax(1)[is_closer]
            best, done = np.maximum(best, products.max(1)), done + len(samples)
        yield video_id, np.add.reduceat(best, firsts), closest


def _directions_of(store: Store, stream: str, ids: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
    """A long timeline comes in several pieces."""
    for block in store.blocks(stream, ids):
        each = np.split(directions(block.values), np.flatnonzero(np.diff(block.video)) + 1)
        yield from zip(block.ids, each, strict=True)


def _firsts(queries: Sequence[np.ndarray]) -> np.ndarray:
    """Where each starts, when their parts are put end to end."""
    return np.cumsum([0, *map(len, queries[:-1])])


def _points(store: Store, wanted: list[tuple[str, np.ndarray]]) -> Iterable[np.ndarray]:
    """Of each video and some of its samples: a row of times, and one of frames."""

    def read(item: tuple[str, np.ndarray]) -> np.ndarray:
        video_id, samples = item
        return np.stack([store.read([video_id], name)[0, samples] for name in ("timestamp", "frame_index")])

    return map(read, wanted) if store.folder.is_local else in_parallel(read, wanted)


def _hit(video_id: str, score: float, time: float, frame: float) -> Hit:
    moment = (None, None) if math.isnan(time) else (float(time), int(frame))
    return Hit(video_id, float(np.clip(score, -1, 1)), *moment)
