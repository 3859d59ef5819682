"""What a container says about how its pictures are shown. PyAV has it only in FFmpeg's description of the file."""

import re
from typing import NamedTuple

import av


class Crop(NamedTuple):
    """How many pixels are hidden at each edge of the stored picture."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def within(self, frame: av.VideoFrame) -> "Crop":
        """A crop that would leave nothing is ignored."""
        return self if self.left + self.right < frame.width and self.top + self.bottom < frame.height else Crop()


def crop_of(stream: av.VideoStream) -> Crop:
    """MOV's clean aperture or Matroska's PixelCrop."""
    found = _find(stream, r"Frame Cropping: (\d+)/(\d+)/(\d+)/(\d+)")
    return Crop(*map(int, found.groups())) if found else Crop()


def is_dolby_vision_only(stream: av.VideoStream) -> bool:
    """Most Dolby Vision is HLG or PQ underneath, but some has a colour space of its own."""
    return _find(stream, r"DOVI configuration record: .*profile: (5|10|20),.*compatibility id: 0\b") is not None


def _find(stream: av.VideoStream, side_data: str) -> re.Match[str] | None:
    level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.INFO)
    av.logging.set_skip_repeated(False)
    try:
        description = stream.container.dumps_format()  # type: ignore[attr-defined]
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)
    return re.search(rf"^  Stream #0:{stream.index}\b.*\n(?:    .*\n)*? +{side_data}", description, re.MULTILINE)
