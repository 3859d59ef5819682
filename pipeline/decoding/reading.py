"""One decode of a video for all of a recipe's streams."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from framesift.pipeline.decoding.corrections.versions import DECODING_VERSION, check_unchanged_since
from framesift.pipeline.decoding.damage.blemishes import without_damage
from framesift.pipeline.decoding.frames import Heartbeat
from framesift.pipeline.decoding.passes.scanning import Numbered, Scan, frames_from_start, scan_video, scanned_frames
from framesift.pipeline.decoding.passes.spans import open_frames
from framesift.pipeline.decoding.pictures import Need, Orientation, Resizer
from framesift.pipeline.decoding.samplers import (
    at_rate,
    frames_across,
    frames_around,
    in_windows,
    measure_for,
    sample_points,
)
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas.recipe import Sampler

FRAME_BUDGET = 10**9  # 10 s of 1080p. A longer video's frames aren't kept; the picked ones are decoded again.


@dataclass(frozen=True)
class Points:
    frames: int
    duration: float
    frame_index: np.ndarray
    timestamp: np.ndarray
    patched_frames: int = 0
    decoding_version: int = DECODING_VERSION


@dataclass(frozen=True)
class Reading:
    points: Points
    pixels: dict[str, np.ndarray]  # for each need, upright RGB: (sample, frame, 3, y, x)
    differences: np.ndarray = field(default_factory=lambda: np.zeros(0))  # none when the points were given
    fit: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # the frames that the sampler could pick


def read_video(
    footage: Footage,
    where: Sampler | Points,
    needs: Mapping[str, Need],
    budget: int = FRAME_BUDGET,
    heartbeat: Heartbeat = lambda: None,
) -> Reading:
    """Places sample points, unless they are given, and returns the pictures that are needed at each."""
    if isinstance(where, Points):
        check_unchanged_since(where.decoding_version, footage, heartbeat)
        if not needs:
            return Reading(where, {})
        with open_frames(footage, heartbeat) as opened:
            orientation = Orientation.of(next(opened.frames), opened.stream)
        gallery = Gallery(where, needs, orientation)
        return Reading(where, gallery.fill(frames_from_start(footage, gallery.numbers, heartbeat)))

    scan = scan_video(footage, budget if needs else 0, heartbeat, measure_for(where))
    (differences, fit), times = _clear_of_damage(footage, scan, where, heartbeat), scan.times()
    if where.fps:
        frame_index = at_rate(times, times[-1] + scan.frame_period, where.fps).astype(np.int32)
    elif where.stride:
        frame_index = in_windows(len(times), where.stride, where.window_of(needs.values())).astype(np.int32)
    else:
        frame_index = fit[sample_points(differences[fit[:-1]], where)].astype(np.int32)
    duration = max(float(times[-1]) + scan.frame_period, scan.least_duration)
    points = Points(len(times), duration, frame_index, scan.start + times[frame_index], scan.patched_frames)
    gallery = Gallery(points, needs, scan.orientation)
    pixels = gallery.fill(scanned_frames(footage, scan, gallery.numbers, heartbeat)) if needs else {}
    return Reading(points, pixels, differences, fit)


def _clear_of_damage(
    footage: Footage, scan: Scan, sampler: Sampler, heartbeat: Heartbeat
) -> tuple[np.ndarray, np.ndarray]:
    """The differences to go by, and the frames that may be picked. The sampler is shown only those."""
    differences = np.array(scan.differences)
    if not scan.patched or sampler.kind == "hcrn":
        return differences, np.arange(len(scan.stamps))
    differences, fit = without_damage(differences, scan.patched, scan.key_frames)
    if sampler.kind == "events":  # which overlooks a wide smear. Patches are rare, so they pay for a plain scan.
        _, fit = without_damage(np.array(scan_video(footage, 0, heartbeat).differences), scan.patched, scan.key_frames)
    return differences, fit


class Gallery:
    """Resizes each picked frame once for each need, however many clips it is in."""

    def __init__(self, points: Points, needs: Mapping[str, Need], orientation: Orientation) -> None:
        self.resizers = {name: Resizer(orientation, need) for name, need in needs.items()}
        self.shapes = {name: (len(points.frame_index), len(need.offsets)) for name, need in needs.items()}
        self.places: dict[int, dict[str, list[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(list))
        for name, need in needs.items():
            clips = frames_around(points.frame_index, need.offsets, points.frames, need.framing)
            if need.spread:
                clips = frames_across(points.frame_index, len(need.offsets), points.frames)
            for place, number in np.ndenumerate(clips):
                self.places[int(number)][name].append(place)
        self.numbers = sorted(self.places)

    def fill(self, frames: Numbered) -> dict[str, np.ndarray]:
        pixels: dict[str, np.ndarray] = {}
        for number, frame in frames:
            for name, places in self.places[number].items():
                picture = self.resizers[name](frame)
                if name not in pixels:
                    pixels[name] = np.empty((*self.shapes[name], *picture.shape), np.uint8)
                for place in places:
                    pixels[name][place] = picture
        return pixels
