"""Reading questions from files, or from rows in memory."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, exists, redact
from framesift.schemas.io.tables import Row, read_rows, record_rows
from framesift.schemas.questions.answer_files import Placed, answers_beside, holds_answers, lacks_answers, with_answers
from framesift.schemas.questions.doubts import doubts
from framesift.schemas.questions.formats import FORMATS, label_column, recognise, to_question, video_of
from framesift.schemas.questions.names import video_columns
from framesift.schemas.questions.question import Question, check_labels
from framesift.schemas.questions.splits import split_in_name

log = logging.getLogger("framesift")


class DataFrame(Protocol):
    def to_dict(self, orient: Any, /) -> Any: ...


Questions = Location | Sequence[Question] | Sequence[dict[str, Any]] | DataFrame  # a file, or its rows


def read_questions(file: Location, format: str | None = None) -> list[Question]:
    """Reads a CSV, Excel, JSON, JSON Lines or Parquet file. Without `format`, its columns say which kind it is."""
    return read_files({absolute(file): file}, format)


def asks_about_videos(columns: Collection[str]) -> bool:
    return "question" in columns and bool("gif_name" in columns or video_columns(tuple(columns)))


def videos_asked_about(rows: Placed, location: str) -> dict[Question, str]:
    """Each video once, as a question with no text, and its first place. It needs no answers. Raises ValueError."""
    rewrite = FORMATS[recognise(location, rows[0][1])](location)
    places: dict[Question, str] = {}
    for place, row in rows:
        try:
            video, names = video_of(rewrite(row))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error
        places.setdefault(Question(video, "", "", names=names), place)
    return places


def as_rows(questions: Questions) -> list[Question]:
    if isinstance(questions, str | os.PathLike):
        return read_questions(questions)
    rows: list[Any] = questions.to_dict("records") if hasattr(questions, "to_dict") else list(questions)
    try:
        if all(isinstance(row, Question) for row in rows):
            check_labels(rows)
            return rows
        return _to_questions(list(record_rows(rows)), "The questions", "", "table")
    except ValueError as error:
        raise UsageError(f"The questions: {error}.") from error


def read_files(files: Mapping[str, Location], format: str | None) -> list[Question]:
    """`files` are as the user named them, by their full location."""
    if format is not None and format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    names = {location: redact(os.fspath(file)) for location, file in files.items()}
    tables = {location: _rows_of(location, name) for location, name in names.items()}
    answers = {location: rows for location, rows in tables.items() if holds_answers(rows[0][1])}
    if answers and not any(lacks_answers(rows[0][1]) for rows in tables.values()):
        raise FramesiftError(f"{names[min(answers)]} holds only answers. Name the file of their questions.")
    questions = []
    for location, rows in tables.items():
        with naming(names[location]):
            if lacks_answers(rows[0][1]):
                rows = with_answers(rows, _answers_for(location, answers))
            if location not in answers:
                questions += _to_questions(rows, names[location], location, format)
    return questions


def _rows_of(location: str, name: str) -> Placed:
    with naming(name):
        if rows := list(read_rows(location, _is_header, "the columns video, question and answer, or video and label")):
            return rows
    raise FramesiftError(f"{name} holds no questions.")


def _answers_for(location: str, named: Mapping[str, Placed]) -> Placed:
    beside = answers_beside(location)
    if beside in named or (not named and beside != location and exists(beside)):
        return named.get(beside) or _rows_of(beside, redact(beside))
    return [placed for rows in named.values() for placed in rows]


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turns the readers' ValueError into a message about this file, or this place in it."""
    try:
        yield
    except ValueError as error:
        raise FramesiftError(f"{name}: {error}.") from error


def read_each(rows: Placed, name: str, read: Callable[[Row], Question]) -> list[Question]:
    questions = []
    for place, row in rows:
        with naming(f"{name}, {place}"):
            questions.append(read(row))
    return questions


def _to_questions(rows: Placed, name: str, location: str, format: str | None) -> list[Question]:
    if not rows:
        return []
    rewrite, split = FORMATS[format or recognise(location, rows[0][1])](location), split_in_name(location)
    questions = read_each(rows, name, lambda row: to_question(rewrite(row), split))
    for doubt in doubts([row for _, row in rows], questions):
        log.warning("%s: %s", name, doubt)
    return questions


def is_header_of_questions(names: list[str]) -> bool:
    """A title row may say "Question" too, but has no other cell."""
    return "question" in names and sum(map(bool, names)) > 1


def _is_header(names: list[str]) -> bool:
    return holds_answers(names) or bool(label_column(names)) or is_header_of_questions(names)
