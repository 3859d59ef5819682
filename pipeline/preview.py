"""`sample_video`: where one video's sample points fall, with no networks."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from framesift.pipeline.decoding.gallery import Pixels
from framesift.pipeline.decoding.passes.seeking import MisledError
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET, Points, Reading
from framesift.pipeline.decoding.samplers import curve as curve_of
from framesift.pipeline.inputs.clips import fetched_video
from framesift.pipeline.inputs.files import storable
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.sources import at_rate
from framesift.schemas import BadVideoError, FramesiftError
from framesift.schemas.features import evenly
from framesift.schemas.flags import plain
from framesift.schemas.io import Location, absolute
from framesift.schemas.recipe import DEFAULT_SAMPLER, MAX_SAMPLES, CountedKind, Sampler

PICKED = {"picked": Need((0,), None)}
PIECE = 8  # pictures at their full size


@dataclass(frozen=True, eq=False)
class Sampling:
    frames: int
    frame_index: np.ndarray
    timestamp: np.ndarray
    differences: np.ndarray = field(repr=False)  # the sampler's, between frames j and j + 1; none if it skipped frames
    saliency: np.ndarray = field(repr=False)  # the curve that it makes of them
    pictures: list[np.ndarray] = field(repr=False)  # upright RGB; of a long timeline, the samples in `pictured`

    @property
    def pictured(self) -> np.ndarray:
        return evenly(len(self.frame_index), len(self.pictures)) if self.pictures else np.zeros(0, int)

    @property
    def plot_height(self) -> float:
        """Where a plot of the curves ends. A cut's spike would flatten the curve that matters."""
        top = self.saliency.max(initial=0)
        return 1.05 * float(np.clip(self.differences.max(initial=0), top, 3 * top)) or 1


def sample_video(
    video: Location,
    sampler: Sampler | CountedKind | None = None,
    *,
    samples: int | None = None,
    fps: float | None = None,
    stride: int | None = None,
    pictures: bool | int = True,
    curve: bool = False,
    frames: Location | None = None,
    frame_folders: float | None = None,
) -> Sampling:
    """Raises `BadVideoError` for a file that `extract` would reject.

    `pictures` may be the most to keep, which is otherwise 256. `frames` is a folder to save them all in. `curve`
    decodes every frame even for a sampler that skips some, so that there are differences to draw.
    """
    base, kind = (sampler, None) if isinstance(sampler, Sampler) else (DEFAULT_SAMPLER, sampler)
    sampler = base.changed(plain({"sampler": kind, "samples": samples, "fps": fps, "stride": stride}))
    with _fetched(video, frame_folders) as footage:
        return sample_file(footage, sampler, pictures, curve, frames)


def pictures_at(video: Location, frame_index: Sequence[int], frame_folders: float | None = None) -> list[np.ndarray]:
    """Upright RGB. A recipe's points can't always be had from its sampler alone, since `stride` goes by its windows."""
    with _fetched(video, frame_folders) as footage:
        reading, _ = read_picked(footage, Sampler("uniform", 1), pictures=False)
        return read_picked(footage, replace(reading.points, frame_index=np.array(frame_index)))[1]


def sample_file(
    footage: Footage, sampler: Sampler, pictures: bool | int = True, curve: bool = True, frames: Location | None = None
) -> Sampling:
    reading, picked = read_picked(footage, sampler, pictures, curve, frames)
    points, differences = reading.points, reading.differences
    saliency, shown = np.zeros(len(differences)), reading.fit[:-1]
    saliency[shown] = curve_of(differences[shown], sampler)
    return Sampling(points.frames, points.frame_index, points.timestamp, differences, saliency, picked)


def read_picked(
    footage: Footage,
    where: Sampler | Points,
    pictures: bool | int = True,
    is_thorough: bool = False,
    folder: Location | None = None,
) -> tuple[Reading, list[np.ndarray]]:
    """A local file's sample points and the frames at them, decoded in a process of their own."""
    most, picked = MAX_SAMPLES if pictures is True else int(pictures), {}
    piece = PIECE if isinstance(where, Sampler) and where.is_timeline else 0
    with closing(DecoderPool(1, FRAME_BUDGET)) as decoder:
        reading, _ = decoder.read(footage, where, PICKED if most or folder else {}, piece, is_thorough)
        count = len(reading.points.frame_index)
        kept = set(evenly(count, min(most, count)).tolist()) if most else set()

        def take(samples: slice, pixels: Pixels) -> None:
            for number, picture in enumerate(pixels["picked"][:, 0].transpose(0, 2, 3, 1), samples.start):
                if number in kept:
                    picked[number] = picture.copy()
                if folder:
                    _save(picture, Path(folder, f"sample-{number:0{max(len(str(count - 1)), 3)}d}.png"))

        if reading.pixels:
            take(slice(0, count), reading.pixels)
        try:
            for stretch in reading.stretches:
                decoder.read_stretch(stretch, take)
        except MisledError:
            return read_picked(footage, where, pictures, True, folder)
    return reading, list(picked.values())


@contextmanager
def _fetched(video: Location, frame_folders: float | None) -> Iterator[Footage]:
    url = absolute(video)
    try:
        with fetched_video(at_rate(url, frame_folders)) as (footage, _):
            yield footage
    except BadVideoError as error:
        raise BadVideoError(f"Can't use {storable(url)}: {error}.") from None
    except FileNotFoundError:
        raise FramesiftError(f"{storable(url)} does not exist.") from None


def _save(picture: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path, compress_level=1)
