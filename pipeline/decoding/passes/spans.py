"""The frames of a clip, decoded from the key frame before it. They are those that a pass over the whole file gives."""

import heapq
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, dropwhile

import av

from framesift.pipeline.decoding.damage.blemishes import note_patches, patches
from framesift.pipeline.decoding.frames import (
    Heartbeat,
    checked_frames,
    frame_period,
    may_skip,
    open_video,
    packets_of,
    seek,
)
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError
from framesift.schemas.clips import Span

MAX_REORDERING = 16  # frames; H.264's limit
SLACK = 1e-6  # seconds, so that rounding doesn't decide on which side of a boundary a frame falls
LEADS = (0, 1, 4, 16)  # seconds before the clip to seek to. Some containers land late.
STAMPED_IN_ORDER = ("mov", "matroska")

Timed = Iterator[tuple[float, av.VideoFrame]]  # seconds from the file's first frame


@dataclass
class Frames:
    stream: av.VideoStream
    frames: Iterator[av.VideoFrame]
    start: float = 0  # the first one's seconds from the file's first
    ends_with_file: bool = True  # known once they have all been taken


@contextmanager
def open_frames(footage: Footage, heartbeat: Heartbeat) -> Iterator[Frames]:
    """All of a file's frames, or all of a clip's."""
    if footage.span is None:
        with open_video(footage) as stream:
            yield Frames(stream, checked_frames(stream))
        return
    with ExitStack() as held:
        stream = held.enter_context(open_video(footage))
        timed = _by_seeking(stream, footage, footage.span.start, heartbeat)
        if timed is None:
            stream = held.enter_context(open_video(footage))
            timed = _with_times(stream, checked_frames(stream), None)
        clip = Frames(stream, iter(()))
        inside = _inside(clip, footage.span, timed, heartbeat)
        clip.start, first = next(inside)
        clip.frames = chain([first], (frame for _, frame in inside))
        yield clip


def _inside(clip: Frames, span: Span, timed: Timed, heartbeat: Heartbeat) -> Timed:
    """Where a still picture outlasts the whole clip, that picture is the clip."""
    on_show, is_empty, is_smeared = None, True, False
    for time, frame in timed:
        is_smeared = patches(frame) > 0 or (is_smeared and not frame.key_frame)
        if time >= span.end - SLACK:
            clip.ends_with_file = False
            break
        if time >= span.start - SLACK:
            if is_empty and is_smeared and not patches(frame):  # it has inherited damage from before the clip
                note_patches(frame, 1)
            is_empty = False
            yield time, frame
        else:
            on_show = time, frame
            heartbeat()
    else:
        if is_empty and (end := on_show[0] + frame_period(clip.stream) if on_show else 0) <= span.start + SLACK:
            raise BadVideoError(f"the clip starts at {span.start:g} s, but the video ends at {end:g} s")
    if is_empty and on_show:
        yield on_show


def _by_seeking(stream: av.VideoStream, footage: Footage, start: float, heartbeat: Heartbeat) -> Timed | None:
    """From some frame up to `start` on. None where that can't be had; the stream is then spent."""
    frames = _with_times(stream, checked_frames(stream), None)
    if (first := next(frames, None)) is None:
        return None
    origin, tick = first[1].pts, float(stream.time_base or 0)
    # An AVI's key frame can be stamped too early, so it must not be needed itself.
    start -= MAX_REORDERING * frame_period(stream) * is_stamped_as_decoded(stream)
    if start <= 0 or origin is None or not runs_forward(stream, footage, heartbeat):
        return chain([first], frames)
    for lead in LEADS:
        with suppress(av.FFmpegError, BadVideoError, StopIteration):
            seek(stream, origin + max(start - lead, 0) // tick)
            packets = dropwhile(lambda packet: not packet.is_keyframe, packets_of(stream))
            skips = may_skip(stream) and stream.container.format.name.startswith(STAMPED_IN_ORDER)
            decoded = checked_frames(stream, packets, _is_overtaken(origin + start / tick) if skips else None)
            # Frames that are shown before their key frame may need earlier ones.
            shown = dropwhile(lambda frame: not frame.key_frame, decoded)
            frames = _with_times(stream, shown, origin)
            if (first := next(frames))[1].pts is not None and first[0] <= start + SLACK:
                return chain([first], frames)
    return None


def _is_overtaken(until: float) -> Callable[[av.Packet], bool]:
    """Whether a frame that is shown later, and still before the clip, has come already."""
    latest = -math.inf

    def is_overtaken(packet: av.Packet) -> bool:
        nonlocal latest
        if packet.pts is not None and packet.pts <= until:
            latest = max(latest, packet.pts)
        return packet.pts is not None and packet.pts < latest

    return is_overtaken


def _with_times(stream: av.VideoStream, frames: Iterable[av.VideoFrame], origin: int | None) -> Timed:
    """Where stamps are missing, or start again as in joined recordings, a frame lasts the usual time."""
    tick, period = float(stream.time_base or 0), frame_period(stream)
    time, previous = None, origin
    for frame in _restamped(frames) if is_stamped_as_decoded(stream) else frames:
        step = None if frame.pts is None or previous is None else (frame.pts - previous) * tick
        time = (step or 0) if time is None else time + (period if step is None or step < 0 else step)
        previous = frame.pts
        yield time, frame


def is_stamped_as_decoded(stream: av.VideoStream) -> bool:
    return stream.container.format.name == "avi" and stream.codec_context.has_b_frames


def _restamped(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """The frames come in the order of showing, so they get their stamps in ascending order."""
    waiting: deque[av.VideoFrame] = deque()
    stamps: list[int] = []
    for frame in chain(frames, [None]):
        if frame is not None:
            waiting.append(frame)
            heapq.heappush(stamps, frame.pts if frame.pts is not None else max(stamps, default=-1) + 1)
        while len(waiting) > (0 if frame is None else MAX_REORDERING):
            waiting[0].pts = heapq.heappop(stamps)
            yield waiting.popleft()


def runs_forward(stream: av.VideoStream, footage: Footage, heartbeat: Heartbeat) -> bool:
    if stream.container.format.name.startswith(STAMPED_IN_ORDER):
        return True
    status = os.stat(footage.path)
    return _packets_run_forward(footage._replace(span=None), (status.st_ino, status.st_ctime_ns), heartbeat)


@lru_cache(4)
def _packets_run_forward(footage: Footage, version: object, heartbeat: Heartbeat) -> bool:
    """Read once for all of a file's clips. A GIF's frames are drawn over each other, so it has no place to start."""
    with open_video(footage) as stream:
        if stream.codec_context.name in ("gif", "apng"):
            return False
        latest = None
        for packet in packets_of(stream):
            heartbeat()
            if packet.dts is not None:
                if latest is not None and packet.dts < latest:
                    return False
                latest = packet.dts
        return latest is not None
