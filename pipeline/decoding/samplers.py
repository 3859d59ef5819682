"""Where a video's sample points go. `saliency` is section 3.2 of the MSTR paper."""

import math
from collections.abc import Callable

import numpy as np

from framesift.pipeline.decoding.events import NEW_SHOT, event_differences, lasting_part, shot_shares
from framesift.pipeline.decoding.frames import Limit
from framesift.pipeline.decoding.pictures import mean_differences
from framesift.schemas import BadVideoError
from framesift.schemas.recipe import Framing, Sampler

MAX_TIMELINE = 1_000_000  # samples of one video: 11 days at one a second
TOO_MANY = f"its timeline would have more than {MAX_TIMELINE:,} samples; take fewer, or split it into clips"
EVENT_WINDOW = 6  # enough to bridge repeated frames, and short enough to keep points inside a brief event


def smooth(differences: np.ndarray, window: int) -> np.ndarray:
    """Equation 2: a sine-weighted mean over 2·window + 1 neighbours, with the end values as padding."""
    if not len(differences):
        return np.zeros(0)
    weights = np.sin(np.arange(2 * window + 1) * np.pi / (2 * window))
    return np.convolve(np.pad(differences, window, "edge"), weights / weights.sum(), "valid")


def measure_for(sampler: Sampler) -> Callable[[np.ndarray], np.ndarray]:
    """How frames' luma rows become the differences that this sampler reads."""
    return event_differences if sampler.kind == "events" else mean_differences


def sample_points(differences: np.ndarray, sampler: Sampler) -> np.ndarray:
    """Frame numbers, as many as the sampler likes. `differences[j]` compares frames j and j + 1."""
    return SAMPLERS[sampler.kind](differences, sampler).astype(np.int32)


def uniform(differences: np.ndarray, sampler: Sampler) -> np.ndarray:
    return (2 * np.arange(sampler.samples) + 1) * (len(differences) + 1) // (2 * sampler.samples)


def hcrn(differences: np.ndarray, sampler: Sampler) -> np.ndarray:
    """The inner points of an even division."""
    return np.arange(1, sampler.samples + 1) * (len(differences) + 1) // (sampler.samples + 1)


def saliency(differences: np.ndarray, sampler: Sampler) -> np.ndarray:
    """The points that split the total saliency evenly."""
    if not differences.any():
        return uniform(differences, sampler)
    return _split_evenly(curve(differences, sampler), sampler.samples)


def events(differences: np.ndarray, sampler: Sampler) -> np.ndarray:
    """The same, on a curve that fades, flashes and cuts can't hijack."""
    if not differences.any():
        return uniform(differences, sampler)
    heights = np.pad(curve(differences, sampler), 1, "edge")
    return _split_evenly(heights[:-1] + heights[1:], sampler.samples)  # a frame lies between two differences


SAMPLERS = {sampler.__name__: sampler for sampler in (events, saliency, uniform, hcrn)}
BY_DIFFERENCES = ("events", "saliency")  # the others need only to know how many frames there are, and when


def curve(differences: np.ndarray, sampler: Sampler) -> np.ndarray:
    """What the points split evenly, with a value for each difference. Samplers that use none get saliency."""
    if sampler.kind != "events" or not differences.any():
        return smooth(differences, sampler.window)
    lasting = lasting_part(differences)
    activity = smooth(np.pad(lasting, EVENT_WINDOW, "symmetric"), EVENT_WINDOW)[EVENT_WINDOW:-EVENT_WINDOW]
    usual = np.quantile(activity, 0.2)  # rain, leaves, a noisy sensor
    unusual = np.maximum(activity - usual, 0)
    # A quarter of the points cover the rest of the video, and more do where the events are slight.
    cover = max(unusual.sum() / 3, usual * len(activity) / 5, 1)
    return unusual + cover * shot_shares(differences > 2 * lasting + NEW_SHOT, sampler.samples)


def _split_evenly(heights: np.ndarray, samples: int) -> np.ndarray:
    running = heights.cumsum()
    # Steady motion reaches a threshold exactly; the slack keeps rounding from deciding such ties.
    thresholds = (2 * np.arange(samples) + 1) / (2 * samples) * running[-1] * (1 - 1e-10)
    return np.searchsorted(running, thresholds)


def frames_around(
    points: np.ndarray, offsets: tuple[int, ...], frames: int, framing: Framing = "standard"
) -> np.ndarray:
    """(sample, offset) frame numbers, repeating the end frame where the video runs out."""
    if framing == "hcrn":
        # Where a clip reaches the start and overruns the end, HCRN pads only in front, and loses the last frame.
        spans_all = (points + offsets[0] <= 0) & (points + offsets[-1] >= frames)
        points = np.where(spans_all, frames - 2 - offsets[-1], points)
    return (points[:, None] + np.array(offsets)).clip(0, frames - 1)


def frames_across(points: np.ndarray, count: int, frames: int) -> np.ndarray:
    """(sample, count) frame numbers, spread evenly over each point's share: the frames nearer to it than to others."""
    edges = np.concatenate([[0], (points[:-1] + points[1:] + 1) // 2, [frames]]).astype(np.int64)
    spread = edges[:-1, None] + (2 * np.arange(count) + 1) * np.diff(edges)[:, None] // (2 * count)
    return spread.clip(0, frames - 1)


def at_rate(times: np.ndarray, end: float, fps: float) -> np.ndarray:
    """What FFmpeg's `fps` filter picks: it rounds times to ticks, and each tick shows the last frame that is due.

    The filter makes nothing of a video shorter than half a tick. Here that has one sample.
    """
    ticks = np.floor(np.append(times, end) * fps + 0.5 + 1e-9)  # the slack keeps rounding from deciding ties
    ticks -= ticks[0]
    _check_samples(ticks[-1])
    return np.searchsorted(ticks[:-1], np.arange(max(ticks[-1], 1)), "right") - 1


def in_windows(frames: int, stride: int, window: range) -> np.ndarray:
    """The points whose whole windows start at 0, `stride` and so on. A video shorter than a window has one."""
    if frames < len(window):
        return np.array([min(-window.start, frames // 2)])
    _check_samples((frames - len(window)) // stride + 1)
    return np.arange(0, frames - len(window) + 1, stride) - window.start


def limit_for(sampler: Sampler, window: range, samples: int | None = None) -> Limit | None:
    """The length past which a timeline surely has more than so many samples, or than any may have."""
    samples = samples or MAX_TIMELINE
    if sampler.fps:
        return Limit(math.inf, (samples + 1) / sampler.fps, TOO_MANY)
    return Limit(samples * sampler.stride + len(window), math.inf, TOO_MANY) if sampler.stride else None


def _check_samples(count: float) -> None:
    if count > MAX_TIMELINE:
        raise BadVideoError(TOO_MANY)
