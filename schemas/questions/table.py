"""Reading question files, and writing the one Parquet table that serves them all."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, read_if_present, redact, write_file
from framesift.schemas.io.tables import PlacedRows, read_rows, record_rows
from framesift.schemas.questions.formats import FORMATS, MSVD_MAPPING, recognise, to_question
from framesift.schemas.questions.question import Question
from framesift.schemas.questions.splits import split_in_name


class DataFrame(Protocol):
    def to_dict(self, orient: Any, /) -> Any: ...


Questions = Location | Sequence[Question] | Sequence[dict[str, Any]] | DataFrame  # a file, or its rows

MARK = b"framesift_questions"
NOT_TEXT = {"choices": pa.list_(pa.string()), "video_number": pa.int64()}
SCHEMA = pa.schema({name: NOT_TEXT.get(name, pa.string()) for name in Question.__struct_fields__}, {MARK: b"1"})


def read_questions(file: Location, format: str | None = None) -> list[Question]:
    """Reads a CSV, JSON, JSON Lines or Parquet file. Without `format`, its columns say which kind it is."""
    if format is not None and format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    location = absolute(file)
    name = redact(os.fspath(file))
    try:
        rows = read_rows(location, _is_header, "the columns video, question and answer")
        return _to_questions(rows, name, location, format)
    except ValueError as error:
        raise FramesiftError(f"{name}: {error}.") from error


def as_rows(questions: Questions) -> list[Question]:
    if isinstance(questions, str | os.PathLike):
        return read_questions(questions)
    rows: list[Any] = questions.to_dict("records") if hasattr(questions, "to_dict") else list(questions)
    if all(isinstance(row, Question) for row in rows):
        return rows
    try:
        return _to_questions(record_rows(rows), "The questions", "", "table")
    except ValueError as error:
        raise UsageError(f"The questions: {error}.") from error


def _to_questions(rows: PlacedRows, name: str, location: str, format: str | None) -> list[Question]:
    questions, rewrite, split = [], None, split_in_name(location)
    for place, row in rows:
        rewrite = rewrite or FORMATS[format or recognise(location, row)](location)
        try:
            questions.append(to_question(rewrite(row), split))
        except ValueError as error:
            raise FramesiftError(f"{name}, {place}: {error}.") from error
    if not questions:
        raise FramesiftError(f"{name} holds no questions.")
    return questions


def write_questions(questions: Sequence[Question], out: Location) -> None:
    columns = {name: [getattr(question, name) for question in questions] for name in SCHEMA.names}
    columns["choices"] = [choices or None for choices in columns["choices"]]
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, SCHEMA), file, compression="zstd", write_page_checksum=True)
    write_file(out, file.getvalue().to_pybytes())


def import_questions(files: Iterable[Location], out: Location, format: str | None = None) -> list[Question]:
    """Joins the files into one Parquet table, and returns its rows."""
    # The mapping comes along when a shell expands `msvd-qa/*`.
    sources = {absolute(file): file for file in files if not os.fspath(file).endswith(MSVD_MAPPING)}
    if not sources or not os.fspath(out).lower().endswith(".parquet") or absolute(out) in sources:
        raise UsageError("Name the question files, and last the new table to write, which ends in .parquet.")
    if not _may_replace(out):
        raise FramesiftError(f"{redact(os.fspath(out))} exists, and framesift didn't write it. Choose another name.")
    questions = [question for file in sources.values() for question in read_questions(file, format)]
    write_questions(questions, out)
    return questions


def _is_header(names: list[str]) -> bool:
    return "question" in names and sum(map(bool, names)) > 1


def _may_replace(out: Location) -> bool:
    data = read_if_present(out)
    try:
        return not data or MARK in (pq.read_schema(pa.BufferReader(data)).metadata or {})
    except pa.ArrowException:
        return False
