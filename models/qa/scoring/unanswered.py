"""`predict`: answers for a table that has none."""

import logging
from itertools import compress
from typing import Any

from framesift.models.hardware import resolve_devices
from framesift.models.qa.data.video_ids import in_store, with_store_ids
from framesift.models.qa.run import Run, open_run
from framesift.models.qa.scoring.predictions import answer_all
from framesift.schemas import Store
from framesift.schemas.io import Location
from framesift.schemas.io.sheets import write_table
from framesift.schemas.questions.tasks import SEPARATE_TYPES, which_are_of_task
from framesift.schemas.questions.unanswered import Unanswered, check_destination, read_unanswered, with_predictions
from framesift.schemas.store.reader import as_store

log = logging.getLogger("framesift")


def predict(
    run: Run | Location,
    store: Store | Location,
    questions: Unanswered,
    out: Location | None = None,
    *,
    skip_missing: bool = False,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """The table's rows in their order, each with a `prediction` and its `probability`. They are also written to `out`.

    Both are None in a row of another task, and in one whose video is skipped. A classifier needs only the videos.
    """
    if out is not None:
        check_destination(out, questions)
    run, store, where = open_run(run), as_store(store), resolve_devices(device)[0]
    run.check_store(store)
    task = str(run.settings.task)
    records, rows = read_unanswered(questions, run.is_classifier)
    if task in SEPARATE_TYPES and not any(row.type in SEPARATE_TYPES for row in rows):
        task = "choice"  # a user's own questions don't name TGIF-QA's types
    rows, is_ours = with_store_ids(rows, store), which_are_of_task(rows, task)
    asked = in_store(list(compress(rows, is_ours)), store, skip_missing)
    answers = iter(answer_all(run, store, asked, where))
    found = [next(answers) if ours and row.video in store else None for row, ours in zip(rows, is_ours, strict=True)]
    for count, why in (
        (len(rows) - sum(is_ours), "they are of another task than the run's"),
        (sum(is_ours) - len(asked), "their videos aren't in the store"),
    ):
        if count:
            log.warning("%s rows have no prediction, because %s.", f"{count:,}", why)
    answered = with_predictions(records, found)
    if out is not None:
        write_table(answered, out)
    return answered
