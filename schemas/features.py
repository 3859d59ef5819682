"""What a recipe makes of one video."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class VideoFeatures:
    """Each stream is also an attribute: `video.appearance` is `video.streams["appearance"]`."""

    id: str
    streams: dict[str, np.ndarray]  # float16, (sample, ...)
    frame_index: np.ndarray
    timestamp: np.ndarray  # seconds from the first frame

    def __getattr__(self, name: str) -> np.ndarray:
        streams = self.__dict__.get("streams", {})  # absent while unpickling
        if name not in streams:
            raise AttributeError(f"No stream or field {name!r}; the streams are {', '.join(streams)}")
        return streams[name]

    def __repr__(self) -> str:
        shapes = "".join(f", {name}={values.shape}" for name, values in self.streams.items())
        return f"VideoFeatures({self.id!r}{shapes}, frame_index={self.frame_index.tolist()})"

    def arrays(self) -> dict[str, np.ndarray]:
        """This video's row of each of the store's numeric arrays."""
        return {**self.streams, "frame_index": self.frame_index, "timestamp": self.timestamp}


def largest_magnitude(values: np.ndarray) -> np.float16:
    """Of float16 values; NaN if any is. Comparing their bits is many times faster than NumPy's own float16."""
    return (values.view(np.uint16) & 0x7FFF).max().view(np.float16)
