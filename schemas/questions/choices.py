"""The choices of a row, in the forms that benchmarks publish, and which of them its answer means."""

import ast
import json
import re
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from string import ascii_lowercase
from typing import Any, NamedTuple

from framesift.schemas.io.tables import Row, as_text, column_name
from framesift.schemas.questions.question import MAX_CHARACTERS, MAX_CHOICES, plain

SERIES = re.compile(r"a(\d+)|(?:choice|option)(?!s)_?(\d+|[a-z])")  # "choices" is not choice S
OTHER_SERIES = re.compile(r"(?:candidate(?!s)|opt|(?:choice|option)s)_?(\d+|[a-z])|(?:ans(?:wer)?_)?([a-z])")
OTHER_LISTS = re.compile(
    r"(?:(?:answer|mcq?|multi|multiple)_?)?(?:choice|option|candidate)s?(?:_?(?:list|answers|texts?))?"
)
LETTERED = re.compile(r"(?s)[(\[]?([A-Za-z])(?:[)\]][.:]?\s*|[.:]\s+|(?<=[A-Z])[.:、．])(\S.*)")
LETTER_IN_TEXT = re.compile(r"(?:^|[\s,;]+)(?=\(?([A-Z])[.):]\s)")
TEXT_FIELDS = ("choice", "text", "option", "content", "value", "answer")
LABEL_FIELDS = ("label", "letter", "key", "id", "choice_id", "option_id")

Series = tuple[tuple[str, str], ...]  # (label, column), where each choice has a column


class Choices(NamedTuple):
    columns: tuple[str, ...]  # that they came from
    by_label: dict[str, str]  # an empty one keeps its label, so the rest do too
    is_labelled: bool = False  # by the cell itself, and not merely by their order

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(filter(None, self.by_label.values()))


def choices_in(row: Row) -> Choices:
    """Raises ValueError, as all here do."""
    if column := next(filter(row.get, ("choices", "options")), None):
        return _in_cell(column, row[column])
    series, other_series, other_lists = _choice_columns(tuple(row))
    if series:
        return _in_series(row, series)
    # Under a rarer name, a column may hold something else, such as a flag.
    if plain(str(row.get("task", ""))) in ("open", "count"):
        return Choices((), {})
    lists = [column for column in other_lists if len(_parsed(row[column])) > 1]
    if any(row[column] != row[lists[0]] for column in lists):
        raise ValueError(f"both {lists[0]} and {lists[-1]} could be the choices. Call the right one choices")
    return _in_cell(lists[0], row[lists[0]]) if lists else _in_series(row, other_series)


def numbered_choices(row: Row) -> dict[str, str]:
    """Each choice by its column's own number or letter."""
    return {label: _one_text(row[column]) for label, column in _in_order(_choice_columns(tuple(row))[0]).items()}


def without_letters(choices: Choices) -> Choices:
    """Reads "A. left", "B. right" as labels and texts. Initials, as in "J. Smith", "K. Jones", are no such series."""
    found = [LETTERED.fullmatch(text) for text in choices.texts]
    by_letter = {match[1].lower(): match[2] for match in found if match}
    if found and len(by_letter) == len(found) and by_letter.keys() <= choices.by_label.keys():
        return Choices(choices.columns, by_letter, is_labelled=True)
    return choices


def right_choice(answer: str, written: Choices, read: Choices) -> str:
    """The text that the answer means. `written` are the choices with any letters still on."""
    given = plain(answer)
    by_text = {plain(choice): choice for choice in read.texts}
    if written is not read:
        by_text |= dict(zip(map(plain, written.texts), read.texts, strict=True))
    label = given.strip("()[].: ") if given not in by_text else given
    if (both := LETTERED.fullmatch(answer)) and plain(read.by_label.get(both[1].lower(), "")) == plain(both[2]):
        label = both[1].lower()
    of_text, of_label = by_text.get(given), read.by_label.get(label)
    if of_label and read.is_labelled:
        if label.isdigit() and of_text not in (None, of_label):
            raise ValueError(f"the answer {answer!r} is one choice's number and another's text. Label them by letter")
        return of_label
    if of_text:
        return of_text
    if of_label:
        initials = {match[1].lower(): text for text in read.texts if (match := LETTERED.fullmatch(text))}
        if len(initials) == len(read.texts) and initials.get(label, of_label) != of_label:
            raise ValueError(f"the answer {answer!r} could be {of_label!r} or {initials[label]!r}. Give its text")
        return of_label
    if label in read.by_label:
        raise ValueError(f"the answer is {answer!r}, but that choice is empty. Fill it in, or correct the answer")
    # Numbers are not taken for positions: nothing says whether they start at 0 or at 1.
    raise ValueError(
        f"the answer {answer!r} is not among the choices (in {', '.join(read.columns)}). "
        "Give the right choice's text, or its letter"
    )


def split_choices(text: str) -> list[str]:
    """Reads "a|b", or a list or map as JSON or pandas writes it. With no |, a line break, ; or , separates."""
    return list(_in_cell("choices", text).by_label.values())


def is_several(cell: Any) -> bool:
    """Whether it holds a list or a map, itself or written out."""
    if isinstance(cell, str):
        return "|" in cell or (cell.startswith(("[", "{")) and len(_literal(cell) or ()) > 1)
    return bool(cell)


