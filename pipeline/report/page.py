"""Gathers the page's parts, and writes it."""

import re
from typing import Any

import jinja2
from markupsafe import Markup
from rich.filesize import decimal

from framesift.cli.console import messages, printable
from framesift.pipeline.report.charts import figure
from framesift.pipeline.report.destination import check_destination
from framesift.pipeline.report.filmstrips import data_url, make_previews, shown_samples
from framesift.pipeline.report.originals import Sources
from framesift.pipeline.report.store_view import store_view
from framesift.schemas import open_store
from framesift.schemas.io.folder import write_file
from framesift.schemas.io.locations import Location, redact
from framesift.schemas.recipe import IMPORTED
from framesift.schemas.store.statistics import seeded_sample

MOST_LETTERS = 2000  # of any one text
REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")  # they make a name read as another


def write_report(
    location: Location,
    out: Location,
    run_dir: Location | None = None,
    questions: Location | None = None,
    *,
    split: str = "test",
    videos: int = 8,
    root: Location | None = None,
    device: str = "auto",
) -> None:
    check_destination(location, out)
    store, run, review = open_store(location), None, None
    if run_dir is not None:  # first, so that a mistake doesn't wait for the decoding
        from framesift.models import open_run
        from framesift.models.qa.scoring import cases
        from framesift.pipeline.report import run_view

        run = open_run(run_dir)
        run.check_store(store)
        if not run.history:
            messages.print("The run has finished no epoch yet, so the page has no scores.")
        elif asked := questions or run.read_questions():
            review = cases.review(run, store, asked, split=split, device=device)
        else:
            messages.print("The run has no copy of its questions. Add --questions FILE for scores and answers.")

    is_imported = all(stream.network == IMPORTED for stream in store.recipe.streams.values())
    sample = [] if is_imported else seeded_sample(store, videos)
    asked_about = [case.question.video for case in review.right + review.wrong] if review else []
    previews = make_previews(Sources(store, root), list(dict.fromkeys(sample + asked_about))) if sample else {}
    if problems := [preview.problem for preview in previews.values() if preview.problem]:
        messages.print(printable(f"{len(problems)} of {len(previews)} videos are shown without frames. {problems[0]}"))

    page = _templates().get_template("page.html").render(
        store_view(store),
        location=str(store.folder),
        is_imported=is_imported,
        sample=[(store.record(video_id), previews[video_id]) for video_id in sample],
        frames_shown=len(shown_samples(store.recipe.sampler.samples)),
        training=run and run_view.training_view(run),
        review=run and review and run_view.review_view(run, review, previews),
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
        "sample": seeded_sample,
        "thousands": "{:,}".format,
    }
    return templates


def _fit_to_show(value: Any) -> Any:
    """Every value passes through here before it is escaped, so no template can forget to drop a credential."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = REORDERING.sub(lambda match: ascii(match[0])[1:-1], printable(redact(value)))
    return text if len(text) <= MOST_LETTERS else f"{text[:MOST_LETTERS]}…"


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{figure(seconds / size)} {unit}"
