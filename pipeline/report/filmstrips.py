"""Videos made small enough for a page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from framesift.cli.console import progress_bar
from framesift.pipeline.report.charts import Chart, saliency_chart
from framesift.pipeline.report.originals import SourceError, Sources
from framesift.schemas.io.threads import ahead

MOST_FRAMES, PIXELS = 24, 224  # of a video, and along a frame's longer side


@dataclass(frozen=True, eq=False)
class Preview:
    problem: str = ""  # why there is nothing else
    chart: Chart | None = None
    pictures: list[np.ndarray] = field(default_factory=list)  # of the shown samples
    captions: list[str] = field(default_factory=list)


def shown_samples(samples: int) -> list[int]:
    return np.linspace(0, samples - 1, min(samples, MOST_FRAMES)).round().astype(int).tolist()


def make_previews(sources: Sources, ids: Sequence[str]) -> dict[str, Preview]:
    previews = {}
    with progress_bar("Decoding") as update:
        for video_id, preview in zip(ids, ahead(lambda video_id: _preview(sources, video_id), ids), strict=True):
            previews[video_id] = preview
            update(len(previews), len(ids))
    return previews


def data_url(picture: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=75, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _preview(sources: Sources, video_id: str) -> Preview:
    try:
        found = sources.sampling(video_id)
    except SourceError as error:
        return Preview(problem=str(error))
    shown = shown_samples(len(found.pictures))
    return Preview(
        chart=saliency_chart(found.differences, found.saliency, found.frame_index),
        pictures=[_small(found.pictures[sample]) for sample in shown],
        captions=[f"{found.frame_index[sample]} · {found.timestamp[sample]:.1f} s" for sample in shown],
    )


def _small(picture: np.ndarray) -> np.ndarray:
    image = Image.fromarray(picture)
    image.thumbnail((PIXELS, PIXELS))
    return np.asarray(image)
