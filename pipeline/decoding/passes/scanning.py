"""The pass over a whole video that measures it, unless a listing of its packets will do."""

import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import av
import numpy as np

from framesift.pipeline.decoding.damage.blemishes import check_patches, patches
from framesift.pipeline.decoding.frames import Heartbeat, Limit, check_length, claimed_frames, open_video, packets_of
from framesift.pipeline.decoding.passes.hevc import check_last_frame
from framesift.pipeline.decoding.passes.listing import listed
from framesift.pipeline.decoding.passes.outline import Outline, begin_outline, signature
from framesift.pipeline.decoding.passes.spans import open_frames
from framesift.pipeline.decoding.pictures import mean_differences
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas.clips import Span

Measure = Callable[[np.ndarray], np.ndarray]  # from frames' luma rows to the differences between them

FRAME_OVERHEAD = 16_000  # bytes around each kept frame, which is what counts for tiny pictures
BURST_BYTES = 2**22


@dataclass
class Scan:
    outline: Outline
    kept: list[av.VideoFrame] | None = None  # every frame, until they outgrow the budget
    differences: array = field(default_factory=lambda: array("d"))
    patched: list[int] = field(default_factory=list)  # the numbers of frames that are damaged, or follow lost ones
    patched_frames: int = 0  # with the lost ones

    def drop_frames(self) -> None:
        self.outline.signatures.extend(signature(self.outline.luma(frame)) for frame in self.kept or ())
        self.kept = None


def scan_video(
    footage: Footage,
    budget: int,
    heartbeat: Heartbeat,
    measure: Measure = mean_differences,
    may_list: bool = False,
    limit: Limit | None = None,
    kept_up_to: Limit | None = None,
) -> Scan:
    """Decodes every frame, and keeps them all if they fit in `budget` bytes. A listed video has just an outline."""
    with open_frames(footage, heartbeat) as opened:
        stream, span = opened.stream, footage.span or Span()
        if footage.span is None:
            check_length(stream, footage, heartbeat, limit)
        outline, first = begin_outline(opened)
        if may_list and (found := listed(footage, stream, outline, first, heartbeat)):
            return Scan(found)
        claimed = min(claimed_frames(stream), (span.end - span.start) / outline.frame_period)
        if kept_up_to:  # a longer timeline is read in stretches, which have no use for kept frames
            most = min(kept_up_to.frames, kept_up_to.seconds / outline.frame_period)
            budget = min(budget, int(most * _bytes_of(first)))
        # Filling the budget only to drop it all would cost time and memory.
        scan = Scan(outline, None if claimed * _bytes_of(first) > 1.1 * budget else [])
        previous: list[np.ndarray] = []
        for burst in _in_bursts(chain([first], opened.frames), BURST_BYTES // _bytes_of(first) + 1):
            heartbeat()
            rows, done = np.array([*previous, *map(outline.luma, burst)]), len(outline.stamps)
            scan.differences.extend(measure(rows).tolist())
            previous, outline.last_ticks = [rows[-1]], burst[-1].duration or 0
            outline.key_frames.extend(number for number, frame in enumerate(burst, done) if frame.key_frame)
            outline.stamps.extend(math.nan if frame.pts is None else frame.pts for frame in burst)
            scan.patched += (number for number, frame in enumerate(burst, done) if patches(frame))
            scan.patched_frames += sum(map(patches, burst))
            if scan.kept is None:
                outline.signatures.extend(map(signature, rows[-len(burst) :]))
                continue
            scan.kept += burst
            if (budget := budget - len(burst) * _bytes_of(burst[-1])) < 0:
                scan.drop_frames()
        if opened.ends_with_file:
            check_last_frame(stream, footage, heartbeat)
        else:
            outline.clip_end = span.end
        if scan.patched:
            times = outline.times()
            loss = 0 if footage.span else _unstamped_loss(stream, footage, times[-1] + outline.frame_period)
            check_patches(scan.patched_frames, scan.patched, times, loss)
        return scan


def glance_at(footage: Footage, frames: int, heartbeat: Heartbeat) -> Scan:
    """For a video that is known already. It is listed if it has that many frames, and never scanned."""
    with open_frames(footage, heartbeat) as opened:
        outline, first = begin_outline(opened)
        found = listed(footage, opened.stream, outline, first, heartbeat) if frames else None
        return Scan(found if found and len(found.stamps) == frames else outline)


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


def _bytes_of(frame: av.VideoFrame) -> int:
    return FRAME_OVERHEAD + sum(plane.buffer_size for plane in frame.planes)
