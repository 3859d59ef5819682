"""A command's flags, made from the keywords of its Python function, so that each option is written once."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_origin

from typer import BadParameter, Option

from framesift.schemas.flags import declared

Command = Callable[..., None]


def with_flags(keywords: type, without: str = "") -> Callable[[Command], Command]:
    """Fills the command's `**options` with those of the flags that are given."""
    flags, pairs = [], {}
    for name, (kind, flag) in declared(keywords).items():
        text = f"{flag.help}  [default: {flag.shown}]" if flag.shown else flag.help
        option = Option(flag.name or f"--{name.replace('_', '-')}", help=text, metavar=flag.metavar, show_default=False)
        if get_origin(kind) is Mapping:
            kind, pairs[name] = list[str], str(flag.name)
        flags.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]))

    def add(command: Command) -> Command:
        @wraps(command)
        def call(**arguments: Any) -> None:
            arguments |= {name: parse_pairs(arguments[name] or [], flag) for name, flag in pairs.items()}
            command(**{name: value for name, value in arguments.items() if value is not None})

        *own, _ = signature(command).parameters.values()
        parameters = [*own, *(flag for flag in flags if flag.name != without)]
        call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return add


def parse_pairs(pairs: Iterable[str], flag: str) -> dict[str, str]:
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadParameter(f"write NAME=VALUE, such as slc=false, not {pair!r}", param_hint=flag)
        name = name.strip().lower().replace("-", "_")
        if name in values:
            raise BadParameter(f"{name} is given twice", param_hint=flag)
        values[name] = value.strip()
    return values
