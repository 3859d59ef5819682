"""Options are listed once, as a TypedDict of `Annotated[type, Flag]`: for Python's keywords and a command's flags."""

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
    return {name: (k if get_origin(k) is Literal else (*get_args(k), k)[0], flag) for name, (k, flag) in hints.items()}
