"""Writing the one Parquet table that serves for all kinds of question file."""

import os
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, read_if_present, redact, write_file
from framesift.schemas.questions.formats import (
    MSVD_MAPPING,
    NAMES,
    OWN_COLUMNS,
)
from framesift.schemas.questions.question import Question
from framesift.schemas.questions.table import read_files

MARK = b"framesift_questions"
NOT_TEXT = {"choices": pa.list_(pa.string()), "video_number": pa.int64()}
COLUMNS = [name for name in Question.__struct_fields__ if name in OWN_COLUMNS]


def columns_for(questions: Sequence[Question]) -> list[str]:
    """Those to write. With no groups, a file stays as release 0.2.0 reads it."""
    return [*COLUMNS, "group"] if any(question.group for question in questions) else COLUMNS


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
    questions = read_files(sources, format)
    write_questions(questions, out)
    return questions


def _may_replace(out: Location) -> bool:
    data = read_if_present(out)
    try:
        return not data or MARK in (pq.read_schema(pa.BufferReader(data)).metadata or {})
    except pa.ArrowException:
        return False
