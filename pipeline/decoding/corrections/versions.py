"""Whether what an earlier release made of a video is what this one would make."""

from contextlib import suppress

import av

from framesift.pipeline.decoding.corrections.colours import has_odd_colours
from framesift.pipeline.decoding.corrections.container import crop_of, is_dolby_vision_only
from framesift.pipeline.decoding.damage.h264 import GapFinder
from framesift.pipeline.decoding.frames import Heartbeat, checked_frames, open_video, packets_of
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import FramesiftError

# Version 0 took no notice of interlacing, HDR, crops, rare matrices, gaps in H.264 or broken JPEGs.
DECODING_VERSION = 1
SPLICED = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc")  # as broadcasts are, so the kind of picture can change


class OutdatedError(FramesiftError):
    """Stored sample points and features come from other pictures than the video gives now."""


def check_unchanged_since(version: int, footage: Footage, heartbeat: Heartbeat) -> None:
    if version > DECODING_VERSION or (version < DECODING_VERSION and _is_read_otherwise(footage, heartbeat)):
        raise OutdatedError


def _is_read_otherwise(footage: Footage, heartbeat: Heartbeat) -> bool:
    """Decodes the first frame, and the key frames of a broadcast. Of the others it reads only the packets."""
    with open_video(footage) as stream:
        first = next(checked_frames(stream), None)
        if first is None or _is_corrected(first) or any(crop_of(stream).within(first)) or is_dolby_vision_only(stream):
            return True
    with open_video(footage) as stream:
        codec, gaps = stream.codec_context.name, GapFinder(stream)
        may_change = stream.container.format.name in SPLICED or codec == "mpeg2video"
        for packet in packets_of(stream):
            heartbeat()
            if gaps.is_after_gap(packet) or (codec == "mjpeg" and packet.size and b"\xff\xd9" not in bytes(packet)):
                return True
            if may_change and packet.is_keyframe:
                with suppress(av.InvalidDataError):
                    if any(map(_is_corrected, stream.decode(packet) + stream.decode(None))):
                        return True
                stream.codec_context.flush_buffers()
    return False


def _is_corrected(frame: av.VideoFrame) -> bool:
    return frame.interlaced_frame or has_odd_colours(frame)
