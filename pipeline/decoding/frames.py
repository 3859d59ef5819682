"""Opens a file as a video and yields its frames, or says why it is no good."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import BinaryIO, NamedTuple, cast

import av
from av.container import InputContainer
from av.stream import Disposition

from framesift.pipeline.decoding.damage.blame import check_blame, check_memory
from framesift.pipeline.decoding.damage.blemishes import note_patches, patches
from framesift.pipeline.decoding.damage.h264 import GapFinder
from framesift.pipeline.decoding.damage.truncation import is_cut
from framesift.pipeline.inputs.footage import MAX_PIXELS, Footage
from framesift.schemas import BadVideoError

Heartbeat = Callable[[], None]

USUAL_RATE = 25
MAX_FRAMES = 2_000_000  # 18 hours at 30 frames a second

# Self-contained formats only. Playlists and the like would make FFmpeg open other files and URLs.
CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,gxf,nut,rm,dv,wtv,swf,nsv,nuv,dhav,ivf,yuv4mpegpipe,"
    "gif,gif_pipe,apng,flic,bink,smk,cine,ser,mpjpeg,mjpeg,jpeg_pipe,h261,h263,h264,hevc,vvc,av1,obu,m4v,mpegvideo,"
    "vc1,dirac,dnxhd,cavsvideo,apv,mp3,aac,wav,flac"  # sound formats, so that the reason can say "no video stream"
)
BAD_DATA = (av.InvalidDataError, av.error.PermissionError, av.error.ArgumentError, av.error.PatchWelcomeError)
NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails
ZERO_RUN = 512  # bytes; longer than any padding
CUT = "the file is cut short; copy or download it again"
DAMAGED_END = "its end is damaged or cut short; get it again, or re-encode it to keep what is left"
TOO_LONG = f"it has more than {MAX_FRAMES:,} frames; split it into parts"


class Limit(NamedTuple):
    """A video with more of either is refused."""

    frames: float
    seconds: float
    reason: str


@contextmanager
def open_video(footage: Footage) -> Iterator[av.VideoStream]:
    """Errors that the file's bytes cause become BadVideoError. A failed read or a lack of memory stays what it is."""
    if footage.refusal:
        raise BadVideoError(footage.refusal)
    with open(footage.path, "rb") as file, _open_container(footage.path, file.read(512)) as container:
        pictures = [stream for stream in container.streams.video if not stream.disposition & NOT_FOOTAGE]
        if not pictures:
            raise BadVideoError("the file has no video stream")
        stream = pictures[0]
        if stream.codec_context is None:
            raise BadVideoError("FFmpeg has no decoder for its codec; convert it to H.264")
        check_size(stream.codec_context.width, stream.codec_context.height)
        if is_cut(file, container.format.name) or _lacks_last_sample(stream, file):
            raise BadVideoError(CUT)
        # Threads would hide decoding errors, and every core has its own video anyway.
        stream.codec_context.thread_count = 1
        stream.codec_context.options = {"max_pixels": str(2 * MAX_PIXELS)}
        if stream.codec_context.name == "mjpeg":  # whose decoder flags no damage, but can be made to stop at it
            stream.codec_context.options["err_detect"] = "explode"
        try:
            yield stream
        except BadVideoError:
            check_memory(stream)
            raise
        except av.FFmpegError as error:
            check_blame(error, stream)
            raise BadVideoError(f"FFmpeg can't decode it ({error.strerror}); get it again, or convert it") from error


def packets_of(stream: av.VideoStream) -> Iterator[av.Packet]:
    return cast(InputContainer, stream.container).demux(stream)


def seek(stream: av.VideoStream, stamp: float) -> None:
    """To the key frame before, though some containers land late."""
    cast(InputContainer, stream.container).seek(int(stamp), stream=stream)


def may_skip(stream: av.VideoStream) -> bool:
    """Whether a frame that the decoder takes for unreferenced truly is. H.265's may serve a higher temporal layer."""
    codec, header = stream.codec_context.name, stream.codec_context.extradata or b""
    return codec == "h264" or (codec == "hevc" and len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1)


def checked_frames(
    stream: av.VideoStream,
    packets: Iterable[av.Packet] | None = None,
    is_unwanted: Callable[[av.Packet], bool] | None = None,
    starts_whole: bool = False,
) -> Iterator[av.VideoFrame]:
    """Every frame from here on, in display order. Each tells of its own damage through `patches`. A cut raises.

    The decoder passes over an unwanted packet if no frame refers to it.
    """
    count, lost, is_after_gap, is_last_packet_damaged = 0, 0, False, False
    held = last_packet = None  # a frame waits for the next, so that the last one can tell of any that are lost after it
    for packet, follows_gap, is_passed in _inspected(stream, iter(packets or packets_of(stream)), is_unwanted):
        if packet.size:
            last_packet, is_last_packet_damaged, is_after_gap = packet, False, is_after_gap or follows_gap
        elif packet.dts is not None:
            continue  # repeats the previous frame; the decoder would take it for the end
        if is_unwanted:
            stream.codec_context.skip_frame = "NONREF" if is_passed else "DEFAULT"
        frames = _decoded(stream, packet)
        if frames is None:
            lost += count > 0 or starts_whole  # a capture may begin between key frames
            is_last_packet_damaged = count > 0
            continue
        for frame in frames:
            is_last_packet_damaged |= patches(frame) > 0
            if lost or is_after_gap:
                note_patches(frame, lost or int(not patches(frame)))
                lost, is_after_gap = 0, False
            if (count := count + 1) > MAX_FRAMES:
                raise BadVideoError(TOO_LONG)
            if held:
                yield held
            held = frame
    has_no_zero_runs = stream.codec_context.name in ("h264", "hevc")  # so one is space that a download never filled
    # Only the last packet tells: joined transport streams are whole, yet flag the packets at each seam.
    if last_packet and (last_packet.is_corrupt or (has_no_zero_runs and _ends_in_zeros(last_packet))):
        raise BadVideoError(CUT)
    if is_last_packet_damaged and last_packet and (not is_known_whole(stream) or _ends_in_zeros(last_packet, 8)):
        raise BadVideoError(DAMAGED_END)
    if held:
        if lost:
            note_patches(held, lost)
        yield held


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadVideoError(f"its pictures are {width}×{height}, above the limit of 8192×8192; scale it down")


