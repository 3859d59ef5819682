"""How far a figure might move with other videos. Questions about one video rise and fall together, so it is the unit.

Each video is left out in turn (the jackknife). Unlike a bootstrap's percentiles, that holds its 95% with few videos.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

Interval = tuple[float, float]
Marks = Sequence[float]  # one for each question: 1 or 0, or a squared error; or the mean of these over seeds


class Difference(Struct, frozen=True):
    """One figure less another, on the same questions."""

    value: float
    interval: Interval | None
    within_interval: bool  # the range includes 0, so other videos could turn the difference round


class Resampling:
    """`units` names each question's video, or its group. With only one there is no range."""

    def __init__(self, units: Sequence[Hashable]) -> None:
        numbers: dict[Hashable, int] = {}
        self.unit = np.array([numbers.setdefault(unit, len(numbers)) for unit in units])
        self.count = len(numbers)

    def interval(self, marks: Marks, metric: str) -> Interval | None:
        if self.count < 2:
            return None
        mean, error, t = float(np.mean(marks)), self._standard_error(marks), _student(self.count - 1)
        if metric == "mse":  # it is never negative, and its spread grows with it
            factor = math.exp(t * error / mean) if mean else 1
            return mean / factor, mean * factor
        # Wilson's interval, for as many independent questions as these are worth. A perfect score shows no spread.
        variance = mean * (1 - mean)
        worth = variance / max(error**2, variance / len(marks)) if variance > 0 else self.count
        pull = t**2 / worth
        centre, reach = mean + pull / 2, math.sqrt(pull * variance + pull**2 / 4)
        return max(0.0, min(mean, (centre - reach) / (1 + pull))), min(1.0, max(mean, (centre + reach) / (1 + pull)))

    def difference(self, marks: Marks, others: Marks) -> Difference:
        gaps = np.subtract(marks, others)
        mean = float(gaps.mean())
        if self.count < 2:
            return Difference(mean, None, within_interval=True)
        # A few videos that all agree prove little, so the error is at least that of one more with no difference.
        reach = _student(self.count - 1) * max(self._standard_error(gaps.tolist()), abs(mean) / self.count)
        return Difference(mean, (mean - reach, mean + reach), within_interval=abs(mean) <= reach)

    def _standard_error(self, marks: Marks) -> float:
        sums, sizes = np.bincount(self.unit, marks), np.bincount(self.unit)
        without_each = (sums.sum() - sums) / (len(marks) - sizes)
        return math.sqrt((self.count - 1) * without_each.var())


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t. From 3 degrees on, this series is right to a thousandth of it."""
    series = float(np.polyval([1.5895, 2.5558, 2.8225, 2.3723, 1.96], 1 / freedom))
    return {1: 12.706, 2: 4.303}.get(freedom, series)
