"""What is read as the manual says, but may have been meant otherwise."""

import re
from collections.abc import Iterator, Sequence

from framesift.schemas.io.tables import Row
from framesift.schemas.questions.choices import choices_in, is_several
from framesift.schemas.questions.formats import (
    NAMES,
    is_own,
)
from framesift.schemas.questions.names import video_columns
from framesift.schemas.questions.question import Question, whole_number

SERIES_OF_ANSWERS = re.compile(r"(ans|answer|alternative|distractor|(wrong|incorrect)_?(answer)?)_?[12]")
ROWS_LOOKED_AT = 1000  # for columns that may have been meant as choices


def doubts(rows: Sequence[Row], questions: Sequence[Question]) -> Iterator[str]:
    if unused := dict.fromkeys(column for row in rows[:ROWS_LOOKED_AT] for column in _like_unused_choices(row)):
        advice = "" if all(q.choices for q in questions) else " If the choices are there, call their column choices."
        yield f"these columns hold several values for a question, and are not used: {', '.join(unused)}.{advice}"
    with_choices = [(row, question) for row, question in zip(rows, questions, strict=True) if question.choices]
    if with_choices and not is_own(rows[0]) and all(_may_be_position(*pair) for pair in with_choices):
        yield (
            "each answer is a number that could be a choice's text or its position. It is read as the text. "
            "To mean a position, give its letter."
        )


def _like_unused_choices(row: Row) -> Iterator[str]:
    choices = choices_in(row)
    used = {"question", "answer", NAMES, *choices.columns, *video_columns(tuple(row))}
    for column in row:
        starts_a_series = not choices.texts and SERIES_OF_ANSWERS.fullmatch(column)
        if column not in used and (starts_a_series or is_several(row[column])):
            yield column


def _may_be_position(row: Row, question: Question) -> bool:
    number = whole_number(question.answer)
    return row.get("answer") == question.answer and number is not None and number <= len(question.choices)
