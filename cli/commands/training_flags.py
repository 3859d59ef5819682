"""The flags that `train` and `compare` share, made from the keywords of their Python functions."""

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import BadParameter, Option

from framesift.models.qa.settings import Flag, RunOptions, TrainingOptions, declared


def _parameter(name: str, kind: Any, flag: Flag) -> Parameter:
    option = Option(help=flag.help, metavar=flag.metavar)
    default = flag.default
    if name in RunOptions.__annotations__:  # left out, it keeps a resumed run's value
        option.show_default, default = flag.shown or False, None
    if name == "options":
        name, kind, option.metavar = "option", list[str], "NAME=VALUE"
    if kind is bool:
        option = Option(f"--{name.replace('_', '-')}", help=flag.help)  # and no --no-... beside it
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


FLAGS = {name: _parameter(name, *declaration) for name, declaration in declared(TrainingOptions).items()}
Seed: Any = FLAGS.pop("seed").annotation  # a comparison has several


def with_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Fills the command's `**training` with those flags, as `models.train` and `models.compare` take them."""

    @wraps(command)
    def with_options(option: list[str] | None, **arguments: Any) -> None:
        command(options=parse_pairs(option or [], "--option"), **arguments)

    *own, _ = signature(command).parameters.values()
    parameters = [*own, *FLAGS.values()]
    with_options.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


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
