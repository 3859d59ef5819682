"""One row of the question table, and how its text is compared."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

TaskKind = Literal["open", "choice", "count"]
Split = Literal["train", "val", "test"]
TASK_KINDS: tuple[TaskKind, ...] = get_args(TaskKind)
SPLITS: tuple[Split, ...] = get_args(Split)

MAX_CHARACTERS = 2000
MAX_CHOICES = 64
LABEL_QUESTION = "What is this video's label?"  # a table of labels asks it of each video

# Chinese and Japanese have no spaces, so each of their characters is a word. Python's \w lacks the
# vowel signs of Indic scripts, which would cut their words apart.
UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
LETTER = rf"(?:[^\W{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
WORD = re.compile(rf"[{UNSPACED}]|'s\b|{LETTER}+")


class Question(Struct, frozen=True):
    video: str  # a clip's name ends in #t=START,END
    question: str
    answer: str  # for multiple choice, the text of the right choice
    choices: tuple[str, ...] = ()
    task: TaskKind = "open"
    split: Split | None = None
    type: str = ""
    video_number: int | None = None  # the data set's own integer id, by which other code's feature files go
    names: tuple[tuple[str, str], ...] = ()  # (column, name), where several columns may name the video; `video` first
    group: str = ""  # videos of one group stay in one split

    @property
    def question_word(self) -> str:
        return next(iter(words(self.question)), "")

    @property
    def type_or_word(self) -> str:
        """What scores are listed by."""
        return self.type or self.question_word

    def is_answered_by(self, answer: str) -> bool:
        return answer == self.answer or plain(answer) == plain(self.answer)


def plain(text: str) -> str:
    """The form in which texts are compared: letter case and spacing don't count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def words(text: str) -> list[str]:
    return WORD.findall(plain(text))


def whole_number(text: str) -> int | None:
    """Reads "3", and also "3.0" or "3,00" from a column with a number format. "3,000" could be either, so it isn't."""
    match = re.fullmatch(r"([0-9]{1,6})([.,]0{1,2})?", text)
    return int(match[1]) if match else None


def check_texts(question: str, choices: tuple[str, ...]) -> None:
    """Raises ValueError for what no model can read."""
    if max(map(len, (question, *choices))) > MAX_CHARACTERS:
        raise ValueError(f"a question or choice has more than {MAX_CHARACTERS:,} characters")
    if not WORD.search(question):
        raise ValueError("the question has no words")
    if len(choices) == 1 or len(choices) > MAX_CHOICES:
        raise ValueError(f"multiple choice needs 2 to {MAX_CHOICES} choices, as in red|green|blue, not {len(choices)}")


def check_task(task: str, has_choices: bool) -> None:
    if task not in TASK_KINDS:
        raise ValueError(f"the task must be open, choice or count, not {task!r}")
    if (task == "choice") != has_choices:
        raise ValueError(f"the task is {task}, but the row has {'' if has_choices else 'no '}choices")


def check_labels(questions: Iterable[Question]) -> None:
    """For those that a program made. A row with an unknown split would be in none, and nobody would be told."""
    for split, task, has_choices in {(row.split, row.task, bool(row.choices)) for row in questions}:
        if split and split not in SPLITS:
            raise ValueError(f"the split must be train, val, test or None, not {split!r}")
        check_task(task, has_choices)
