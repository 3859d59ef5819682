"""What the columns of each kind of file mean. Each format rewrites its rows into the columns of a user's own table."""

import re
from collections.abc import Callable, Collection
from pathlib import PurePosixPath

from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import exists
from framesift.schemas.io.tables import Row, decode, read_bytes
from framesift.schemas.questions.choices import Choices, choices_in, numbered_choices, right_choice, without_letters
from framesift.schemas.questions.names import Names, names_in, video_columns, with_times
from framesift.schemas.questions.question import (
    LABEL_QUESTION,
    Question,
    Split,
    TaskKind,
    check_task,
    check_texts,
    plain,
    whole_number,
    words,
)
from framesift.schemas.questions.splits import split_in_row

MSVD_MAPPING = "youtube_mapping.txt"
FRAMEQA_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}
OWN_COLUMNS = frozenset(Question.__struct_fields__) - {"names", "group"}
NAMES = "video_names"  # the column in which an imported table keeps `Question.names`
LABEL_COLUMNS = ("label", "class", "category")

Rewrite = Callable[[Row], Row]


def msvd(location: str) -> Rewrite:
    try:
        pairs = [line.split() for line in decode(read_bytes(_mapping_beside(location))).splitlines()]
    except FramesiftError as error:
        raise ValueError(f"MSVD-QA needs {MSVD_MAPPING} in the same folder, to name its clips") from error
    clips = {pair[1].removeprefix("vid"): pair[0] for pair in pairs if len(pair) == 2}

    def rewrite(row: Row) -> Row:
        if _video(row) not in clips:
            raise ValueError(f"{MSVD_MAPPING} has no line for vid{_video(row)}")
        return row | {"video": clips[_video(row)], "video_number": _video(row), "type": ""}

    return rewrite


def msrvtt(location: str) -> Rewrite:
    def rewrite(row: Row) -> Row:
        number = _video(row).removeprefix("video")
        return row | {"video": f"video{number}", "video_number": number, "type": ""}

    return rewrite


def tgif(location: str) -> Rewrite:
    def rewrite(row: Row) -> Row:
        row = row | {"video": _cell(row, "gif_name"), "video_number": row.get("key")}
        if "a1" in row:
            is_transition = "trans" in (row.get("vid_id") or PurePosixPath(location).name).casefold()
            return _with_numbered_answer(row, first=1) | {"type": "transition" if is_transition else "action"}
        if "type" in row:
            return row | {"type": FRAMEQA_TYPES.get(str(row["type"]), row["type"])}
        return row | {"task": "count", "type": "count"}

    return rewrite


def nextqa(location: str) -> Rewrite:
    return lambda row: (_with_numbered_answer(row, first=0) if "a0" in row else row) | {"video_number": _video(row)}


def table(location: str) -> Rewrite:
    def rewrite(row: Row) -> Row:
        if column := label_column(row):
            label = _cell(row, column)
            row = row | {"question": LABEL_QUESTION, "answer": label, "type": row.get("type") or plain(label)}
        return row if NAMES in row else row | {NAMES: names_in(row)}

    return rewrite


FORMATS = {rewriter.__name__: rewriter for rewriter in (msvd, msrvtt, tgif, nextqa, table)}


def label_column(columns: Collection[str]) -> str | None:
    """Of a table that has labels in the place of questions and answers."""
    if "question" in columns or not video_columns(tuple(columns)):
        return None
    return next((column for column in LABEL_COLUMNS if column in columns), None)


def is_own(row: Row) -> bool:
    """Whether it is from an imported table or a run's own questions."""
    return row.keys() - {NAMES, "group"} == OWN_COLUMNS


def recognise(location: str, row: Row) -> str:
    if "gif_name" in row:
        return "tgif"
    if {"frame_count", "qid"} <= row.keys():
        return "nextqa"
    if row.keys() >= {"id", "video_id", "question"} and str(row["video_id"]).isdigit() and "video" not in row:
        if exists(_mapping_beside(location)):
            return "msvd"
        if len(video_columns(tuple(row))) > 1:
            return "table"
        raise ValueError(
            f"this could be MSVD-QA or MSRVTT-QA. Put {MSVD_MAPPING} beside it, "
            "or run `framesift questions import` with --format msrvtt or --format table"
        )
    return "table"


def to_question(row: Row, file_split: Split | None) -> Question:
    (question, written, read), answer = _asked(row), _cell(row, "answer")
    if question.task == "choice":
        answer = right_choice(answer, written, read)
    if question.task == "count":
        if whole_number(answer) is None:
            raise ValueError(f"the answer to a count must be a whole number, not {answer!r}")
        answer = str(whole_number(answer))
    group = _cell(row, "group") if row.get("group") else ""
    return replace(question, answer=answer, split=split_in_row(row, file_split), group=group)


def to_unanswered(row: Row) -> Question:
    """Any answer, split or group is ignored."""
    return _asked(row)[0]


def _asked(row: Row) -> tuple[Question, Choices, Choices]:
    """With its choices as they are written, and as they are read."""
    (video, names), text = video_of(row), _cell(row, "question")
    written = choices_in(row)
    # An imported table and a run's own questions have been read once, and must stay as they came out then.
    read = written if is_own(row) else without_letters(written)
    check_texts(text, read.texts)
    kind = row["type"] if row.get("type") and isinstance(row["type"], str) else next(iter(words(text)), "")
    question = Question(video, text, "", read.texts, _task(row, read.texts), None, kind, _video_number(row), names)
    return question, written, read


def video_of(row: Row) -> tuple[str, Names]:
    """`Question.video` and `Question.names`."""
    pairs = row.get(NAMES) or ()
    if not all(isinstance(pair, list | tuple) and list(map(type, pair)) == [str, str] for pair in pairs):
        pairs = ()  # a column of the user's own
    return with_times(row, _video(row), tuple(map(tuple, pairs)))


def _mapping_beside(location: str) -> str:
    return f"{location.rpartition('/')[0]}/{MSVD_MAPPING}"


def _cell(row: Row, column: str) -> str:
    if column not in row:
        raise ValueError(
            f"there is no column {column!r}, only {', '.join(name for name in row if name not in ('', NAMES))[:200]}"
        )
    if not row[column]:
        raise ValueError(f"the {column} is empty. Fill it in, or delete the row")
    if not isinstance(row[column], str):
        raise ValueError(f"the {column} must be one text, not a list or an object")
    return row[column]


def _video(row: Row) -> str:
    return _cell(row, next(iter(video_columns(tuple(row))), "video"))


def _video_number(row: Row) -> int | None:
    text = str(row.get("video_number") or "")
    if text and not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError(f"the video's number must be a whole number, not {text!r}")
    return int(text) if text else None


def _with_numbered_answer(row: Row, first: int) -> Row:
    """The answer 0 is the column whose number is `first`."""
    if not row.get("answer"):
        return row
    columns, number = numbered_choices(row), whole_number(_cell(row, "answer"))
    if number is None or not columns.get(str(first + number)):
        raise ValueError(f"the answer must number a choice that is filled in, from 0, and is {row['answer']!r}")
    return row | {"answer": columns[str(first + number)]}


def _task(row: Row, choices: tuple[str, ...]) -> TaskKind:
    name = plain(str(row.get("task") or ("choice" if choices else "open")))
    check_task(name, bool(choices))
    return name  # type: ignore[return-value]
