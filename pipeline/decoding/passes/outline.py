"""A video's frames without their pixels: when each is shown, and how to get back to it."""

import zlib
from array import array
from dataclasses import dataclass, field
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from framesift.pipeline.decoding.frames import frame_period, may_skip
from framesift.pipeline.decoding.passes.spans import MAX_REORDERING, SLACK, Frames
from framesift.pipeline.decoding.pictures import LumaRows, Orientation
from framesift.schemas import BadVideoError


@dataclass
class Outline:
    """A scan or a listing fills it in. Until then, frames can be reached only from the start."""

    orientation: Orientation
    luma: LumaRows
    frame_period: float
    time_base: float
    start: float  # a clip's first frame, in seconds from the file's
    delay: float  # of the first frame on the file's own clock, as when the sound begins earlier
    may_skip: bool  # frames that nothing refers to
    stamps: array = field(default_factory=lambda: array("d"))  # NaN where a frame has none
    key_frames: array = field(default_factory=lambda: array("q"))
    last_ticks: int = 0  # for which the last frame is shown, where the file says
    clip_end: float = 0  # of a clip that ends before its file does, in seconds from the file's first frame
    # After a scan that kept no frames, a checksum of each lets the second pass prove that it found the same ones.
    signatures: array = field(default_factory=lambda: array("I"))
    is_listed: bool = False  # taken from the packets, so no frame has been looked at for damage

    def times(self) -> np.ndarray:
        """Each frame's seconds from the first, never decreasing."""
        stamps = np.array(self.stamps) * self.time_base
        order = np.argsort(stamps, kind="stable")
        if np.abs(order - np.arange(len(order))).max() <= MAX_REORDERING:
            stamps = stamps[order]  # AVI stamps frames in decoding order
        steps = np.diff(stamps)
        if (steps >= 0).all():
            return np.nan_to_num(stamps - stamps[0])
        # Stamps are missing, or start again where recordings were joined.
        return np.concatenate([[0], np.where(steps >= 0, steps, self.frame_period).cumsum()])

    def end(self, last_time: float) -> float:
        """When the last frame leaves the screen, in seconds from the first."""
        shown_for = self.last_ticks * self.time_base or self.frame_period
        if self.clip_end:
            return max(last_time + min(shown_for, self.frame_period), self.clip_end - self.start)
        return last_time + shown_for


def begin_outline(opened: Frames) -> tuple[Outline, av.VideoFrame]:
    """Takes the first frame, and returns it too."""
    stream, first = opened.stream, next(opened.frames, None)
    if first is None:
        raise BadVideoError("no frame of it can be decoded; get it again, or convert it")
    orientation, time_base = Orientation.of(first, stream), float(stream.time_base or 0)
    skips = may_skip(stream) and not first.interlaced_frame  # whose second field may be a packet of its own
    luma = LumaRows(first, orientation.crop)
    delay = 0 if opened.start else _delay(first, stream)
    return Outline(orientation, luma, frame_period(stream), time_base, opened.start, delay, skips), first


def _delay(first: av.VideoFrame, stream: av.VideoStream) -> float:
    """As the ffmpeg program has it, which times a broadcast by its pictures alone. AVI's stamps are only guesses."""
    container = cast(InputContainer, stream.container)
    is_broadcast = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    if is_broadcast or container.format.name == "avi" or first.time is None or container.start_time is None:
        return 0
    delay = first.time - container.start_time / av.time_base
    return delay if delay > SLACK else 0


def signature(luma_rows: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(luma_rows).data)
