"""A picture of an answer: the picked frames, and where the model looked."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from framesift.cli.plots.saving import save
from framesift.models.qa.scoring.answers import Answer
from framesift.pipeline.report.attention import darkest, explain_grid, explain_rows, lit, maps_of

COLUMNS, INCHES = 8, 12  # the most frames in a row, and its width
TITLE, HEADING = 0.7, 0.7  # inches above the first panel, and around each one's content
MOST_PIXELS = 30_000  # of height


def plot_answer(answer: Answer, pictures: Sequence[np.ndarray], path: Path) -> None:
    save(lambda: draw_answer(answer, pictures), path)


def draw_answer(answer: Answer, pictures: Sequence[np.ndarray]) -> Figure:
    """Each sample is a column, with its frame on top and its weights below. Many samples make several such blocks."""
    grids, rows = maps_of(answer)
    height, width = pictures[0].shape[:2]
    column = INCHES / min(max(len(pictures), COLUMNS // 2), COLUMNS)
    strip = column * min(height / width, 1.8) + HEADING
    heights = [strip] * (1 + len(grids)) + ([HEADING + 0.3 * len(rows)] if rows else [])
    blocks = [slice(start, start + COLUMNS) for start in range(0, len(pictures), COLUMNS)]
    heights *= len(blocks)
    heights[0] += TITLE
    margin = 0.4 + 0.085 * max((len(name) for name, _ in rows), default=0)  # inches for the rows' names
    size = margin + INCHES + 0.2, sum(heights)
    figure = Figure(figsize=size, dpi=min(100, MOST_PIXELS / size[1]))
    ranked = ",  ".join(text if p is None else f"{text} ({p:.0%})" for text, p in answer.top[:3])
    title = "\n".join(textwrap.shorten(line, 110) for line in (answer.question, ranked))
    figure.suptitle(title, fontsize=14, y=1 - 0.15 / size[1])
    panels = zip(figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0], heights, strict=True)

    def next_axes(heading: str, content: float, captions: Sequence[str]) -> Axes:
        panel, inches = next(panels)
        axes = panel.add_axes((margin / size[0], 0.1 / inches, column * len(captions) / size[0], content / inches))
        axes.set_title(heading, fontsize=10, loc="left")
        axes.set_xticks(range(len(captions)), captions, fontsize=9)
        axes.tick_params(length=0, labeltop=True, labelbottom=False, top=True)
        axes.spines[:].set_visible(False)
        return axes

    moments = [f"frame {index}, {time:.2f} s" for index, time in zip(answer.frame_index, answer.timestamp, strict=True)]
    for block in blocks:
        _draw_strip(next_axes("Picked frames", strip - HEADING, moments[block]), pictures[block])
        for name, cells in grids.items():
            peaks = [f"top cell {grid.max():.0%}" for grid in cells[block]]
            axes = next_axes(f"{name.capitalize()} attention. {explain_grid(cells[0])}", strip - HEADING, peaks)
            _draw_strip(axes, list(map(lit, pictures[block], cells[block])))
        if rows:
            frames = [f"frame {index}" for index in answer.frame_index[block]]
            _draw_rows(next_axes(f"Temporal attention. {explain_rows(answer)}", 0.3 * len(rows), frames), rows, block)
    return figure


def _draw_strip(axes: Axes, pictures: Sequence[np.ndarray]) -> None:
    height, width = pictures[0].shape[:2]
    half = 0.48 * min(1, 1.8 * width / height)  # a very tall frame is narrower than its column
    for column, picture in enumerate(pictures):
        axes.imshow(picture, extent=(column - half, column + half, 0, 0.96), aspect="auto")
    axes.set(xlim=(-0.5, len(pictures) - 0.5), ylim=(-0.04, 0.96), yticks=[])


def _draw_rows(axes: Axes, rows: list[tuple[str, np.ndarray]], block: slice) -> None:
    weights, top = np.stack([row[block] for _, row in rows]), darkest(rows)
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    for (row, sample), weight in np.ndenumerate(weights):
        colour = "white" if weight > 0.6 * top else "black"
        axes.text(sample, row, f"{weight:.0%}", ha="center", va="center", fontsize=9, color=colour)
