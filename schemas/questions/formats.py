"""What the columns of each kind of file mean. Each format rewrites its rows into the columns of a user's own table."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from string import ascii_lowercase

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import exists
from framesift.schemas.io.tables import Row, decode, read_bytes
from framesift.schemas.questions.question import (
    TASK_KINDS,
    Question,
    Split,
    TaskKind,
    check_texts,
    plain,
    split_choices,
    whole_number,
    words,
)
from framesift.schemas.questions.splits import split_in_row

MSVD_MAPPING = "youtube_mapping.txt"
FRAMEQA_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}
VIDEO_COLUMNS = ("video", "video_id", "video_name", "video_path", "file", "filename", "file_name", "path")
CHOICE_COLUMN = re.compile(r"a(\d+)|(?:choice|option)(?!s)_?(\d+|[a-z])")  # "choices" is not choice S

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
            return row | {"type": FRAMEQA_TYPES.get(row["type"], row["type"])}
        return row | {"task": "count", "type": "count"}

    return rewrite


def nextqa(location: str) -> Rewrite:
    return lambda row: (_with_numbered_answer(row, first=0) if "a0" in row else row) | {"video_number": _video(row)}


def table(location: str) -> Rewrite:
    return lambda row: row


FORMATS = {rewriter.__name__: rewriter for rewriter in (msvd, msrvtt, tgif, nextqa, table)}


def recognise(location: str, row: Row) -> str:
    if "gif_name" in row:
        return "tgif"
    if {"frame_count", "qid"} <= row.keys():
        return "nextqa"
    if row.keys() >= {"id", "video_id"} and str(row["video_id"]).isdigit() and "video" not in row:
        if exists(_mapping_beside(location)):
            return "msvd"
        raise ValueError(
            f"this could be MSVD-QA or MSRVTT-QA. Put {MSVD_MAPPING} beside it, "
            "or run `framesift questions import` with --format msrvtt or --format table"
        )
    return "table"


def to_question(row: Row, file_split: Split | None) -> Question:
    video, text, answer = _video(row), _cell(row, "question"), _cell(row, "answer")
    labelled = _labelled_choices(row)
    choices = tuple(filter(None, labelled.values()))
    check_texts(text, choices)
    task = _task(row, choices)
    if task == "choice":
        answer = _right_choice(answer, labelled)
    if task == "count":
        if whole_number(answer) is None:
            raise ValueError(f"the answer to a count must be a whole number, not {answer!r}")
        answer = str(whole_number(answer))
    kind = str(row.get("type") or next(iter(words(text)), ""))
    return Question(video, text, answer, choices, task, split_in_row(row, file_split), kind, _video_number(row))


def _mapping_beside(location: str) -> str:
    return f"{location.rpartition('/')[0]}/{MSVD_MAPPING}"


def _cell(row: Row, column: str) -> str:
    if column not in row:
        raise ValueError(f"there is no column {column!r}, only {', '.join(filter(None, row))[:200]}")
    if not row[column]:
        raise ValueError(f"the {column} is empty. Fill it in, or delete the row")
    if not isinstance(row[column], str):
        raise ValueError(f"the {column} must be one text, not a list")
    return row[column]


def _video(row: Row) -> str:
    return _cell(row, next((column for column in VIDEO_COLUMNS if column in row), "video"))


def _video_number(row: Row) -> int | None:
    text = str(row.get("video_number") or "")
    if text and not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError(f"the video's number must be a whole number, not {text!r}")
    return int(text) if text else None


def _choice_columns(row: Row) -> dict[str, str]:
    """Each choice by its column's letter or number, in order."""
    labels = {column: match[1] or match[2] for column in row if (match := CHOICE_COLUMN.fullmatch(column))}
    ordered = sorted(labels, key=lambda column: labels[column].zfill(4))
    choices = {labels[column].lstrip("0") or "0": _one_choice(row[column]) for column in ordered}
    if len(choices) < len(labels) or len(set(map(str.isdigit, choices))) > 1:
        raise ValueError(f"the columns {', '.join(ordered)} are not one series of choices. Rename or delete some")
    return choices


def _labelled_choices(row: Row) -> dict[str, str]:
    """Each place for a choice, by the letter that names it. An empty one keeps its letter, so the rest do too."""
    if cells := row.get("choices") or row.get("options"):
        cells = split_choices(cells) if isinstance(cells, str) else cells
        return {_letter(place): _one_choice(cell) for place, cell in enumerate(cells)}
    columns = _choice_columns(row)
    first = 0 if "0" in columns else 1
    return {_letter(int(label) - first) if label.isdigit() else label: cell for label, cell in columns.items()}


def _letter(place: int) -> str:
    return ascii_lowercase[place] if place < len(ascii_lowercase) else f"#{place}"


def _one_choice(cell: object) -> str:
    if not isinstance(cell, str):
        raise ValueError("each choice must be one text, not a list")
    return cell.strip()


def _with_numbered_answer(row: Row, first: int) -> Row:
    """The answer 0 is the column whose number is `first`."""
    columns, number = _choice_columns(row), whole_number(_cell(row, "answer"))
    if number is None or not columns.get(str(first + number)):
        raise ValueError(f"the answer must number a choice that is filled in, from 0, and is {row['answer']!r}")
    return row | {"answer": columns[str(first + number)]}


def _right_choice(answer: str, labelled: dict[str, str]) -> str:
    by_text = {plain(choice): choice for choice in labelled.values()}
    # Numbers are not taken for positions: nothing says whether they start at 0 or at 1.
    if right := (labelled | by_text).get(plain(answer)):
        return right
    if plain(answer) in labelled:
        raise ValueError(f"the answer is {answer!r}, but that choice is empty. Fill it in, or correct the answer")
    raise ValueError(f"the answer {answer!r} is not among the choices. Give the right choice's text, or its letter")


def _task(row: Row, choices: tuple[str, ...]) -> TaskKind:
    name = plain(str(row.get("task") or ("choice" if choices else "open")))
    if name not in TASK_KINDS:
        raise ValueError(f"the task must be open, choice or count, not {row['task']!r}")
    if (name == "choice") != bool(choices):
        raise ValueError(f"the task is {name}, but the row has {'' if choices else 'no '}choices")
    return name  # type: ignore[return-value]
