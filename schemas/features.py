"""What a recipe makes of one video: in memory, or in a temporary file while a long one is being made."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Protocol, Self

import numpy as np

from framesift.schemas.errors import FramesiftError, UsageError

BLOCK_BYTES = 2**22  # as much of one video's stream as is held at once


class Samples(Protocol):
    """One array of one video, (sample, ...), that gives a slice without loading the rest."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, part: slice, /) -> np.ndarray: ...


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
        frames = np.array2string(self.frame_index, 999, separator=", ", threshold=16, formatter={"int": str})
        return f"VideoFeatures({self.id!r}{shapes}, frame_index={frames})"

    def arrays(self) -> dict[str, np.ndarray]:
        """This video's row of each of the store's numeric arrays."""
        return {**self.streams, "frame_index": self.frame_index, "timestamp": self.timestamp}

    def load(self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class LazyFeatures:
    """Features that may be too long to hold. A store's writer takes them as they are, and users get `load()`."""

    id: str
    streams: Mapping[str, Samples]
    frame_index: np.ndarray
    timestamp: np.ndarray

    def arrays(self) -> dict[str, Samples]:
        return {**self.streams, "frame_index": self.frame_index, "timestamp": self.timestamp}

    def load(self) -> VideoFeatures:
        streams = {name: samples[:] for name, samples in self.streams.items()}
        return VideoFeatures(self.id, streams, self.frame_index, self.timestamp)


class Spool:
    """Collects one stream of one video, in pieces from any thread and in any order. `shape` is one sample's.

    A long one goes to a file with no name, so nothing is left when it is dropped or its process is killed.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape: tuple[int, ...] = (0, *shape)
        self._sample_bytes, self._filled, self._lock = 2 * math.prod(shape), 0, threading.Lock()
        self._file = tempfile.SpooledTemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    @classmethod
    def copy_of(cls, samples: Samples) -> Self:
        spool = cls(samples.shape[1:])
        for block in in_blocks(samples):
            spool.put(spool.shape[0], block)
        return spool

    def put(self, first: int, values: np.ndarray) -> None:
        """Takes the samples from number `first` on. Each is put once."""
        data = np.ascontiguousarray(values, np.float16).reshape(len(values), *self.shape[1:])
        end = first + len(data)
        with self._lock:
            try:
                if end * self._sample_bytes > BLOCK_BYTES:
                    self._file.rollover()
                self._file.seek(first * self._sample_bytes)
                self._file.write(data.data)
                self._file.flush()
            except OSError as error:
                raise FramesiftError(
                    f"Can't keep a long video's features in {tempfile.gettempdir()}: {error.strerror}. "
                    "Make room there, or set TMPDIR to a folder on a larger disk, and run the same command again."
                ) from error
            self.shape, self._filled = (max(self.shape[0], end), *self.shape[1:]), self._filled + len(data)

    def __getitem__(self, part: slice) -> np.ndarray:
        with self._lock:
            if self._filled != self.shape[0]:  # a gap would read as zeros
                raise RuntimeError(f"{self._filled} samples were put for a timeline of {self.shape[0]}")
            start, stop, _ = part.indices(self.shape[0])
            values = np.empty((max(stop - start, 0), *self.shape[1:]), np.float16)
            self._file.seek(start * self._sample_bytes)
            self._file.readinto(values.data)
        return values


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk refused
        file.close()


def in_blocks(samples: Samples) -> Iterator[np.ndarray]:
    step = max(BLOCK_BYTES // (2 * math.prod(samples.shape[1:])), 1)
    return (samples[start : start + step] for start in range(0, samples.shape[0], step))


def evenly(samples: int, count: int) -> np.ndarray:
    """The middle sample of each of `count` equal parts. A short timeline repeats some."""
    if count < 1:
        raise UsageError(f"Can't pick {count} samples. Ask for at least 1.")
    return (2 * np.arange(count) + 1) * samples // (2 * count)


def picked(video: VideoFeatures, count: int) -> VideoFeatures:
    some = evenly(len(video.frame_index), count)
    streams = {name: values[some] for name, values in video.streams.items()}
    return VideoFeatures(video.id, streams, video.frame_index[some], video.timestamp[some])


def largest_magnitude(values: np.ndarray) -> np.float16:
    """Of float16 values; NaN if any is. Comparing their bits is many times faster than NumPy's own float16."""
    return (values.view(np.uint16) & 0x7FFF).max().view(np.float16)
