"""What the page's templates are told about a run. Only this part needs torch."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from framesift.models.qa.run import Run
from framesift.models.qa.scoring import cases
from framesift.models.qa.scoring.cases import Case, Review
from framesift.pipeline.report.attention import darkest, explain_grid, explain_rows, lit, maps_of
from framesift.pipeline.report.caveats import caveats, certainty, type_rows, written
from framesift.pipeline.report.charts import epoch_chart
from framesift.pipeline.report.filmstrips import Filmstrip, shown_samples
from framesift.schemas import Store
from framesift.schemas.questions import Questions

log = logging.getLogger("framesift")

BLOCK = 4  # samples in one table. A phone has room for one table, and a wide page sets two side by side.


def review_if_possible(run: Run, store: Store, questions: Questions | None, split: str, device: str) -> Review | None:
    run.check_store(store)
    if not run.history:
        log.warning("The run has finished no epoch yet, so the page has no scores.")
    elif questions is None and not (questions := run.read_questions()):
        log.warning("The run has no copy of its questions. Add --questions FILE for scores and answers.")
    else:
        return cases.review(run, store, questions, split=split, device=device)
    return None


def training_view(run: Run) -> dict[str, Any]:
    history, metric = run.history, run.task.metric
    view = {"folder": str(run.folder), "settings": run.settings, "counts": run.manifest.counts, "metric": metric}
    if not history:
        return view | {"best": None}
    best = run.best_of(history)
    losses = {"training": [e.train_loss for e in history], "validation": [e.val_loss for e in history]}
    figures = {"validation": [e.val_figure for e in history]}
    name = "accuracy" if metric == "accuracy" else "mean squared error"
    charts = [
        ("Loss", epoch_chart("loss", losses, best.epoch)),
        (f"Validation {name}", epoch_chart(name, figures, best.epoch, shares=metric == "accuracy")),
    ]
    return view | {"best": best, "epochs": len(history), "charts": charts, "written": partial(written, metric=metric)}


def review_view(run: Run, review: Review, filmstrips: Mapping[str, Filmstrip]) -> dict[str, Any]:
    report, notes = review.evaluation, caveats(review.evaluation)
    if review.videos > cases.MOST_VIDEOS:
        notes.append(
            f"These are the questions about a fixed sample of {cases.MOST_VIDEOS:,} of the {review.videos:,} "
            "videos. `framesift evaluate` scores them all."
        )
    rows = type_rows(report)
    return {
        "report": report,
        "notes": notes,
        "certainty": certainty(report),
        "by_type": rows,
        "full_bar": 1 if report.metric == "accuracy" else max(max(row[2:]) for row in rows) or 1,
        "right": [_case(run, case, filmstrips) for case in review.right],
        "wrong": [_case(run, case, filmstrips) for case in review.wrong],
    }


def _case(run: Run, case: Case, filmstrips: Mapping[str, Filmstrip]) -> dict[str, Any]:
    answer, filmstrip = case.answer, filmstrips.get(case.question.video, Filmstrip())
    shown, (grids, rows) = shown_samples(run.recipe.sampler.samples), maps_of(answer)
    pictures = dict(zip(shown, filmstrip.pictures, strict=False))  # none where the video's frames can't be had
    # Imported features don't say which frames they came from.
    numbers = [answer.frame_index[s] if answer.frame_index[s] >= 0 else f"#{s + 1}" for s in shown]
    headings = dict(zip(shown, filmstrip.captions or numbers, strict=True))

    def block(samples: list[int]) -> dict[str, Any]:
        return {
            "headings": [headings[s] for s in samples],
            "pictures": [pictures[s] for s in samples if pictures],
            "grids": {
                name: ([lit(pictures[s], cells[s]) for s in samples if pictures], cells[samples].max((1, 2)).tolist())
                for name, cells in grids.items()
            },
            "rows": [(name, weights[samples].tolist()) for name, weights in rows],
        }

    blocks = [block(shown[start : start + BLOCK]) for start in range(0, len(shown), BLOCK)]
    return {
        "question": case.question,
        "answer": answer,
        "is_from_training": case.is_from_training,
        "problem": filmstrip.problem,
        "blocks": blocks if pictures or grids or rows else [],
        "darkest": rows and darkest(rows),
        "about_grids": {name: explain_grid(cells[0]) for name, cells in grids.items()},
        "about_rows": rows and explain_rows(answer),
    }
