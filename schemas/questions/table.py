"""Reading question files, and writing the one Parquet table that serves them all."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, exists, read_if_present, redact, write_file
from framesift.schemas.io.tables import read_rows, record_rows
from framesift.schemas.questions.answer_files import Placed, answers_beside, holds_answers, lacks_answers, with_answers
from framesift.schemas.questions.choices import choices_in, is_several
from framesift.schemas.questions.formats import (
    FORMATS,
    MSVD_MAPPING,
    NAMES,
    OWN_COLUMNS,
    is_own,
    label_column,
    recognise,
    to_question,
    video_of,
)
from framesift.schemas.questions.names import video_columns
from framesift.schemas.questions.question import Question, whole_number
from framesift.schemas.questions.splits import split_in_name

log = logging.getLogger("framesift")


class DataFrame(Protocol):
    def to_dict(self, orient: Any, /) -> Any: ...


Questions = Location | Sequence[Question] | Sequence[dict[str, Any]] | DataFrame  # a file, or its rows

MARK = b"framesift_questions"
NOT_TEXT = {"choices": pa.list_(pa.string()), "video_number": pa.int64()}
COLUMNS = [name for name in Question.__struct_fields__ if name in OWN_COLUMNS]
SERIES_OF_ANSWERS = re.compile(r"(ans|answer|alternative|distractor|(wrong|incorrect)_?(answer)?)_?[12]")
ROWS_LOOKED_AT = 1000  # for columns that may have been meant as choices


def read_questions(file: Location, format: str | None = None) -> list[Question]:
    """Reads a CSV, Excel, JSON, JSON Lines or Parquet file. Without `format`, its columns say which kind it is."""
    return _read_files({absolute(file): file}, format)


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
    if all(isinstance(row, Question) for row in rows):
        return rows
    try:
        return _to_questions(list(record_rows(rows)), "The questions", "", "table")
    except ValueError as error:
        raise UsageError(f"The questions: {error}.") from error


def _read_files(files: Mapping[str, Location], format: str | None) -> list[Question]:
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
        with _naming(names[location]):
            if lacks_answers(rows[0][1]):
                rows = with_answers(rows, _answers_for(location, answers))
            if location not in answers:
                questions += _to_questions(rows, names[location], location, format)
    return questions


def _rows_of(location: str, name: str) -> Placed:
    with _naming(name):
        if rows := list(read_rows(location, _is_header, "the columns video, question and answer, or video and label")):
            return rows
    raise FramesiftError(f"{name} holds no questions.")


def _answers_for(location: str, named: Mapping[str, Placed]) -> Placed:
    beside = answers_beside(location)
    if beside in named or (not named and beside != location and exists(beside)):
        return named.get(beside) or _rows_of(beside, redact(beside))
    return [placed for rows in named.values() for placed in rows]


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FramesiftError(f"{name}: {error}.") from error


def _to_questions(rows: Placed, name: str, location: str, format: str | None) -> list[Question]:
    questions, rewrite, split = [], None, split_in_name(location)
    for place, row in rows:
        rewrite = rewrite or FORMATS[format or recognise(location, row)](location)
        try:
            questions.append(to_question(rewrite(row), split))
        except ValueError as error:
            raise FramesiftError(f"{name}, {place}: {error}.") from error
    for doubt in _doubts(rows, questions):
        log.warning("%s: %s", name, doubt)
    return questions


def _doubts(rows: Placed, questions: Sequence[Question]) -> Iterator[str]:
    """What is read as the manual says, but may have been meant otherwise."""
    unused: dict[str, None] = {}
    for _, row in rows[:ROWS_LOOKED_AT]:
        choices = choices_in(row)
        used = {"question", "answer", NAMES, *choices.columns, *video_columns(tuple(row))}
        for column in row:
            if column not in used and (
                is_several(row[column]) or (not choices.texts and SERIES_OF_ANSWERS.fullmatch(column))
            ):
                unused[column] = None
    if unused:
        advice = "" if all(q.choices for q in questions) else " If the choices are there, call their column choices."
        yield f"these columns hold several values for a question, and are not used: {', '.join(unused)}.{advice}"
    answers = [(row.get("answer", ""), q) for (_, row), q in zip(rows, questions, strict=True) if q.choices]
    numbers = [(whole_number(answer), q) for answer, q in answers if answer == q.answer]
    like_positions = sum(n is not None and n <= len(q.choices) for n, q in numbers)
    if answers and not is_own(rows[0][1]) and like_positions == len(answers):
        yield (
            "each answer is a number that could be a choice's text or its position. It is read as the text. "
            "To mean a position, give its letter."
        )


def columns_for(questions: Sequence[Question]) -> list[str]:
    """Those to write. With no groups, a file stays as release 0.2.0 reads it."""
    return COLUMNS + ["group"] * any(question.group for question in questions)


def write_questions(questions: Sequence[Question], out: Location) -> None:
    schema = pa.schema({name: NOT_TEXT.get(name, pa.string()) for name in columns_for(questions)}, {MARK: b"1"})
    columns = {name: [getattr(question, name) for question in questions] for name in schema.names}
    columns["choices"] = [choices or None for choices in columns["choices"]]
    table, file = pa.table(columns, schema), pa.BufferOutputStream()
    if any(question.names for question in questions):
        table = table.append_column(NAMES, pa.array([q.names for q in questions], pa.list_(pa.list_(pa.string()))))
    pq.write_table(table, file, compression="zstd", write_page_checksum=True)
    write_file(out, file.getvalue().to_pybytes())


def import_questions(files: Iterable[Location], out: Location, format: str | None = None) -> list[Question]:
    """Joins the files into one Parquet table, and returns its rows."""
    # The mapping comes along when a shell expands `msvd-qa/*`.
    sources = {absolute(file): file for file in files if not os.fspath(file).endswith(MSVD_MAPPING)}
    if not sources or not os.fspath(out).lower().endswith(".parquet") or absolute(out) in sources:
        raise UsageError("Name the question files, and last the new table to write, which ends in .parquet.")
    if not _may_replace(out):
        raise FramesiftError(f"{redact(os.fspath(out))} exists, and framesift didn't write it. Choose another name.")
    questions = _read_files(sources, format)
    write_questions(questions, out)
    return questions


def _is_header(names: list[str]) -> bool:
    return holds_answers(names) or bool(label_column(names)) or ("question" in names and sum(map(bool, names)) > 1)


def _may_replace(out: Location) -> bool:
    data = read_if_present(out)
    try:
        return not data or MARK in (pq.read_schema(pa.BufferReader(data)).metadata or {})
    except pa.ArrowException:
        return False
