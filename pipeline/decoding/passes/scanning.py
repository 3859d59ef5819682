"""The pass over a whole video that measures it, and the ways to get chosen frames afterwards."""

import math
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, dropwhile, groupby, islice
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from framesift.pipeline.decoding.damage.blemishes import check_patches, patches
from framesift.pipeline.decoding.frames import (
    Heartbeat,
    check_length,
    checked_frames,
    claimed_frames,
    frame_period,
    open_video,
    packets_of,
)
from framesift.pipeline.decoding.passes.hevc import check_last_frame
from framesift.pipeline.decoding.passes.spans import MAX_REORDERING, open_frames
from framesift.pipeline.decoding.pictures import LumaRows, Orientation, mean_differences
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError
from framesift.schemas.clips import Span

Numbered = Iterator[tuple[int, av.VideoFrame]]
Measure = Callable[[np.ndarray], np.ndarray]  # from frames' luma rows to the differences between them

FRAME_OVERHEAD = 16_000  # bytes around each kept frame, which is what counts for tiny pictures
BURST_BYTES = 2**22


@dataclass
class Scan:
    orientation: Orientation
    luma: LumaRows
    frame_period: float
    time_base: float
    start: float  # a clip's first frame, in seconds from the file's
    least_duration: float = 0  # a clip's last picture may stay on show until its end
    kept: list[av.VideoFrame] | None = field(default_factory=list)  # None once they outgrow the budget
    differences: array = field(default_factory=lambda: array("d"))
    stamps: array = field(default_factory=lambda: array("d"))  # NaN where a frame has none
    key_frames: array = field(default_factory=lambda: array("q"))
    patched: list[int] = field(default_factory=list)  # the numbers of frames that are damaged, or follow lost ones
    patched_frames: int = 0  # with the lost ones
    # When frames aren't kept, a checksum of each lets the second pass prove that it found the same ones.
    signatures: array = field(default_factory=lambda: array("L"))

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


