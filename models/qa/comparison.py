"""The result of a comparison: each variant's test figures over the seeds, as JSON and as a table."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import msgspec
from msgspec import Struct

MOST_TYPES = 8  # columns of the table; the JSON has them all


class Spread(Struct, frozen=True):
    mean: float
    std: float | None  # the sample standard deviation; one seed has none
    values: list[float]  # one for each seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, list(values))


class Row(Struct, frozen=True):
    name: str
    store: str
    settings: dict[str, Any]
    parameters: int
    bytes_per_video: int  # of the store's features, before compression
    figure: Spread
    by_type: dict[str, Spread]
    other_figures: dict[str, Spread]
    runs: list[str]


class Comparison(Struct, frozen=True):
    task: str
    metric: str  # "accuracy" or "mse"
    seeds: list[int]
    questions: int  # in the test split, which all variants share
    skipped: int  # questions of any split whose video some store lacks
    on_training_videos: int
    prior: float  # the figure for a guess that never sees the video
    prior_by_type: dict[str, float]
    variants: list[Row]

    def summary(self) -> dict[str, Any]:
        """What `framesift compare --json` prints."""
        return msgspec.to_builtins(self)

    def table(self) -> str:
        """Markdown, aligned so that it reads in a terminal too."""
        types = list(self.prior_by_type)[:MOST_TYPES] if len(self.prior_by_type) > 1 else []
        lines = [["variant", self.metric, *types, "parameters", "kB a video"]]
        for row in self.variants:
            figures = (
                self._cell(spread.mean, spread.std) for spread in (row.figure, *map(row.by_type.__getitem__, types))
            )
            lines.append([row.name, *figures, f"{row.parameters / 1e6:.2f}M", f"{row.bytes_per_video / 1e3:,.0f}"])
        priors = (self.prior, *(self.prior_by_type[name] for name in types))
        lines.append(["without video", *map(self._cell, priors), "", ""])

        lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
        first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
        return "\n".join(
            f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, rest)])} |" for name, *cells in lines
        )

    def _cell(self, figure: float, std: float | None = None) -> str:
        scale, style, unit = (100, ".1f", "%") if self.metric == "accuracy" else (1, ".2f", "")
        return f"{scale * figure:{style}}{unit}" + ("" if std is None else f" ± {scale * std:{style}}")
