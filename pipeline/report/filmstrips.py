"""A video made small enough for a page: its saliency curve, and a strip of its picked frames."""

import base64
import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PIL import Image

from framesift.pipeline.report.charts import Chart, saliency_chart
from framesift.pipeline.report.originals import NoFramesError, Originals
from framesift.schemas.features import evenly
from framesift.schemas.io import ahead, printable

log = logging.getLogger("framesift")

MOST_FRAMES, PIXELS = 24, 224  # of a video, and along a frame's longer side


@dataclass(frozen=True, eq=False)
class Filmstrip:
    problem: str = ""  # why there is nothing else
    chart: Chart | None = None
    pictures: list[np.ndarray] = field(default_factory=list)  # of the shown samples
    captions: list[str] = field(default_factory=list)


def shown_samples(samples: int) -> list[int]:
    return np.linspace(0, samples - 1, min(samples, MOST_FRAMES)).round().astype(int).tolist()


def make_filmstrips(
    originals: Originals, ids: Sequence[str], samples: int, on_progress: Callable[[int, int], None] | None
) -> dict[str, Filmstrip]:
    filmstrips = {}
    for video_id, filmstrip in zip(ids, ahead(partial(_filmstrip, originals, samples), ids), strict=True):
        filmstrips[video_id] = filmstrip
        if on_progress:
            on_progress(len(filmstrips), len(ids))
    if problems := [filmstrip.problem for filmstrip in filmstrips.values() if filmstrip.problem]:
        log.warning("%d of %d videos are shown without frames. %s", len(problems), len(ids), printable(problems[0]))
    return filmstrips


def data_url(picture: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=75, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _filmstrip(originals: Originals, samples: int, video_id: str) -> Filmstrip:
    try:
        found = originals.sampling(video_id, samples)
    except NoFramesError as error:
        return Filmstrip(problem=str(error))
    # Of a timeline, the samples that a run reads. Marks for all of them would make the chart a solid block.
    picked = evenly(len(found.frame_index), samples)
    pictures, shown = dict(zip(found.pictured, found.pictures, strict=True)), picked[shown_samples(len(picked))]
    return Filmstrip(
        chart=saliency_chart(replace(found, frame_index=found.frame_index[picked])),
        pictures=[_small(pictures[sample]) for sample in shown],
        captions=[f"{found.frame_index[sample]} · {found.timestamp[sample]:.1f} s" for sample in shown],
    )


def _small(picture: np.ndarray) -> np.ndarray:
    image = Image.fromarray(picture)
    image.thumbnail((PIXELS, PIXELS))
    return np.asarray(image)
