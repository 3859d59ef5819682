"""The rows of a table that make up one task."""

from collections.abc import Sequence
from itertools import compress

from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.questions.question import Question, whole_number

SEPARATE_TYPES = ("action", "transition")  # TGIF-QA's two multiple-choice tasks are trained and reported apart
TASK_ALIASES = {"frameqa": "open"}


def task_name(question: Question) -> str:
    return question.type if question.task == "choice" and question.type in SEPARATE_TYPES else question.task


def select_task(questions: Sequence[Question], name: str | None) -> tuple[str, list[Question]]:
    """The task's name and its rows. A table with only one task needs no name."""
    present = sorted({task_name(question) for question in questions})
    if name is None and len(present) != 1:
        raise UsageError(
            f"A run fits one task, and the table has {', '.join(present) or 'none'}. Pick one with --task."
        )
    name = TASK_ALIASES.get(name.lower(), name.lower()) if name else present[0]
    rows = compress(questions, which_are_of_task(questions, name))
    return name, [_as_count(row) if name == "count" and row.task == "open" else row for row in rows]


def which_are_of_task(questions: Sequence[Question], name: str) -> list[bool]:
    """At least one, or it raises."""
    if any(found := [name in (question.task, task_name(question)) for question in questions]):
        return found
    present = sorted({task_name(question) for question in questions})
    # A table with no task column is open-ended until the user says that its numbers are counts.
    if name == "count" and present == ["open"]:
        return [True] * len(questions)
    raise UsageError(f"The table has no questions of the task {name!r}, only of {', '.join(present)}.")


def _as_count(question: Question) -> Question:
    count = whole_number(question.answer)
    if count is None:
        raise FramesiftError(f"A count needs whole numbers, but {question.question!r} has {question.answer!r}.")
    return replace(question, task="count", answer=str(count))
