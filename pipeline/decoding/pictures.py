"""From a decoded frame to the pixels that saliency and the networks look at."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from framesift.pipeline.decoding.corrections.colours import (
    check_colours,
    has_odd_colours,
    ordinary_rgb,
    readable_matrix,
)
from framesift.pipeline.decoding.corrections.container import Crop, crop_of
from framesift.pipeline.decoding.corrections.trimming import trimmed
from framesift.pipeline.decoding.frames import check_size
from framesift.schemas.recipe import Framing, Resample, Stream

LUMA_ROWS = 64
MOST_ELONGATED = 16  # times its short side, of a picture that is scaled to be cropped
# Formats whose first plane is 8-bit luma, which can be read with no conversion.
PLAIN_LUMA = {"gray", "nv12", "nv21", "yuva420p"} | {
    f"yuv{full}{chroma}p" for full in ("", "j") for chroma in (410, 411, 420, 422, 440, 444)
}
# Without these, swscale halves the colour resolution and its output is 1.5 levels too dark.
EXACT = Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND


class Need(NamedTuple):
    """The pictures wanted at each sample point, in a `Stream`'s terms. With no size, they come as displayed."""

    offsets: tuple[int, ...]
    size: int | None
    framing: Framing = "standard"
    crop: str | None = None
    resample: Resample | None = None
    spread: bool = False

    @staticmethod
    def of(stream: Stream) -> "Need":
        return Need(*(getattr(stream, name) for name in Need._fields))


class LumaRows:
    """Evenly spaced rows of each frame's luma, at the first frame's size. They estimate a difference without bias."""

    def __init__(self, first: av.VideoFrame, crop: Crop) -> None:
        self.width, self.height = first.width, first.height
        self.format = first.format.name if first.format.name in PLAIN_LUMA else "gray"
        top, bottom = crop.top, first.height - crop.bottom
        step = max((bottom - top) // LUMA_ROWS, 1)
        self.window = np.s_[top + step // 2 : bottom : step, crop.left : first.width - crop.right]
        self.reformatter: VideoReformatter | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"reformatter": None}

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        if (frame.width, frame.height, frame.format.name) != (self.width, self.height, self.format):
            check_size(frame.width, frame.height)
            matrix, self.reformatter = readable_matrix(frame), self.reformatter or VideoReformatter()
            frame = self.reformatter.reformat(frame, self.width, self.height, self.format, threads=1, **matrix)
        return _pixels(frame.planes[0])[self.window]


def mean_differences(rows: np.ndarray) -> np.ndarray:
    """Between each of (frame, y, x) and the next."""
    gaps = np.maximum(rows[1:], rows[:-1])
    gaps -= np.minimum(rows[1:], rows[:-1])
    # There are under 128 rows, so a column's sum fits 16 bits, which add up several times faster than 64.
    return gaps.sum(1, np.uint16).sum(1) / rows[0].size


@dataclass(frozen=True)
class Orientation:
    """How stored pictures differ from what a player shows."""

    is_mirrored: bool
    quarter_turns: int
    pixel_aspect: Fraction
    crop: Crop

    @staticmethod
    def of(first: av.VideoFrame, stream: av.VideoStream) -> "Orientation":
        check_colours(first, stream)
        crop = crop_of(stream).within(first)
        aspect = stream.sample_aspect_ratio or Fraction(1)
        aspect = aspect if 0.125 <= aspect <= 8 and abs(aspect - 1) > 0.01 else Fraction(1)  # broken, or mere rounding
        matrix = first.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return Orientation(False, 0, aspect, crop)
        a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()  # type: ignore[call-overload]
        return Orientation(a * d < b * c, round(-math.atan2(b, a) / (math.pi / 2)), aspect, crop)


class Resizer:
    """To upright (3, y, x) RGB: a square, or with no size, the shape that its first frame is shown in."""

    def __init__(self, orientation: Orientation, need: Need) -> None:
        self.orientation, self.need = orientation, need
        self.shape = (need.size, need.size) if need.size else None
        self.resample = "bicubic" if need.framing == "hcrn" and not need.resample else need.resample
        is_bilinear = need.size and need.resample != "bicubic"
        self.filter = int(EXACT | (Interpolation.BILINEAR if is_bilinear else Interpolation.BICUBIC))  # both antialias
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        frame = trimmed(frame, self.orientation.crop)
        self.shape = self.shape or (max(round(self._shown_width(frame)), 1), frame.height)
        if not (self.need.crop and (size := self.need.size)):
            return self._upright(frame, self.shape)
        frame = self._without_far_ends(frame)
        width, height = self._shown_width(frame), Fraction(frame.height)
        scale = size / min(width, height)
        picture = self._upright(frame, (int(width * scale), int(height * scale)))
        top, left = ((side - size) // 2 for side in picture.shape[1:])  # rounded as transformers' processors do
        return picture[:, top : top + size, left : left + size]

    def _shown_width(self, frame: av.VideoFrame) -> Fraction:
        return frame.width * self.orientation.pixel_aspect

    def _without_far_ends(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Scaled whole, a thin strip would take gigabytes."""
        longest = MOST_ELONGATED * min(frame.width, frame.height)
        across, down = (max(side - longest, 0) // 2 for side in (frame.width, frame.height))
        return trimmed(frame, Crop(across, across, down, down)) if across or down else frame

    def _upright(self, frame: av.VideoFrame, shape: tuple[int, int]) -> np.ndarray:
        if has_odd_colours(frame):
            picture = ordinary_rgb(frame, self.reformatter, shape, self.filter)
        else:
            picture = (self._through_pillow if self.resample else self._in_one_step)(frame, shape)
        if self.orientation.is_mirrored:
            picture = picture[:, ::-1]
        turns = self.orientation.quarter_turns
        return np.rot90(picture, turns, (1, 2)) if turns else picture

    def _in_one_step(self, frame: av.VideoFrame, shape: tuple[int, int]) -> np.ndarray:
        # swscale writes planes twice as fast as interleaved RGB, and the values are the same.
        resized = self.reformatter.reformat(
            frame, *shape, "gbrp", interpolation=self.filter, threads=1, **readable_matrix(frame)
        )
        green, blue, red = map(_pixels, resized.planes)
        return np.array([red, green, blue])

    def _through_pillow(self, frame: av.VideoFrame, shape: tuple[int, int]) -> np.ndarray:
        """The ffmpeg program's RGB and Pillow's filter, as HCRN's code and most published features have them."""
        rgb = self.reformatter.reformat(
            frame, format="rgb24", interpolation=Interpolation.BICUBIC, threads=1, **readable_matrix(frame)
        )
        how = Image.Resampling.BICUBIC if self.resample == "bicubic" else Image.Resampling.BILINEAR
        return np.asarray(Image.fromarray(rgb.to_ndarray()).resize(shape, how)).transpose(2, 0, 1)


def _pixels(plane: VideoPlane) -> np.ndarray:
    """A view of an 8-bit plane, without the padding of its lines."""
    stride = plane.line_size  # negative where pictures are stored bottom up, as in uncompressed AVI
    lines = np.frombuffer(plane, np.uint8).reshape(plane.height, abs(stride))  # type: ignore[call-overload]
    return lines[:: 1 if stride > 0 else -1, : plane.width]
