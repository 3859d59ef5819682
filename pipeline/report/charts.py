"""Where a chart's parts go, in percent of its width and height.

The template draws the shapes as SVG and the labels as plain text. Unlike a picture, that follows the reader's
colour scheme, stays legible at any width, and has the browser's fonts for any script.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from framesift.pipeline.preview import Sampling

BINS, MOST_POINTS, MOST_DOTS = 30, 400, 40
SKEW = 20  # times the median, from which the largest value would squeeze all others into a bar or two


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]  # value and label

    def place(self, value: float) -> float:
        return round(100 * (float(value) - self.low) / (self.high - self.low), 2)


class Bar(NamedTuple):
    left: float
    right: float
    height: float
    tip: str


class Line(NamedTuple):
    style: str
    points: Sequence[tuple[float, float]]
    has_dots: bool = False


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    bars: Sequence[Bar] = ()
    lines: Sequence[Line] = ()
    marks: Sequence[float] = ()  # upright lines
    legend: dict[str, str] = field(default_factory=dict)  # by style


def figure(value: float) -> str:
    """Three digits, with an exponent only for the tiny."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"


def axis(title: str, low: float, high: float, *, whole: bool = False, steps: int = 5, shares: bool = False) -> Axis:
    high = high if high > low else low + 1
    slack = (high - low) * 1e-9
    values = [v for v in _round_steps(low, high, steps, whole) if low - slack <= v <= high + slack]
    labels = [f"{100 * v:g}%" if shares else f"{round(v, 12) + 0.0:,g}" for v in values]
    return Axis(title, low, high, list(zip(values, labels, strict=True)))


def video_histogram(values: np.ndarray, title: str) -> Chart:
    """How many videos have each value."""
    if values.min() > 0 and values.max() > SKEW * np.median(values):
        low, high = math.floor(math.log10(values.min())), math.floor(math.log10(values.max())) + 1
        places = np.linspace(low, high, (high - low) * max(1, BINS // (high - low)) + 1)
        powers = range(low, high + 1, math.ceil((high - low) / 6))
        x = Axis(f"{title}, log scale", low, high, [(power, figure(10.0**power)) for power in powers])
        edges = 10**places
    else:
        places = edges = _edges(min(values.min(), 0), values.max())
        x = axis(title, edges[0], edges[-1])
    counts = np.histogram(values, edges)[0]
    y = axis("videos", 0, 1.05 * counts.max(), whole=True, steps=4)
    heights = np.where(counts, np.maximum(counts, 0.015 * y.high), 0)  # a lone video among thousands must still show
    return Chart(x, y, _bars(places, edges, heights, [f"{n:,} video{'s' * (n != 1)}" for n in counts.tolist()]))


def value_histogram(values: np.ndarray, counts: np.ndarray) -> Chart:
    """Of ascending values. A network's outputs have long tails, so the end bars take in the outer 0.5% too."""
    low, high = values[np.searchsorted(counts.cumsum(), np.array([0.005, 0.995]) * counts.sum())]
    edges = _edges(min(low, 0), max(high, 0))
    shares = np.histogram(values.clip(edges[0], edges[-1]), edges, weights=counts)[0] / counts.sum()
    x, y = axis("value", edges[0], edges[-1]), axis("share", 0, 1.05 * shares.max(), steps=4, shares=True)
    return Chart(x, y, _bars(edges, edges, shares, [f"{share:.1%}" for share in shares]))


def saliency_chart(sampling: Sampling) -> Chart:
    lines = [Line("faint", _peaks(sampling.differences)), Line("first", _peaks(sampling.saliency))]
    x = axis("frame", 0, len(sampling.differences), whole=True, steps=6)
    y = axis("change", 0, sampling.plot_height, steps=3)
    return Chart(x, y, lines=lines, marks=sampling.frame_index.tolist())


def epoch_chart(title: str, curves: dict[str, list[float]], best: int, shares: bool = False) -> Chart:
    """`curves` has "validation", and may have "training"."""
    styles, lines = {"training": "faint", "validation": "first"}, []
    for name, curve in curves.items():
        points = [(epoch, value) for epoch, value in enumerate(curve, 1) if math.isfinite(value)]
        lines.append(Line(styles[name], points, has_dots=len(points) <= MOST_DOTS))
    top = max((value for line in lines for _, value in line.points), default=0)
    x = axis("epoch", 0.5, max(map(len, curves.values())) + 0.5, whole=True, steps=6)
    y = axis(title, 0, 1.05 * top, steps=4 + shares, shares=shares)
    return Chart(x, y, lines=lines, marks=[best], legend={styles[name]: name for name in curves} | {"mark": "best"})


def _round_steps(low: float, high: float, steps: int, whole: bool = False) -> list[float]:
    locator = MaxNLocator(steps, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1)
    return [float(value) for value in locator.tick_values(low, high)]


def _edges(low: float, high: float) -> np.ndarray:
    high = high if high > low else low + 1
    edges = np.round(_round_steps(low, high, BINS + 10), 12)
    return np.concatenate([[min(edges[0], low)], edges[1:-1], [max(edges[-1], high)]])  # whatever the rounding


def _bars(places: np.ndarray, edges: np.ndarray, heights: np.ndarray, amounts: list[str]) -> list[Bar]:
    return [
        Bar(places[i], places[i + 1], heights[i], f"{figure(edges[i])} to {figure(edges[i + 1])}: {amounts[i]}")
        for i in np.flatnonzero(heights)
    ]


def _peaks(curve: np.ndarray) -> list[tuple[float, float]]:
    """Few enough points for a page, with no spike lost."""
    if not len(curve):
        return []
    starts = np.arange(0, len(curve), math.ceil(len(curve) / MOST_POINTS))
    return list(zip(starts.tolist(), np.maximum.reduceat(curve, starts).tolist(), strict=True))
