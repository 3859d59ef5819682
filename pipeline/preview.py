"""`sample_video`: where one video's sample points fall, with no networks."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET, Points, Reading
from framesift.pipeline.decoding.samplers import curve
from framesift.pipeline.inputs.clips import fetched_video
from framesift.pipeline.inputs.files import storable
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.sources import at_rate
from framesift.schemas import BadVideoError, FramesiftError
from framesift.schemas.io import Location, absolute
from framesift.schemas.recipe import DEFAULT_SAMPLER, Sampler


@dataclass(frozen=True, eq=False)
class Sampling:
    frames: int
    frame_index: np.ndarray
    timestamp: np.ndarray
    differences: np.ndarray  # between frames j and j + 1, as the sampler measures them
    saliency: np.ndarray  # the curve that it makes of them
    pictures: list[np.ndarray]  # the picked frames, upright RGB

    @property
    def plot_height(self) -> float:
        """Where a plot of the curves ends. A cut's spike would flatten the curve that matters."""
        top = self.saliency.max(initial=0)
        return 1.05 * float(np.clip(self.differences.max(initial=0), top, 3 * top)) or 1


def sample_video(
    video: Location, sampler: Sampler | None = None, *, pictures: bool = True, frame_folders: float | None = None
) -> Sampling:
    """Raises `BadVideoError` for a file that `extract` would reject."""
    url = absolute(video)
    try:
        with fetched_video(at_rate(url, frame_folders)) as (footage, _):
            return sample_file(footage, sampler or DEFAULT_SAMPLER, pictures)
    except BadVideoError as error:
        raise BadVideoError(f"Can't use {storable(url)}: {error}.") from None
    except FileNotFoundError:
        raise FramesiftError(f"{storable(url)} does not exist.") from None


def sample_file(footage: Footage, sampler: Sampler, pictures: bool = True) -> Sampling:
    reading, picked = read_picked(footage, sampler, pictures)
    points, differences = reading.points, reading.differences
    saliency, shown = np.zeros(len(differences)), reading.fit[:-1]
    saliency[shown] = curve(differences[shown], sampler)
    return Sampling(points.frames, points.frame_index, points.timestamp, differences, saliency, picked)


def read_picked(footage: Footage, where: Sampler | Points, pictures: bool = True) -> tuple[Reading, list[np.ndarray]]:
    """A local file's sample points and the frames at them, decoded in a process of their own."""
    with closing(DecoderPool(1, FRAME_BUDGET)) as decoder:
        reading, _ = decoder.read(footage, where, {"picked": Need((0,), None)} if pictures else {})
    return reading, list(reading.pixels["picked"][:, 0].transpose(0, 2, 3, 1).copy()) if pictures else []
