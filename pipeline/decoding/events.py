"""The `events` sampler's view of a video: what changes besides the light, and which of that lasts."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CELLS = 32  # a side, at least. Averaging over a cell removes most noise, and leaves little to compute.
NOISE, CUT = 1.5, 24  # levels of luma in a cell: what never counts, and the most that a dissolve excuses
BRIEFEST = 4  # frames of an event or a shot
REACH = 16  # frames each way, within which changes belong together
NEW_SHOT = 0.2  # a lone change this far above its surroundings


def event_differences(rows: np.ndarray) -> np.ndarray:
    """Between each of (frame, y, x) and the next: the root of the change that light and noise don't explain."""
    cells = _cell_means(rows)
    change, brightness = np.abs(cells[1:] - cells[:-1]), cells.mean(1, keepdims=True)
    overall, (errors, likeness) = change.mean(1, keepdims=True), _fit_gains(cells - brightness)
    # Light falls on much of a picture. A gain of 0 must not explain away a small thing that shows on a blank ground.
    unexplained = np.minimum(change, np.maximum(errors, change - 16 * overall))
    # A dissolve or a key frame moves all cells a little. A flash that clips moves them far, but leaves a like picture.
    unexplained -= np.minimum(NOISE + 3 * overall, CUT) + 3 * likeness * np.abs(brightness[1:] - brightness[:-1])
    return np.sqrt(np.maximum(unexplained, 0).mean(1))


def lasting_part(differences: np.ndarray) -> np.ndarray:
    """Cuts each difference down to a level that several near it reach too, though not in a row: frames may repeat."""
    nearby = sliding_window_view(np.pad(differences, REACH), 2 * REACH + 1)
    rank = -(BRIEFEST + 1)  # the differences that so many frames make
    return np.minimum(differences, np.partition(nearby, rank)[:, rank])


def shot_shares(is_cut: np.ndarray, samples: int) -> np.ndarray:
    """Shares that add up to 1: one point's worth for each shot, as far as the points go, and the rest by time."""
    shot = is_cut.cumsum()
    lengths = np.bincount(shot)
    worth = np.minimum(lengths / BRIEFEST, 1)  # little for a flash
    shares = worth[shot] / lengths[shot] / max(samples, worth.sum())
    return shares + max(1 - shares.sum(), 0) / len(shares)


def _cell_means(rows: np.ndarray) -> np.ndarray:
    """(frame, cell)."""
    frames, height, width = rows.shape
    tall, wide = max(height // CELLS, 1), max(width // CELLS, 1)
    bands = rows[:, : height - height % tall, : width - width % wide].reshape(frames, height // tall, tall, -1)
    # NumPy adds along a short last axis slowly, so that sum is a product. Its terms are whole numbers, so it is exact.
    sums = bands.sum(2, np.uint16).astype(np.float32).reshape(-1, wide) @ np.ones(wide, np.float32)
    return sums.reshape(frames, -1) / (tall * wide)


def _fit_gains(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales each pair's livelier frame to its flatter one. Gives each cell's error, and the pair's correlation."""
    before, after = cells[:-1], cells[1:]
    contrast, shared = np.maximum(np.einsum("ij,ij->i", cells, cells), 1), np.einsum("ij,ij->i", before, after)
    gain, fades = shared / np.maximum(contrast[:-1], contrast[1:]), contrast[:-1] > contrast[1:]
    errors = before * np.where(fades, gain, 1)[:, None] - after * np.where(fades, 1, gain)[:, None]
    return np.abs(errors), (np.maximum(shared, 0) / np.sqrt(contrast[:-1] * contrast[1:]))[:, None]
