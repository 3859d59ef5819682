"""What `compare` returns, and its table."""

import json
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import msgspec
from msgspec import Struct

from framesift.models.qa.scoring.intervals import Difference, Interval
from framesift.models.qa.scoring.prior import PriorKind

MOST_TYPES = 8  # columns of the table; the JSON has them all


class Spread(Struct, frozen=True):
    mean: float
    std: float | None  # the sample standard deviation; one seed has none
    values: list[float]  # one for each seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, list(values))


class VariantResult(Struct, frozen=True):
    name: str
    store: str
    settings: dict[str, Any]
    parameters: int
    bytes_per_video: int  # of the store's features, before compression; for timelines, the mean
    figure: Spread
    interval: Interval | None  # the 95% range of the figure's mean
    difference: Difference  # from the prior
    differences: dict[str, Difference]  # from each other variant
    by_type: dict[str, Spread]
    other_figures: dict[str, Spread]
    runs: list[str]


class Comparison(Struct, frozen=True):
    """What `compare` returns: each variant's test figures over the seeds."""

    task: str
    metric: str  # "accuracy" or "mse"
    seeds: list[int]
    questions: int  # in the test split, which all variants share
    groups: int  # the videos or groups among them, which the ranges rest on
    skipped: int  # questions of any split whose video some store lacks
    on_training_videos: int
    on_validation_videos: int
    in_seen_groups: int
    prior: float  # the figure without the video
    prior_kind: PriorKind
    prior_interval: Interval | None
    prior_by_type: dict[str, float]
    variants: list[VariantResult]

    def summary(self) -> dict[str, Any]:
        """What `framesift compare --json` prints."""
        return json.loads(msgspec.json.encode(self))

    def table(self) -> str:
        """Markdown, aligned so that it reads in a terminal too."""
        types = list(self.prior_by_type)[:MOST_TYPES] if len(self.prior_by_type) > 1 else []
        lines = [["variant", self.metric, "95% range", *types, "parameters", "kB a video"]]
        for row in self.variants:
            spreads = [row.figure, *(row.by_type[name] for name in types)]
            figure, *by_type = (self._cell(spread.mean, spread.std) for spread in spreads)
            sizes = f"{row.parameters / 1e6:.2f}M", f"{row.bytes_per_video / 1e3:,.0f}"
            lines.append([row.name, figure, self._range(row.interval), *by_type, *sizes])
        priors = (self._cell(self.prior_by_type[name]) for name in types)
        lines.append(["without video", self._cell(self.prior), self._range(self.prior_interval), *priors, "", ""])
        return _markdown(lines)

    def _range(self, interval: Interval | None) -> str:
        return " to ".join(map(self._cell, interval or ()))

    def _cell(self, figure: float, std: float | None = None) -> str:
        scale, style, unit = (100, ".1f", "%") if self.metric == "accuracy" else (1, ".2f", "")
        return f"{scale * figure:{style}}{unit}" + ("" if std is None else f" ± {scale * std:{style}}")


def _markdown(lines: list[list[str]]) -> str:
    """The first line is the header. All columns but the first are set to the right."""
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    return "\n".join(f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, rest)])} |" for name, *cells in lines)
