"""A command's flags, made from the keywords of its Python function, so that each option is written once."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from typer import Option

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(keywords: type, **renamed: str) -> Callable[[Command], Command]:
    """Fills the command's `**options` from a TypedDict whose fields are `Annotated[type, "help"]`.

    A flag that isn't given comes as None.
    """

    def add(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        flags = [
            _flag(name, renamed.get(name, f"--{name.replace('_', '-')}"), *get_args(annotation))
            for name, annotation in keywords.__annotations__.items()
        ]
        command.__signature__ = Signature([*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
        return command

    return add


def given(options: dict[str, Any]) -> Any:
    return {name: value for name, value in options.items() if value is not None}


def _flag(name: str, flag: str, kind: Any, help: str) -> Parameter:
    # Of the types that Python callers may pass, a command line has the first that can be typed.
    kinds = (kind,) if get_origin(kind) is Literal else get_args(kind) or (kind,)
    typed: Any = next(kind for kind in kinds if kind in (bool, int, float, str) or get_origin(kind) is Literal)
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[typed | None, Option(flag, help=help)]
    )