def scan_video(footage: Footage, budget: int, heartbeat: Heartbeat, measure: Measure = mean_differences) -> Scan:
    """Decodes every frame, and keeps them all if they fit in `budget` bytes."""
    with open_frames(footage, heartbeat) as opened:
        stream, frames = opened.stream, opened.frames
        if footage.span is None:
            check_length(stream, footage, heartbeat)
        first = next(frames, None)
        if first is None:
            raise BadVideoError("no frame of it can be decoded; get it again, or convert it")
        period, span = frame_period(stream), footage.span or Span()
        orientation = Orientation.of(first, stream)
        scan = Scan(orientation, LumaRows(first, orientation.crop), period, float(stream.time_base or 0), opened.start)
        if min(claimed_frames(stream), (span.end - span.start) / period) * _bytes_of(first) > 1.1 * budget:
            scan.kept = None  # filling the budget only to drop it all would cost time and memory
        previous: list[np.ndarray] = []
        for burst in _in_bursts(chain([first], frames), BURST_BYTES // _bytes_of(first) + 1):
            heartbeat()
            rows = np.array([*previous, *map(scan.luma, burst)])
            scan.differences.extend(measure(rows).tolist())
            previous = [rows[-1]]
            scan.key_frames.extend(number for number, frame in enumerate(burst, len(scan.stamps)) if frame.key_frame)
            scan.patched += (number for number, frame in enumerate(burst, len(scan.stamps)) if patches(frame))
            scan.patched_frames += sum(map(patches, burst))
            scan.stamps.extend(math.nan if frame.pts is None else frame.pts for frame in burst)
            if scan.kept is None:
                scan.signatures.extend(map(_signature, rows[-len(burst) :]))
                continue
            scan.kept += burst
            if (budget := budget - len(burst) * _bytes_of(burst[-1])) < 0:
                scan.signatures.extend(_signature(scan.luma(kept)) for kept in scan.kept)
                scan.kept = None
        if opened.ends_with_file:
            check_last_frame(stream, footage, heartbeat)
        else:
            scan.least_duration = span.end - span.start
        if scan.patched:
            times = scan.times()
            loss = 0 if footage.span else _unstamped_loss(stream, footage, times[-1] + period)
            check_patches(scan.patched_frames, scan.patched, times, loss)
        return scan


def scanned_frames(footage: Footage, scan: Scan, numbers: Sequence[int], heartbeat: Heartbeat) -> Numbered:
    """The frames with these ascending numbers, by the cheapest way that gives the same pixels."""
    if scan.kept is not None:
        yield from ((number, scan.kept[number]) for number in numbers)
        return
    # A clip may begin between key frames.
    found = bisect_left(numbers, scan.key_frames[0]) if scan.key_frames else len(numbers)
    if found:
        yield from frames_from_start(footage, numbers[:found], heartbeat)
    with suppress(BadVideoError):  # the scan showed that the video is good, so it is the seek that failed
        for numbered in _by_seeking(footage, scan, numbers[found:], heartbeat):
            yield numbered
            found += 1
    if found < len(numbers):
        yield from frames_from_start(footage, numbers[found:], heartbeat)


def frames_from_start(footage: Footage, numbers: Sequence[int], heartbeat: Heartbeat) -> Numbered:
    wanted = set(numbers)
    with open_frames(footage, heartbeat) as opened:
        for number, frame in enumerate(opened.frames):
            heartbeat()
            if number in wanted:
                yield number, frame
            if number == numbers[-1]:
                return
    raise BadVideoError("it gives fewer frames when decoded again; re-encode it")


def _unstamped_loss(stream: av.VideoStream, footage: Footage, seconds: float) -> float:
    """About how many seconds are missing from a file whose frames are timed only by their order."""
    if stream.container.format.name == "avi":
        return max(stream.frames * float(stream.time_base or 0) - seconds, 0)
    if av.format.Flags.no_timestamps not in av.format.Flags(stream.container.format.flags):
        return 0
    with open_video(footage) as again:  # in a bare stream, a hole becomes part of one outsize packet
        sizes = [packet.size for packet in packets_of(again)]
    hole = max(max(sizes[1:]) - max(sizes[0], sorted(sizes)[-2]), 0)
    return seconds * hole / (sum(sizes) - hole)


def _in_bursts(frames: Iterator[av.VideoFrame], count: int) -> Iterator[list[av.VideoFrame]]:
    """Decodes several before handing them on. Taking turns frame by frame, FFmpeg and NumPy evict each other's code."""
    while burst := list(islice(frames, count)):
        yield burst


def _signature(rows: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(rows).data)


def _bytes_of(frame: av.VideoFrame) -> int:
    return FRAME_OVERHEAD + sum(plane.buffer_size for plane in frame.planes)


def _by_seeking(footage: Footage, scan: Scan, numbers: Sequence[int], heartbeat: Heartbeat) -> Numbered:
    """Stops early at the first sign that seeking doesn't work in this file."""
    if not numbers or math.isnan(sum(scan.stamps)):
        return
    with open_video(footage) as stream:
        frames: Numbered = iter(())
        position = -1
        for key, group in groupby(numbers, lambda number: bisect_right(scan.key_frames, number) - 1):
            if position < 0 or scan.key_frames[key] > position + 1:
                frames = _from_key_frame(stream, scan, key)
            for number in group:
                frame = None
                while position != number:
                    heartbeat()
                    position, frame = next(frames, (-1, None))
                    if frame is None or frame.pts != scan.stamps[position]:
                        return
                if frame is None or _signature(scan.luma(frame)) != scan.signatures[number]:
                    return
                yield number, frame


def _from_key_frame(stream: av.VideoStream, scan: Scan, key: int) -> Numbered:
    """Frames from the key-th key frame on. Some containers land late, so earlier targets are tried too."""
    number = scan.key_frames[key]
    for target in (number, max(number - MAX_REORDERING, 0), scan.key_frames[max(key - 2, 0)]):
        if number or scan.start:
            cast(InputContainer, stream.container).seek(int(scan.stamps[target]), stream=stream)
        frames = checked_frames(stream, dropwhile(lambda packet: not packet.is_keyframe, packets_of(stream)))
        for frame in frames:
            if frame.pts == scan.stamps[number] and frame.key_frame:
                yield from enumerate(chain([frame], frames), number)
                return
            if frame.pts is None or (frame.key_frame and frame.pts > scan.stamps[number]):
                break
