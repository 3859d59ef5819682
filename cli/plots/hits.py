"""A picture of a search: the best moment of each hit."""

import logging
import math
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageOps

from framesift.cli.plots.saving import save
from framesift.pipeline.report.originals import NoFramesError, Originals
from framesift.schemas import Hit, Store
from framesift.schemas.io import ahead, printable

log = logging.getLogger("framesift")

MOST_HITS, COLUMNS = 48, 5
CELL = 320, 200  # pixels
NAME_LETTERS = 36


def plot_hits(store: Store, hits: Sequence[Hit], query: str, path: Path, root: str | None) -> None:
    hits = hits[:MOST_HITS]
    pictures = list(ahead(partial(_picture, Originals(store, root)), hits))
    if problems := [picture for picture in pictures if isinstance(picture, str)]:
        log.warning("%d of %d hits are shown without a picture. %s", len(problems), len(hits), problems[0])
    save(lambda: draw_hits(hits, pictures, query), path)


def draw_hits(hits: Sequence[Hit], pictures: Sequence[Image.Image | str], query: str) -> Figure:
    """A text in place of a picture says why there is none."""
    columns = min(len(hits), COLUMNS)
    rows = math.ceil(len(hits) / columns)
    figure = Figure(figsize=(2.8 * max(columns, 2), 0.6 + 2.2 * rows), dpi=110, layout="constrained")
    figure.suptitle(textwrap.shorten(printable(query), 24 * max(columns, 2), placeholder=" …"), fontsize=14)
    for rank, (hit, picture) in enumerate(zip(hits, pictures, strict=True), 1):
        cell, name = figure.add_subplot(rows, columns, rank), printable(hit.id)
        name = name if len(name) <= NAME_LETTERS else f"…{name[-NAME_LETTERS:]}"
        moment = "" if hit.timestamp is None else f" at {hit.timestamp:.2f} s"
        cell.set_title(f"{rank}. {name}\n{hit.score:.3f}{moment}", fontsize=9)
        cell.set_axis_off()
        if isinstance(picture, str):
            cell.imshow(Image.new("RGB", CELL, "#eee"))
            reason = textwrap.fill(picture, NAME_LETTERS, max_lines=8)
            cell.text(0.5, 0.5, reason, ha="center", va="center", fontsize=8, transform=cell.transAxes)
        else:
            cell.imshow(picture)
    return figure


def _picture(originals: Originals, hit: Hit) -> Image.Image | str:
    try:
        return ImageOps.pad(Image.fromarray(originals.picture(hit.id, hit.frame_index)), CELL, color="white")
    except NoFramesError as error:
        return printable(str(error))