def frame_period(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or USUAL_RATE)


def claimed_frames(stream: av.VideoStream) -> float:
    """By the header, so only a hint."""
    return stream.frames or claimed_seconds(stream) * (stream.average_rate or 0)


def check_length(stream: av.VideoStream, footage: Footage, heartbeat: Heartbeat, limit: Limit | None = None) -> None:
    """Refuses an endless video without decoding it. A header may overstate, so its packets are counted."""
    for frames, seconds, reason in filter(None, (Limit(MAX_FRAMES, math.inf, TOO_LONG), limit)):
        if claimed_frames(stream) > frames or claimed_seconds(stream) > seconds:
            with open_video(footage) as again:
                ticks, tick = 0, float(again.time_base or 0)
                for count, packet in enumerate(packets_of(again)):
                    heartbeat()
                    if count > frames or ticks * tick > seconds:
                        raise BadVideoError(reason)
                    ticks += 0 if packet.is_discard else packet.duration or 0


def is_known_whole(stream: av.VideoStream) -> bool:
    """Whether the container would tell of a cut. In others, damage to the last frame is the only sign."""
    return stream.container.format.name.startswith(("mov", "matroska", "avi"))


def claimed_seconds(stream: av.VideoStream) -> float:
    return (cast(InputContainer, stream.container).duration or 0) / av.time_base


def _inspected(
    stream: av.VideoStream, packets: Iterator[av.Packet], is_unwanted: Callable[[av.Packet], bool] | None
) -> Iterator[tuple[av.Packet, bool, bool]]:
    """With whether each follows a gap, and is unwanted. In bursts, or this code and the decoder evict each other."""
    gaps, count = GapFinder(stream), 4
    while burst := list(islice(packets, count)):
        yield from [(each, gaps.is_after_gap(each), bool(is_unwanted and is_unwanted(each))) for each in burst]
        count = min(2 * count, 64, 2**20 // (burst[0].size + 1) + 1)


def _decoded(stream: av.VideoStream, packet: av.Packet) -> list[av.VideoFrame] | None:
    """None when the packet's bytes make no picture."""
    try:
        frames = stream.decode(packet)
    except BAD_DATA:
        frames = None
    if frames is not None and not any(frame.is_corrupt for frame in frames):
        return frames
    if stream.codec_context.codec.intra_only and packet.size:
        frames = _decoded_alone(stream, packet) or frames
    for frame in frames or ():
        note_patches(frame, int(frame.is_corrupt or stream.codec_context.codec.intra_only))
    check_memory(stream)
    return frames


def _decoded_alone(stream: av.VideoStream, packet: av.Packet) -> list[av.VideoFrame] | None:
    """What there is of a damaged picture. A decoder that has been used would fill its holes with any earlier one."""
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(stream.codec_context.codec))
    for name in ("width", "height", "extradata", "codec_tag", "bits_per_coded_sample", "thread_count"):
        setattr(decoder, name, getattr(stream.codec_context, name))
    decoder.options = {"max_pixels": str(2 * MAX_PIXELS)}
    with suppress(*BAD_DATA):
        return decoder.decode(packet)
    return None


def _ends_in_zeros(packet: av.Packet, count: int = ZERO_RUN) -> bool:
    return memoryview(packet)[-count:] == bytes(count)


def _open_container(path: str, start: bytes) -> InputContainer:
    if not start:
        raise BadVideoError("the file is empty; copy or download it again")
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    try:
        return av.open(f"file:{path}", "r", container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        check_blame(error)
        raise BadVideoError(_why_it_does_not_open(start)) from error


def _why_it_does_not_open(start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the video; run `git lfs pull`"
    if b"<html" in start.lower() or b"<!doctype" in start.lower():
        return "it is a web page, not a video; download it again"
    if start.startswith((b"ffconcat", b"#EXTM3U")):
        return "it is a playlist, not a video; name the videos themselves"
    if start[4:8] == b"ftyp":
        return "the MP4 has no usable index, so it is cut short or was never finished; copy or download it again"
    return "it is not a video in a known format, or its start is damaged"


def _lacks_last_sample(stream: av.VideoStream, file: BinaryIO) -> bool:
    """Whether an MP4's index points past the end, or into space that a download reserved and never filled."""
    entries = stream.index_entries
    if not stream.container.format.name.startswith("mov") or not len(entries):
        return False
    last = entries[len(entries) - 1]
    sample = os.pread(file.fileno(), last.size, last.pos)
    return len(sample) < last.size or (stream.codec_context.codec.lossy and last.size > 0 and not sample.strip(b"\0"))
