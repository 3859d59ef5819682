"""Finds a cut in bare H.265, which has no lengths to go by and whose decoder silently makes up the rest of a frame."""

import re
import zlib
from contextlib import suppress

import av

from framesift.pipeline.decoding.corrections.colours import readable_matrix
from framesift.pipeline.decoding.damage.blame import check_memory
from framesift.pipeline.decoding.frames import BAD_DATA, CUT, Heartbeat, open_video, packets_of
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError

MAX_GROUP_OF_PICTURES = 1000
SLICE = re.compile(rb"\x00\x00\x01[\x00-\x3f]")
DELIMITER = b"\0\0\0\1\x46\1\x50"  # some encoders end a whole stream with one


def check_last_frame(stream: av.VideoStream, footage: Footage, heartbeat: Heartbeat) -> None:
    """A whole frame's picture doesn't depend on the bytes that follow it, so the end is decoded with two fillings."""
    if stream.codec_context.name != "hevc" or stream.container.format.name not in ("hevc", "mpegts"):
        return
    with open_video(footage) as again:
        ending: list[bytes] = []
        for packet in packets_of(again):
            heartbeat()
            if packet.is_keyframe or len(ending) > MAX_GROUP_OF_PICTURES:
                ending = []
            if packet.size and (ending or packet.is_keyframe):
                ending.append(bytes(packet))

    def checksums(filling: bytes) -> list[int]:
        decoder = av.CodecContext.create("hevc", "r")
        decoder.extradata, decoder.thread_count = stream.codec_context.extradata, 1
        packets = [*map(av.Packet, ending[:-1]), av.Packet(ending[-1] + filling), None]
        sums: list[int] = []
        for packet in packets:
            heartbeat()
            with suppress(*BAD_DATA):  # a blemish, which the scan has counted
                sums += map(_luma_checksum, decoder.decode(packet))
                continue
            check_memory(stream)
        return sums

    if not ending:
        return
    is_headers_only = len(ending[-1]) > len(DELIMITER) and not SLICE.search(ending[-1])
    if is_headers_only or checksums(b"\x55" * 64) != checksums(b"\xaa" * 64):
        raise BadVideoError(CUT)


def _luma_checksum(frame: av.VideoFrame) -> int:
    return zlib.crc32(frame.reformat(format="gray", **readable_matrix(frame)).to_ndarray().tobytes())