def _in_cell(column: str, cell: Any) -> Choices:
    items = _parsed(cell)
    if isinstance(items, dict) and isinstance(items.get("text"), list):  # a list of objects, as Hugging Face stores it
        items = [dict(zip(items, each, strict=True)) for each in zip(*items.values(), strict=False)]
    if isinstance(items, list) and items and all(isinstance(item, list) and len(item) == 2 for item in items):
        by_label = _keyed([key for key, _ in items], [text for _, text in items])  # a map, as Parquet stores it
        items = by_label if "".join(by_label).isalpha() else items
    if isinstance(items, dict):
        if not (by_label := _keyed(list(items), list(map(_object_text, items.values())))) and items:
            raise ValueError(f"the keys of {column} must be letters or numbers, not {', '.join(items)[:200]}")
        return Choices((column,), by_label, is_labelled=True)
    texts = list(map(_object_text, items))
    labels = [next((item[name] for name in LABEL_FIELDS if name in item), "") for item in items if type(item) is dict]
    if len(labels) == len(texts) and (by_label := _keyed(labels, texts)) and all(map(str.isalpha, by_label)):
        return Choices((column,), by_label, is_labelled=True)
    return Choices((column,), {_letter(place): text for place, text in enumerate(texts)})


def _keyed(keys: list[Any], texts: list[Any]) -> dict[str, str]:
    """In the order of the keys. Empty unless each is a letter or number of its own."""
    names = [column_name(key) if isinstance(key, str) else "" for key in keys]
    labels = [(match[1] or match[2]) if (match := SERIES.fullmatch(name)) else name for name in names]
    if len(set(labels)) < len(labels) or not all(re.fullmatch("[a-z]|[0-9]+", label) for label in labels):
        return {}
    return dict(sorted(zip(labels, map(_one_text, texts), strict=True), key=lambda pair: pair[0].zfill(4)))


def _in_series(row: Row, series: Series) -> Choices:
    columns = _in_order(series)
    first = 0 if "0" in columns else 1
    letters = (_letter(int(label) - first) if label.isdigit() else label for label in columns)
    texts = (_one_text(row[column]) for column in columns.values())
    return Choices(tuple(columns.values()), dict(zip(letters, texts, strict=True)))


@lru_cache(64)
def _choice_columns(columns: tuple[str, ...]) -> tuple[Series, Series, list[str]]:
    """The usual series, a rarer one, and the rarer names for a list."""
    rarer = _series(OTHER_SERIES, columns)
    from_a_on = set(takewhile(dict(rarer).__contains__, ascii_lowercase))  # the columns x and y are no choices
    rarer = tuple((label, column) for label, column in rarer if label.isdigit() or label in from_a_on)
    return _series(SERIES, columns), rarer if len(rarer) > 1 else (), list(filter(OTHER_LISTS.fullmatch, columns))


def _series(pattern: re.Pattern[str], columns: tuple[str, ...]) -> Series:
    return tuple((match[1] or match[2], column) for column in columns if (match := pattern.fullmatch(column)))


@lru_cache(64)
def _in_order(series: Series) -> dict[str, str]:
    ordered = sorted(series, key=lambda pair: pair[0].zfill(4))
    columns = {label.lstrip("0") or "0": column for label, column in ordered}
    if len(columns) < len(series) or len(set(map(str.isdigit, columns))) > 1:
        names = ", ".join(column for _, column in ordered)
        raise ValueError(f"the columns {names} are not one series of choices. Rename or delete some")
    return columns


def _parsed(cell: Any) -> Any:
    """A list or a map. A gap comes back as "", so that the choices after it keep their places."""
    if not isinstance(cell, str):
        return cell
    if (nested := _literal(cell)) is not None:
        return nested
    if bare := re.fullmatch(r"[\[{]([^\[\]{}'\"]*)[\]}]", cell):
        cell = bare[1]
    if "|" not in cell and re.match(r"""[\[{]\s*['"{\[]""", cell):
        raise ValueError("the choices start like a list or a map, but are not valid JSON. Write them as red|green|blue")
    if separator := next((separator for separator in "|\n" if separator in cell), None):
        return cell.split(separator)
    letters = "".join(LETTER_IN_TEXT.findall(cell))
    if len(letters) > 1 and ascii_lowercase.upper().startswith(letters) and LETTERED.fullmatch(cell):
        return LETTER_IN_TEXT.split(cell)[2::2]
    return cell.split(";" if ";" in cell else ",")


def _literal(text: str) -> Any:
    if text.startswith(("[", "{", "(")) and len(text) <= MAX_CHOICES * MAX_CHARACTERS:
        with suppress(ValueError, RecursionError):
            return as_text(json.loads(text, parse_int=str, parse_float=str))
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            node = ast.parse(text, mode="eval").body
            if isinstance(node, ast.List | ast.Dict) or (isinstance(node, ast.Tuple) and text[1] in "'\""):
                return _python_value(node)
    return None


def _python_value(node: Any) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_python_value, node.elts))
    if isinstance(node, ast.Dict):
        return dict(zip(map(_python_value, node.keys), map(_python_value, node.values), strict=True))
    if isinstance(node, ast.Name) and node.id == "nan":
        return ""
    return "" if (value := ast.literal_eval(node)) is None else str(value)


def _object_text(item: Any) -> str:
    if isinstance(item, dict):
        fields = {column_name(name): value for name, value in item.items()}
        if (name := next((name for name in TEXT_FIELDS if name in fields), None)) is None:
            raise ValueError(f"a choice needs a field called text, and has only {', '.join(item)[:200]}")
        item = fields[name]
    return _one_text(item)


def _one_text(cell: object) -> str:
    if not isinstance(cell, str):
        raise ValueError("each choice must be one text, not a list or an object")
    return cell.strip()


def _letter(place: int) -> str:
    return ascii_lowercase[place] if place < len(ascii_lowercase) else f"#{place}"
