"""Where a video's sample points go (section 3.2 of the MSTR paper)."""

import numpy as np

from framesift.schemas.recipe import Framing, Sampler


def smooth(differences: np.ndarray, window: int) -> np.ndarray:
    """Equation 2: a sine-weighted mean over 2·window + 1 neighbours, with the end values as padding."""
    if not len(differences):
        return np.zeros(0)
    weights = np.sin(np.arange(2 * window + 1) * np.pi / (2 * window))
    return np.convolve(np.pad(differences, window, "edge"), weights / weights.sum(), "valid")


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
    running = smooth(differences, sampler.window).cumsum()
    # Steady motion reaches a threshold exactly; the slack keeps rounding from deciding such ties.
    thresholds = (2 * np.arange(sampler.samples) + 1) / (2 * sampler.samples) * running[-1] * (1 - 1e-10)
    return np.searchsorted(running, thresholds)


SAMPLERS = {sampler.__name__: sampler for sampler in (saliency, uniform, hcrn)}


def frames_around(
    points: np.ndarray, offsets: tuple[int, ...], frames: int, framing: Framing = "standard"
) -> np.ndarray:
    """(sample, offset) frame numbers, repeating the end frame where the video runs out."""
    if framing == "hcrn":
        # Where a clip reaches the start and overruns the end, HCRN pads only in front, and loses the last frame.
        spans_all = (points + offsets[0] <= 0) & (points + offsets[-1] >= frames)
        points = np.where(spans_all, frames - 2 - offsets[-1], points)
    return (points[:, None] + np.array(offsets)).clip(0, frames - 1)
