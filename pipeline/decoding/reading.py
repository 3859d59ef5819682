"""One decode of a video for all of a recipe's streams. A long timeline's is planned here, and done in stretches."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from framesift.pipeline.decoding.corrections.versions import DECODING_VERSION, OutdatedError, check_unchanged_since
from framesift.pipeline.decoding.damage.blemishes import without_damage
from framesift.pipeline.decoding.frames import Heartbeat
from framesift.pipeline.decoding.gallery import Gallery, Pixels
from framesift.pipeline.decoding.passes.outline import Outline
from framesift.pipeline.decoding.passes.scanning import Scan, glance_at, scan_video
from framesift.pipeline.decoding.passes.seeking import MisledError, can_seek_to, chosen_frames
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.samplers import (
    BY_DIFFERENCES,
    at_rate,
    in_windows,
    limit_for,
    measure_for,
    sample_points,
)
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas.clips import Span
from framesift.schemas.recipe import Sampler

FRAME_BUDGET = 10**9  # 10 s of 1080p. A longer video's frames aren't kept; the picked ones are decoded again.
PIECES_AT_ONCE = 4  # of frames that a scan has kept, which saves decoding them again
MOST_STRETCHES = 64  # each opens the file, which takes longer the longer the video is


@dataclass(frozen=True)
class Points:
    frames: int
    duration: float
    frame_index: np.ndarray
    timestamp: np.ndarray
    patched_frames: int = 0
    decoding_version: int = DECODING_VERSION


@dataclass(frozen=True)
class Stretch:
    """A part of a timeline that one decoder reads from end to end, and hands over piece by piece."""

    footage: Footage
    outline: Outline
    points: Points
    needs: Mapping[str, Need]
    pieces: list[slice]  # of the samples


@dataclass(frozen=True)
class Reading:
    points: Points
    pixels: Pixels
    differences: np.ndarray = field(default_factory=lambda: np.zeros(0))  # none unless every frame was decoded
    fit: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # the frames that the sampler could pick
    stretches: list[Stretch] = field(default_factory=list)  # in place of the pixels, where those are too many


def read_video(
    footage: Footage,
    where: Sampler | Points,
    needs: Mapping[str, Need],
    budget: int = FRAME_BUDGET,
    piece: int = 0,
    is_thorough: bool = False,
    heartbeat: Heartbeat = lambda: None,
) -> Reading:
    """Places sample points, unless they are given, and returns the pictures that are needed at each.

    Given `piece`, many more samples than that come as stretches. `is_thorough` decodes every frame in any case.
    """
    if isinstance(where, Points):
        check_unchanged_since(where.decoding_version, footage, heartbeat)
        if not needs:
            return Reading(where, {})

    def read(may_list: bool) -> Reading:
        if isinstance(where, Points):
            scan, reading = _at_points(footage, where, may_list, heartbeat)
        else:
            may_list &= where.kind not in BY_DIFFERENCES
            window, room = where.window_of(needs.values()), budget if needs else 0
            limits = limit_for(where, window), limit_for(where, window, PIECES_AT_ONCE * piece)
            scan = scan_video(footage, room, heartbeat, measure_for(where), may_list, *limits)
            reading = _sampled(footage, scan, where, needs, heartbeat)
        return _with_pixels(footage, scan, reading, needs, piece, heartbeat) if needs else reading

    with suppress(MisledError):
        return read(not is_thorough)
    return read(False)


def read_stretch(stretch: Stretch, heartbeat: Heartbeat = lambda: None) -> Iterator[Pixels]:
    """Each piece's pixels. After a `MisledError` none of the video's are to be trusted: read it thoroughly."""
    gallery = _gallery(stretch)
    return gallery.fill(chosen_frames(stretch.footage, stretch.outline, gallery.numbers, heartbeat))


def _at_points(footage: Footage, points: Points, may_list: bool, heartbeat: Heartbeat) -> tuple[Scan, Reading]:
    if may_list:
        return glance_at(footage, 0 if points.patched_frames else points.frames, heartbeat), Reading(points, {})
    scan = scan_video(footage, 0, heartbeat)  # whoever placed the points skipped some damage
    if len(scan.outline.stamps) != points.frames:
        raise OutdatedError
    return scan, Reading(replace(points, patched_frames=scan.patched_frames), {})


def _sampled(
    footage: Footage, scan: Scan, sampler: Sampler, needs: Mapping[str, Need], heartbeat: Heartbeat
) -> Reading:
    outline, times = scan.outline, scan.outline.times()
    differences, fit = np.array(scan.differences), np.arange(len(times))
    if sampler.fps:
        frame_index = at_rate(outline.delay + times, outline.delay + outline.end(times[-1]), sampler.fps)
    elif sampler.stride:
        frame_index = in_windows(len(times), sampler.stride, sampler.window_of(needs.values()))
    else:
        if scan.patched and sampler.kind != "hcrn":
            differences, fit = _clear_of_damage(footage, scan, sampler, heartbeat)
        frame_index = fit[
            sample_points(np.zeros(len(fit) - 1) if outline.is_listed else differences[fit[:-1]], sampler)
        ]
    # A clip's last picture may stay on show until its end.
    duration = max(float(times[-1]) + outline.frame_period, outline.clip_end - (footage.span or Span()).start)
    timestamp = outline.start + times[frame_index]
    points = Points(len(times), duration, frame_index.astype(np.int32), timestamp, scan.patched_frames)
    return Reading(points, {}) if outline.is_listed else Reading(points, {}, differences, fit)


def _clear_of_damage(
    footage: Footage, scan: Scan, sampler: Sampler, heartbeat: Heartbeat
) -> tuple[np.ndarray, np.ndarray]:
    """The differences to go by, and the frames that may be picked. The sampler is shown only those."""
    key_frames = scan.outline.key_frames
    differences, fit = without_damage(np.array(scan.differences), scan.patched, key_frames)
    if sampler.kind == "events":  # which overlooks a wide smear. Patches are rare, so they pay for a plain scan.
        _, fit = without_damage(np.array(scan_video(footage, 0, heartbeat).differences), scan.patched, key_frames)
    return differences, fit


def _with_pixels(
    footage: Footage, scan: Scan, reading: Reading, needs: Mapping[str, Need], piece: int, heartbeat: Heartbeat
) -> Reading:
    outline, kept, samples = scan.outline, scan.kept, len(reading.points.frame_index)
    whole = Stretch(footage, outline, reading.points, needs, [slice(0, samples)])
    if not piece or samples <= piece * (PIECES_AT_ONCE if kept else 1):
        if not kept:
            return replace(reading, pixels=next(read_stretch(whole, heartbeat)))
        gallery = _gallery(whole)
        return replace(reading, pixels=next(gallery.fill((n, kept[n]) for n in gallery.numbers.tolist())))
    scan.drop_frames()
    # A stretch that can't seek decodes from the start, so such a file is best read in one.
    some_keys = outline.key_frames[:: len(outline.key_frames) // 4 + 1]
    seeks = outline.is_listed or (not scan.patched and can_seek_to(footage, outline, some_keys, heartbeat))
    edges = _edges(whole, max(piece, samples // MOST_STRETCHES)) if seeks else [0, samples]
    return replace(reading, stretches=[replace(whole, pieces=_pieces(*part, piece)) for part in pairwise(edges)])


def _gallery(stretch: Stretch) -> Gallery:
    points = stretch.points
    return Gallery(points.frame_index, points.frames, stretch.needs, stretch.outline.orientation, stretch.pieces)


def _edges(whole: Stretch, fewest: int) -> list[int]:
    """Between stretches. Each begins with the first sample after a key frame, so that little is decoded twice."""
    starts = whole.points.frame_index + min(min(need.offsets) for need in whole.needs.values())
    edges = [0]
    for sample in np.searchsorted(starts, whole.outline.key_frames).tolist():
        if edges[-1] + fewest <= sample < len(starts):
            edges.append(sample)
    return [*edges, len(starts)]


def _pieces(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
