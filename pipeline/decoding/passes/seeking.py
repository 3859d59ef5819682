"""Chosen frames of an outlined video, for as little decoding as gives the pixels of a pass over all of it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, dropwhile

import av
import numpy as np
from av.video.frame import PictureType

from framesift.pipeline.decoding.damage.blemishes import patches
from framesift.pipeline.decoding.frames import BAD_DATA, Heartbeat, checked_frames, open_video, packets_of, seek
from framesift.pipeline.decoding.passes.outline import Outline, signature
from framesift.pipeline.decoding.passes.spans import MAX_REORDERING, open_frames
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, FramesiftError

Numbered = Iterator[tuple[int, av.VideoFrame]]
Numbers = Sequence[int] | np.ndarray  # ascending


class MisledError(FramesiftError):
    """The frames are damaged, or not those that the outline promised. Only a scan can judge the video."""


def chosen_frames(footage: Footage, outline: Outline, numbers: Numbers, heartbeat: Heartbeat) -> Numbered:
    """Take them all: a picture may be built on a later frame, whose damage shows only after it."""
    # A clip may begin between key frames.
    found = bisect_left(numbers, outline.key_frames[0]) if outline.key_frames else len(numbers)
    yield from _from_start(footage, outline, numbers[:found], heartbeat)
    try:
        for numbered in _by_seeking(footage, outline, numbers[found:], heartbeat):
            yield numbered
            found += 1
    except (BadVideoError, MisledError):
        if outline.is_listed:
            raise MisledError from None
        yield from _from_start(footage, outline, numbers[found:], heartbeat)  # the scan showed that the video is good


def can_seek_to(footage: Footage, outline: Outline, numbers: Numbers, heartbeat: Heartbeat) -> bool:
    with suppress(BadVideoError, MisledError):
        return sum(1 for _ in _by_seeking(footage, outline, numbers, heartbeat)) > 0
    return False


def _from_start(footage: Footage, outline: Outline, numbers: Numbers, heartbeat: Heartbeat) -> Numbered:
    if not len(numbers):
        return
    found, last = 0, min(numbers[-1] + MAX_REORDERING, len(outline.stamps) - 1) if outline.is_listed else numbers[-1]
    with open_frames(footage, heartbeat) as opened:
        for number, frame in enumerate(opened.frames):
            heartbeat()
            if outline.is_listed and (patches(frame) or frame.pts != outline.stamps[number]):
                raise MisledError
            if found < len(numbers) and number == numbers[found]:
                yield number, frame
                found += 1
            if number == last:
                return
    raise MisledError if outline.is_listed else BadVideoError("it gives fewer frames when decoded again; re-encode it")


def _by_seeking(footage: Footage, outline: Outline, numbers: Numbers, heartbeat: Heartbeat) -> Numbered:
    """Raises at the first sign that seeking doesn't work in this file."""
    if not len(numbers):
        return
    numbers, stamps = np.asarray(numbers), np.asarray(outline.stamps)
    if math.isnan(stamps.sum()) or not outline.key_frames or numbers[0] < outline.key_frames[0]:
        raise MisledError
    keys = np.asarray(outline.key_frames)[np.searchsorted(outline.key_frames, numbers, "right") - 1]
    leaps = np.flatnonzero(keys[1:] > numbers[:-1] + 1) + 1
    with open_video(footage) as stream:
        for key, run in zip(keys[[0, *leaps]].tolist(), np.split(numbers, leaps), strict=True):
            is_unwanted = _is_unwanted(stamps[run])
            packets = _from_key_frame(stream, outline, key, run[0] == numbers[0], heartbeat)
            # A scanned file need not have one frame in each packet, so it is given a packet more.
            packets = _as_far_as(packets, len(run), is_unwanted, spare=not outline.is_listed)
            frames = checked_frames(stream, packets, is_unwanted if outline.may_skip else None, starts_whole=True)
            yield from _picked(frames, outline, key, run, heartbeat)


def _from_key_frame(
    stream: av.VideoStream, outline: Outline, key: int, is_fresh: bool, heartbeat: Heartbeat
) -> Iterator[av.Packet]:
    """Packets from that frame's on. Some containers land late, so earlier targets are tried too."""
    stamp, packets = outline.stamps[key], packets_of(stream)
    if is_fresh:
        if (packet := next(packets)).pts == stamp:
            return chain([packet], packets)
        with suppress(*BAD_DATA):  # the first packet names the encoder, whose quirks the decoder then follows
            stream.decode(packet)
    two_before = outline.key_frames[max(bisect_right(outline.key_frames, key) - 3, 0)]
    for target in (stamp, outline.stamps[max(key - MAX_REORDERING, 0)], outline.stamps[two_before], 0):
        seek(stream, target)
        for packet in (packets := packets_of(stream)):
            heartbeat()
            if packet.is_keyframe and packet.pts == stamp:
                return chain([packet], packets)
            if packet.is_keyframe and (packet.pts or 0) > stamp:
                break
    raise MisledError


def _as_far_as(
    packets: Iterator[av.Packet], wanted: int, is_unwanted: Callable[[av.Packet], bool], spare: int
) -> Iterator[av.Packet]:
    """Up to the last of so many wanted ones, and `spare` more."""
    for packet in packets:
        if not packet.size and packet.dts is None:  # the file's end
            break
        yield packet
        wanted -= wanted <= 0 or not is_unwanted(packet)
        if wanted <= -spare:
            break
    end = av.Packet()  # has the decoder hand over what it holds
    end.time_base = packet.time_base
    yield end


def _is_unwanted(wanted: np.ndarray) -> Callable[[av.Packet], bool]:
    stamps = np.sort(wanted).data  # which is searched several times faster than the array

    def is_unwanted(packet: av.Packet) -> bool:
        return packet.pts is None or stamps[min(bisect_left(stamps, packet.pts), len(stamps) - 1)] != packet.pts

    return is_unwanted


def _picked(
    frames: Iterator[av.VideoFrame], outline: Outline, key: int, run: np.ndarray, heartbeat: Heartbeat
) -> Numbered:
    """Each is proved right: by the scan's signature, or by coming in order and undamaged from a true key frame."""
    found, latest = 0, -math.inf
    # Frames that are shown before their key frame may need earlier ones.
    for frame in dropwhile(lambda frame: frame.pts != outline.stamps[key], frames):
        heartbeat()
        if outline.is_listed:
            is_grounded = latest > -math.inf or (frame.key_frame and frame.pict_type == PictureType.I)
            if not is_grounded or patches(frame) or frame.pts is None or frame.pts <= latest:
                raise MisledError
            latest = frame.pts
        if found < len(run) and frame.pts == outline.stamps[number := int(run[found])]:
            if not outline.is_listed and signature(outline.luma(frame)) != outline.signatures[number]:
                raise MisledError
            yield number, frame
            found += 1
    if found < len(run):
        raise MisledError
