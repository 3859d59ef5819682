"""What a job would cost, from extracting a few of its videos in memory."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from framesift.pipeline.decoding.frames import USUAL_RATE, claimed_seconds, open_video
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.plan.work import JobPlan
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import BadVideoError, FramesiftError, Record
from framesift.schemas.clips import Span, clip_name, split_clip
from framesift.schemas.features import in_blocks
from framesift.schemas.io import is_expected
from framesift.schemas.store.shards import compress

FEWEST_VIDEOS, LEAST_SECONDS = 8, 3.0  # of a trial; a shorter one mostly times the decoders' start
LONGEST_SECONDS, LONGEST_SAMPLES = 30.0, 16  # of one video; of a longer one, only the start is tried
USUAL_BYTES_A_SECOND = 250_000
RECORD_BYTES = 300  # in the log and the index


@dataclass(frozen=True)
class Estimate:
    videos: int = 0  # to extract
    bytes: int = 0  # that the store would grow by
    seconds: float | None = 0  # None for a job that runs elsewhere


class _Tried(NamedTuple):
    record: Record
    feature_bytes: int
    stretch: float  # how many times as long as its tried part the video is


def estimate(plan: JobPlan, settings: WorkerSettings) -> Estimate:
    if not plan.todo:
        return Estimate()
    videos, start = sorted(plan.todo, key=_bulk), time.perf_counter()
    with Extractor(settings) as extractor:
        extractor.load_networks()
        loading, count = time.perf_counter() - start, max(FEWEST_VIDEOS, 2 * extractor.concurrency)
        while True:
            count = min(count, len(videos))
            some = [videos[(2 * number + 1) * len(videos) // (2 * count)] for number in range(count)]
            extractor.seconds.clear()
            start = time.perf_counter()
            tried = list(extractor.threads.map(partial(_try, extractor, plan.private_urls), some))
            if (seconds := time.perf_counter() - start) >= LEAST_SECONDS or count == len(videos):
                break
            count *= 4
    if all(one.record.status == "pending" for one in tried):
        raise FramesiftError(f"Can't read {tried[0].record.source}: {tried[0].record.reason}.")

    # Some costs go by the number of videos, and some by their length, for which the size of their files stands in.
    by_count, by_bulk = len(videos) / count, sum(map(_bulk, videos)) / sum(map(_bulk, some))
    by_length = by_bulk * _mean_stretch(tried)
    by_samples = by_length if settings.recipe.sampler.is_timeline else by_count
    scales, stages = {"fetching": by_bulk, "decoding": by_length, "networks": by_samples}, extractor.seconds
    scale = sum(scales[stage] * stages[stage] for stage in scales) / sum(stages[stage] for stage in scales)
    size = by_samples * sum(one.feature_bytes for one in tried) + RECORD_BYTES * len(videos)
    return Estimate(len(videos), round(size), loading + scale * seconds)


def _try(extractor: Extractor, private_urls: Mapping[str, str], video: Record) -> _Tried:
    url, longest = private_urls.get(video.id, video.source), _longest(extractor)
    file, span = split_clip(url)
    span, stretch, started = span or Span(), 1.0, time.perf_counter()
    if longest < span.end - span.start:
        try:
            # Asked for as a clip, the file is kept for the next one.
            with extractor.files.fetched(clip_name(file, span), video.version) as (footage, _):
                extractor.spent("fetching", time.perf_counter() - started)
                with suppress(BadVideoError), open_video(footage) as stream:
                    seconds = claimed_seconds(stream)
                    stretch = max((min(span.end, seconds) - span.start) / longest, 1)
        except Exception as error:
            if not is_expected(error):  # the extractor deals with the others
                raise
    outcome = extractor.extract(video, clip_name(file, Span(span.start, span.start + longest)) if stretch > 1 else url)
    arrays = outcome.features.arrays().values() if outcome.features else ()
    size = sum(len(compress(block)) for samples in arrays for block in in_blocks(samples))
    return _Tried(outcome.record, size, stretch)


def _longest(extractor: Extractor) -> float:
    """The seconds of a video to try. All of them where its length costs little, or a part of it couldn't be reused."""
    sampler = extractor.recipe.sampler
    if extractor.earlier or sampler.kind in ("uniform", "hcrn"):
        return math.inf
    if sampler.is_timeline:
        return LONGEST_SAMPLES / (sampler.fps or USUAL_RATE / (sampler.stride or 1))
    return LONGEST_SECONDS


def _mean_stretch(tried: Sequence[_Tried]) -> float:
    seconds = sum(one.record.duration or 0 for one in tried)
    return sum((one.record.duration or 0) * one.stretch for one in tried) / seconds if seconds else 1


def _bulk(video: Record) -> float:
    span = split_clip(video.source)[1]
    return 1 + (USUAL_BYTES_A_SECOND * (span.end - span.start) if span and span.end < math.inf else video.size)
