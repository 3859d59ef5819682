"""How many patched frames a video may have, and how sample points keep clear of them."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import cast

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framesift.schemas import BadVideoError

MAX_PATCHED_SHARE, MAX_MISSING_SHARE = 0.1, 0.25
A_FEW = 3  # frames, which are allowed in a short video too
NEIGHBOURS = 4  # on each side: those that tell a difference's usual size, and those that reordering can draw in
VISIBLE_JUMP = 3.0  # levels of luma, over the whole picture
WAY_OUT = "get it again, or re-encode it to keep what is left"


def note_patches(frame: av.VideoFrame, count: int) -> None:
    frame.opaque = patches(frame) + count


def patches(frame: av.VideoFrame) -> int:
    """How many damaged frames this one stands for: itself, and those next to it that couldn't be decoded at all."""
    return cast(int, frame.opaque or 0)


def check_patches(count: int, patched: Sequence[int], times: np.ndarray, unstamped_loss: float) -> None:
    """A demuxer passes over what it can't make out, so a large hole may leave just one patched frame, at its edge."""
    if count > max(MAX_PATCHED_SHARE * len(times), min(A_FEW, len(times) // 2)):
        raise BadVideoError(f"over a tenth of its frames are damaged; {WAY_OUT}")
    steps = np.diff(times)
    period = np.median(steps)
    beside_damage = np.unique(np.add.outer(patched, np.arange(-NEIGHBOURS, NEIGHBOURS)).clip(0, len(steps) - 1))
    holes = steps[beside_damage][steps[beside_damage] > 1.5 * period] - period
    missing, seconds = holes.sum() + unstamped_loss, times[-1] + period + unstamped_loss
    if missing > max(MAX_MISSING_SHARE * seconds, (A_FEW + 0.5) * period):
        raise BadVideoError(f"over a quarter of it is lost to damage; {WAY_OUT}")


def without_damage(
    differences: np.ndarray, patched: Sequence[int], key_frames: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The differences as they would be with no damage, and the numbers of the frames that are fit to be picked.

    Frames inherit a patch until the next key frame, where the picture jumps back. The jumps tell if it can be seen.
    """
    frames = len(differences) + 1
    is_fit = np.ones(frames, bool)
    is_fit[list(patched)] = False
    sound = np.flatnonzero(is_fit[:-1] & is_fit[1:])
    mended = np.interp(np.arange(frames - 1), sound, differences[sound]) if len(sound) else np.zeros(frames - 1)
    usual = np.median(sliding_window_view(np.pad(mended, NEIGHBOURS, "reflect"), 2 * NEIGHBOURS + 1), 1)
    jumps_into = np.pad(differences - usual, 1)

    is_spoiled, ends = ~is_fit, [*key_frames, frames]
    for start in patched:
        end = ends[bisect_right(ends, start)]
        stretch = slice(max(start - NEIGHBOURS, 0), end)
        mended[stretch] = np.minimum(mended[stretch], 2 * usual[stretch])
        is_spoiled[start:end] |= max(jumps_into[start], jumps_into[end]) > VISIBLE_JUMP
    # To leave out most of a video would cost more than its smears do.
    return mended, np.flatnonzero(~is_spoiled if is_spoiled.mean() <= 0.5 else is_fit)
