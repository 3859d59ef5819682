"""Pictures put into one video file as they are, so that they are decoded, clipped and sampled like any other."""

import io
import struct
from collections.abc import Iterable
from fractions import Fraction

import av
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from framesift.pipeline.inputs.footage import MAX_PIXELS
from framesift.schemas import BadVideoError

STARTS = {"mjpeg": b"\xff\xd8\xff", "png": b"\x89PNG\r\n\x1a\n"}  # by FFmpeg's name for the codec
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, struct.error)  # Pillow reads only from memory here
DAMAGED = "its picture {} is damaged, cut short or not a picture; get it again, or take it away"


class NotAllJpegError(Exception):
    pass


def write_reel(path: str, pictures: Iterable[tuple[str, bytes]], rate: float, is_mixed: bool = False) -> None:
    """A stream has one codec. Unless all are JPEG, those that aren't PNG are made so, which loses nothing."""
    period = 1 / Fraction(rate).limit_denominator(1001)
    with av.open(f"file:{path}", "w", "mov") as reel:
        for number, (name, data) in enumerate(pictures):
            if not number:
                codec = "mjpeg" if data.startswith(STARTS["mjpeg"]) and not is_mixed else "png"
                # FFmpeg would pass over a first frame that it can't decode, and so shift all times.
                width, height = _decoded(name, data).size
                stream = reel.add_mux_stream(codec, 1 / period, width=width, height=height, time_base=period)
            if not data.startswith(STARTS[codec]):
                data = _as_png(name, data)
                if codec != "png":
                    raise NotAllJpegError
            elif not _is_whole(data, codec):
                raise BadVideoError(DAMAGED.format(name))
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, period, True
            packet.pts, packet.dts, packet.duration = number, number, 1
            reel.mux_one(packet)


def _is_whole(data: bytes, codec: str) -> bool:
    if codec == "mjpeg":  # FFmpeg makes up the rest in silence. The end mark must not be just a thumbnail's.
        return data.endswith(b"\xff\xd9") or data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda")
    try:
        PngImageFile(io.BytesIO(data)).verify()  # its checksums, with no decoding
    except UNREADABLE:
        return False
    return True


def _as_png(name: str, data: bytes) -> bytes:
    picture = _decoded(name, data)
    kept = picture if picture.mode.startswith("I;16") else picture.convert("RGB")
    kept.save(png := io.BytesIO(), "PNG", compress_level=1, exif=picture.info.get("exif"), icc_profile=None)
    return png.getvalue()


def _decoded(name: str, data: bytes) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        picture.load()
    except Image.DecompressionBombError:
        raise BadVideoError(f"its picture {name} is above the limit of 8192×8192; scale it down") from None
    except UNREADABLE as error:
        raise BadVideoError(DAMAGED.format(name)) from error
    return picture
