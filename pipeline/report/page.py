"""Gathers the page's parts, and writes it."""

from collections.abc import Callable
from typing import Any

import jinja2
from markupsafe import Markup
from rich.filesize import decimal

from framesift import models
from framesift.pipeline.report.charts import figure
from framesift.pipeline.report.destination import check_destination
from framesift.pipeline.report.filmstrips import data_url, make_filmstrips, shown_samples
from framesift.pipeline.report.originals import Originals
from framesift.pipeline.report.store_view import store_view
from framesift.schemas import UsageError
from framesift.schemas.io import Location, printable, redact, write_file
from framesift.schemas.questions import Questions
from framesift.schemas.store.care.statistics import seeded_sample
from framesift.schemas.store.reader import Store, as_store

MOST_VIDEOS = 200
MOST_LETTERS = 2000  # of any one text
REORDERING = "\u202a-\u202e\u2066-\u2069"  # these characters make a name read as another


def write_report(
    store: Store | Location,
    out: Location,
    *,
    run: "models.Run | Location | None" = None,
    questions: Questions | None = None,
    split: str | None = None,
    videos: int = 8,
    root: Location | None = None,
    device: str = "auto",
    on_progress: Callable[[int, int], None] | None = None,
) -> None:
    """Writes the page `out`. `on_progress` gets the number of videos decoded, and their total.

    A `run` is scored on `questions`, or else its own, of the test `split` unless another is named.
    Frames of so many `videos` are shown, from the files that the store names, or those below `root`.
    """
    if run is None and (questions is not None or split):
        raise UsageError("--questions and --split need a run to score. Add --run RUN_DIR.")
    if not 0 <= videos <= MOST_VIDEOS:
        raise UsageError(f"--videos must be from 0 to {MOST_VIDEOS}.")
    check_destination(store.folder.url if isinstance(store, Store) else store, out)
    store, review = as_store(store), None
    if run is not None:  # first, so that a mistake doesn't wait for the decoding
        from framesift.pipeline.report import run_view

        run = models.open_run(run)
        review = run_view.review_if_possible(run, store, questions, split or "test", device)

    is_imported = store.recipe.is_imported
    sample = [] if is_imported else seeded_sample(store, videos)
    asked_about = [case.question.video for case in review.right + review.wrong] if review else []
    ids = list(dict.fromkeys(sample + asked_about))
    samples = (run.recipe if run else store.recipe).sampler.samples  # of a timeline, a run picks its own number
    filmstrips = make_filmstrips(Originals(store, root), ids, samples, on_progress) if sample else {}

    page = _templates().get_template("page.html").render(
        store_view(store),
        is_imported=is_imported,
        sample=[(store.record(video_id), filmstrips[video_id]) for video_id in sample],
        samples=samples,
        frames_shown=len(shown_samples(samples)),
        training=run and run_view.training_view(run),
        review=run and review and run_view.review_view(run, review, filmstrips),
    )  # fmt: skip
    write_file(out, page.encode(errors="backslashreplace"))


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("framesift.pipeline.report"),
        autoescape=True,
        finalize=_fit_to_show,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "bytes": decimal,
        "data_url": lambda picture: Markup(data_url(picture)),
        "duration": _duration,
        "figure": figure,
        "percent": "{:.0%}".format,
        "sample": seeded_sample,
        "thousands": "{:,}".format,
    }
    return templates


def _fit_to_show(value: Any) -> Any:
    """Every value passes through here before it is escaped, so no template can forget to drop a credential."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = printable(redact(value), also=REORDERING)
    return text if len(text) <= MOST_LETTERS else f"{text[:MOST_LETTERS]}…"


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{figure(seconds / size)} {unit}"
