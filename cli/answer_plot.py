"""A picture of an answer: the picked frames, and where the model looked."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from framesift.models.qa.answering import Answer
from framesift.schemas import FramesiftError
from framesift.schemas.questions.question import words

COLUMNS, INCHES = 8, 1.5  # frames in a row, and the width of each
GRID = ("sample", "y", "x")
DIMMEST = 0.15
MOST_WORDS, MOST_LETTERS = 30, 24  # a longer question shows its last words, which the answer follows from


def plot_answer(answer: Answer, pictures: Sequence[np.ndarray], path: Path) -> None:
    # Users' text is neither mathematics nor TeX.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = draw_answer(answer, pictures)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, format=path.suffix[1:] or "png")
        except (OSError, ValueError) as error:
            raise FramesiftError(f"Can't write the plot {path}: {error}") from error


def draw_answer(answer: Answer, pictures: Sequence[np.ndarray]) -> Figure:
    grids, rows = grids_over_frames(answer), rows_over_samples(answer)
    height, width = pictures[0].shape[:2]
    strip = math.ceil(len(pictures) / COLUMNS) * (INCHES * min(height / width, 1.8) + 0.25) + 0.3
    heights = [strip] * (1 + len(grids)) + ([0.7 + 0.3 * len(rows)] if rows else [])
    figure = Figure(figsize=(INCHES * COLUMNS, sum(heights) + 0.8), dpi=100, layout="constrained")
    ranked = ",  ".join(text if p is None else f"{text} ({p:.0%})" for text, p in answer.top[:3])
    figure.suptitle("\n".join(textwrap.shorten(line, 110) for line in (answer.question, ranked)), fontsize=14)

    panels = iter(figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0])
    moments = [f"frame {index}, {time:.2f} s" for index, time in zip(answer.frame_index, answer.timestamp, strict=True)]
    _draw_strip(next(panels), "picked frames", pictures, moments)
    for name, weights in grids.items():
        shaded = [lit(picture, cells) for picture, cells in zip(pictures, weights, strict=True)]
        peaks = [f"brightest cell {cells.max():.0%}" for cells in weights]
        _draw_strip(next(panels), f"{name} attention", shaded, peaks)
    if rows:
        _draw_rows(next(panels).subplots(), rows, answer.frame_index)
    return figure


def grids_over_frames(answer: Answer) -> dict[str, np.ndarray]:
    return {name: weights.numpy() for name, (dims, weights) in answer.attention.items() if dims == GRID}


def rows_over_samples(answer: Answer) -> list[tuple[str, np.ndarray]]:
    rows = []
    for name, (dims, weights) in answer.attention.items():
        if dims == ("sample",):
            rows.append((name, weights.numpy()))
        elif dims == ("word", "sample"):
            labels = (f"{name}: {word[:MOST_LETTERS]}" for word in words(answer.question))
            rows += list(zip(labels, weights.numpy(), strict=False))[-MOST_WORDS:]
    return rows


def lit(picture: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Dims each cell of the picture by its weight. The networks see the whole frame, so the cells tile it."""
    height, width = picture.shape[:2]
    light = DIMMEST + (1 - DIMMEST) * cells / cells.max()
    light = light[np.arange(height) * len(cells) // height][:, np.arange(width) * cells.shape[1] // width]
    return ((picture * 0.75 + 64) * light[..., None]).astype(np.uint8)  # lifted, so that it shows on black too


def _draw_strip(panel: SubFigure, title: str, pictures: Sequence[np.ndarray], captions: Sequence[str]) -> None:
    panel.suptitle(title, fontsize=11)
    grid = panel.subplots(math.ceil(len(pictures) / COLUMNS), min(COLUMNS, len(pictures)), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, picture, caption in zip(grid.flat, pictures, captions, strict=False):
        axes.imshow(picture)
        axes.set_title(caption, fontsize=9)


def _draw_rows(axes: Axes, rows: list[tuple[str, np.ndarray]], frames: list[int]) -> None:
    weights = np.stack([row for _, row in rows])
    top = max(weights.max(), 2 / len(frames))  # an even spread should look pale
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    axes.set_title("temporal attention", fontsize=11)
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    shown = range(0, len(frames), math.ceil(len(frames) / 24))
    axes.set_xticks(shown, [str(frames[sample]) for sample in shown])
    axes.set_xlabel("frame")
    if shown.step == 1:
        for (row, sample), weight in np.ndenumerate(weights):
            colour = "white" if weight > 0.6 * top else "black"
            axes.text(sample, row, f"{weight:.0%}", ha="center", va="center", fontsize=9, color=colour)
