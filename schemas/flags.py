"""Options are listed once, as a TypedDict of `Annotated[type, Flag]`: for Python's keywords and a command's flags."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from msgspec import NODEFAULT


class Flag(NamedTuple):
    help: str
    default: Any = NODEFAULT  # in training, a model's own default comes first
    shown: str = ""  # as the default, by --help
    metavar: str | None = None
    name: str | None = None  # where the flag isn't called as the keyword is


def declared(options: type) -> dict[str, tuple[Any, Flag]]:
    """Each option's type and flag. Of a union only the first type, which is the one that can be typed and kept."""
    hints = {name: get_args(hint) for name, hint in options.__annotations__.items()}
    return {name: (_first_type(kind), flag) for name, (kind, flag) in hints.items()}


def _first_type(kind: Any) -> Any:
    return get_args(kind)[0] if get_args(kind) and get_origin(kind) is not Literal else kind


def plain(options: Mapping[str, Any]) -> Any:
    """With Python's own numbers in the place of NumPy's, which a sweep or a DataFrame hands out."""
    return {name: value.item() if getattr(value, "ndim", None) == 0 else value for name, value in options.items()}
