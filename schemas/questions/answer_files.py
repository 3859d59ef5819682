"""Data sets that keep their answers in a file of their own, by `question_id`, as ActivityNet-QA does."""

import re
from collections.abc import Iterable

from framesift.schemas.io.tables import Row

KEY = "question_id"
Placed = list[tuple[str, Row]]


def holds_answers(columns: Iterable[str]) -> bool:
    return {KEY, "answer", "question"}.intersection(columns) == {KEY, "answer"}


def lacks_answers(columns: Iterable[str]) -> bool:
    return {KEY, "answer", "question"}.intersection(columns) == {KEY, "question"}


def answers_beside(location: str) -> str:
    """train_a.json for train_q.json, and answers.csv for questions.csv."""
    other = {"q": "a", "question": "answer", "questions": "answers"}
    return re.sub(r"(?<![a-z])(questions?|q)(?=\.\w+$)", lambda match: other[match[1]], location)


def with_answers(questions: Placed, answers: Placed) -> Placed:
    """Raises ValueError, worded for the user."""
    by_key: dict[str, Row] = {}
    for _, row in answers:
        if by_key.setdefault(key := str(row.get(KEY)), row) != row:
            raise ValueError(f"there are two answers for the {KEY} {key!r}. Import each pair of files by itself")
    joined: Placed = []
    asked: dict[str, Row] = {}
    for place, row in questions:
        if (key := str(row.get(KEY))) not in by_key:
            raise ValueError(
                f"{place} has no answer, and no file of answers has its {KEY} {key!r}. "
                "Give `framesift questions import` the files of both"
            )
        if asked.setdefault(key, row) != row:
            raise ValueError(f"{place} has the {KEY} of another question, {key!r}, so its answer can't be told")
        joined.append((place, by_key[key] | row))
    return joined
