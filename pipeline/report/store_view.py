"""What the page's templates are told about the store."""

from typing import Any

import numpy as np

from framesift.pipeline.report.charts import value_histogram, video_histogram
from framesift.schemas import Store
from framesift.schemas.store.care.statistics import MOST_SAMPLES, durations, rejects_by_reason, survey_stream


def store_view(store: Store) -> dict[str, Any]:
    return {
        "location": str(store.folder),
        "info": store.info(),
        "recipe": store.recipe,
        "rejects": rejects_by_reason(store),
        "lengths": _lengths(durations(store)),
        "most_samples": MOST_SAMPLES,
        "streams": {name: _stream(store, name) for name in store.recipe.streams} if store else {},
    }


def _lengths(seconds: np.ndarray) -> dict[str, Any] | None:
    if not len(seconds):
        return None
    figures = {"shortest": seconds.min(), "median": np.median(seconds), "longest": seconds.max()}
    return {"figures": figures | {"in all": seconds.sum()}, "chart": video_histogram(seconds, "seconds")}


def _stream(store: Store, name: str) -> dict[str, Any]:
    survey = survey_stream(store, name)
    charts = []
    if (nonzero := survey.values != 0).any():  # after a ReLU, the zeros' bar would dwarf the rest
        charts.append(("Values other than zero", value_histogram(survey.values[nonzero], survey.counts[nonzero])))
    if survey.strength:
        strengths = np.array(list(survey.strength.values()))
        charts.append(("Strength of each video's features", video_histogram(strengths, "root mean square")))
    return {"survey": survey, "charts": charts}
