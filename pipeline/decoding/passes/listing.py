"""A video's outline from its packets alone, for files in which each packet is one frame and is stamped truly."""

import math
from array import array
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import av
import numpy as np

from framesift.pipeline.decoding.frames import (
    MAX_FRAMES,
    Heartbeat,
    claimed_frames,
    is_known_whole,
    open_video,
    packets_of,
    seek,
)
from framesift.pipeline.decoding.passes.hevc import check_last_frame
from framesift.pipeline.decoding.passes.outline import Outline
from framesift.pipeline.decoding.passes.seeking import can_seek_to
from framesift.pipeline.decoding.passes.spans import (
    MAX_REORDERING,
    SLACK,
    is_stamped_as_decoded,
    runs_forward,
)
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError
from framesift.schemas.clips import Span

FEWEST_FRAMES = 128  # fewer are decoded as fast as they are listed and sought
CONTAINERS = ("mov", "matroska", "avi", "flv", "mpegts", "nut")
CODECS = ("h264", "hevc", "vp9", "av1", "mpeg4", "mpeg2video", "mpeg1video")  # and those with key frames only
PROOF = 64  # frames at each end of a file
LEAD_SECONDS = 4  # before a clip, since some containers land late
HOLE_SECONDS = 0.5


def listed(
    footage: Footage, stream: av.VideoStream, begun: Outline, first: av.VideoFrame, heartbeat: Heartbeat
) -> Outline | None:
    """None at any doubt, and at any sign of damage or a cut: those are for a scan to judge."""
    if first.pts is None or not _is_worth_listing(footage, stream, begun, first):
        return None
    if footage.span and not runs_forward(stream, footage, heartbeat):
        return None
    outline = None
    with suppress(BadVideoError):  # as when a seek fails
        outline = None if footage.span else _from_table(footage, stream, begun, first.pts, heartbeat)
        if outline is None:
            with open_video(footage) as again:
                if begun.start > LEAD_SECONDS:
                    seek(again, first.pts - LEAD_SECONDS / begun.time_base)
                outline = _from_packets(again, begun, first.pts, footage.span or Span(), heartbeat)
    if outline is None or (not stream.container.format.name.startswith("mov") and _has_holes(outline)):
        return None
    if not outline.clip_end:
        check_last_frame(stream, footage, heartbeat)
        ending = range(max(len(outline.stamps) - MAX_REORDERING, outline.key_frames[0]), len(outline.stamps))
        if not is_known_whole(stream) and not can_seek_to(footage, outline, ending, heartbeat):
            return None
    return outline


def _is_worth_listing(footage: Footage, stream: av.VideoStream, begun: Outline, first: av.VideoFrame) -> bool:
    span, codec = footage.span or Span(), stream.codec_context.codec
    return (
        min(claimed_frames(stream) or math.inf, (span.end - span.start) / begun.frame_period) >= FEWEST_FRAMES
        and stream.container.format.name.startswith(CONTAINERS)
        and (codec.canonical_name in CODECS or codec.intra_only)
        and not is_stamped_as_decoded(stream)
        and not (first.interlaced_frame and codec.name in ("h264", "hevc"))  # each field may have a packet
    )


def _from_table(
    footage: Footage, stream: av.VideoStream, begun: Outline, first: int, heartbeat: Heartbeat
) -> Outline | None:
    """An MP4 at a steady rate is listed without reading most of it. Its table has only times of decoding, though.

    Those of showing are taken to be as steady, if the packets agree at both ends and at every key frame.
    """
    if not stream.container.format.name.startswith("mov") or not 8 * PROOF < stream.frames <= MAX_FRAMES:
        return None
    smallest = _largest_placeholder(stream)
    entries = ((e.timestamp, e.is_keyframe) for e in stream.index_entries if e.size > smallest and not e.is_discard)
    times, is_key = np.fromiter(chain.from_iterable(entries), float).reshape(-1, 2).T
    if len(times) != stream.frames or np.ptp(np.diff(times)) or not is_key[0] or is_key.mean() > 1 / 10:
        return None
    shown, keys = times - times[0] + first, []
    with open_video(footage) as again:
        head = _from_packets(again, begun, first, Span(0, (shown[PROOF] - first) * begun.time_base), heartbeat)
        for last_of_group in shown[np.roll(is_key, -1) > 0]:
            heartbeat()
            seek(again, last_of_group)
            keys.append(next(packets_of(again)).pts or 0)
        key_frames = np.flatnonzero(np.isin(shown, keys))
        if head is None or len(key_frames) != len(keys) or keys[0] != first:
            return None
        ending = shown[key_frames[key_frames < len(shown) - PROOF][-1] :]
        seek(again, ending[0])
        tail = _from_packets(again, begun, int(ending[0]), Span(), heartbeat)
    if tail is None or not (np.array_equal(head.stamps, shown[:PROOF]) and np.array_equal(tail.stamps, ending)):
        return None
    return replace(tail, stamps=array("d", shown.tobytes()), key_frames=array("q", key_frames.tobytes()))


def _from_packets(
    stream: av.VideoStream, begun: Outline, first: int, span: Span, heartbeat: Heartbeat
) -> Outline | None:
    """`first` is the stamp of the first frame that is shown."""
    end = first + (span.end - SLACK - begun.start) / begun.time_base
    smallest = _largest_placeholder(stream)
    stamps, keys, beyond, latest, last_ticks, last = array("d"), [], 0, -math.inf, 0, None
    for packet in packets_of(stream):
        if not (size := packet.size):
            continue
        stamp, last = packet.pts, packet
        if stamp is None or size <= smallest or packet.is_corrupt or len(stamps) >= MAX_FRAMES:
            return None
        heartbeat()
        if packet.is_keyframe:
            keys.append(stamp)
        if stamp >= end:
            if (beyond := beyond + 1) > MAX_REORDERING:
                break
        elif stamp >= first and not packet.is_discard:
            stamps.append(stamp)
            if stamp > latest:
                latest, last_ticks = stamp, packet.duration or 0
    if not (stamps and keys and keys[0] <= first) or (last is not None and not any(memoryview(last)[-8:])):
        return None
    if (shown := _in_order_of_showing(np.asarray(stamps), stream)) is None or shown[0] != first:
        return None
    key_frames = array("q", np.flatnonzero(np.isin(shown, keys)).tobytes())
    outline = replace(begun, stamps=array("d", shown.tobytes()), key_frames=key_frames, last_ticks=last_ticks)
    return replace(outline, clip_end=span.end if beyond else 0, is_listed=True) if key_frames else None


def _in_order_of_showing(stamps: np.ndarray, stream: av.VideoStream) -> np.ndarray | None:
    """None where they repeat, start again as in joined recordings, or only count the packets of reordered frames."""
    order = np.argsort(stamps, kind="stable")
    moved = np.abs(order - np.arange(len(order))).max()
    is_true = moved <= 4 * MAX_REORDERING and bool(moved) == bool(stream.codec_context.has_b_frames)
    return stamps[order] if is_true and np.diff(stamps[order]).all() else None


def _largest_placeholder(stream: av.VideoStream) -> int:
    """In bytes. MPEG-4 has packets that make no frame, as where B-frames are packed."""
    return 16 if stream.codec_context.name == "mpeg4" else 0


def _has_holes(outline: Outline) -> bool:
    """A demuxer with no table of frames passes over damage without a word, which leaves a pause."""
    steps = np.diff(outline.stamps) * outline.time_base
    return len(steps) > 0 and steps.max() > max(HOLE_SECONDS, 1.5 * np.median(steps))
