"""The flags that `train` and `compare` share."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from inspect import Signature, signature
from typing import Annotated, Any

from typer import BadParameter, Option

from framesift.cli.commands.flags import Device, SkipMissing

ByModel = partial(Option, show_default="the model's")


def _training_flags(
    *,
    model: Annotated[str | None, Option(help="mstr or tmcf.", show_default="mstr")] = None,
    task: Annotated[
        str | None, Option(help="open, choice, count, action, transition or frameqa, if the table has several.")
    ] = None,
    option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A size or ablation of the model, such as slc=false.")
    ] = None,
    epochs: Annotated[int | None, ByModel(help="Epochs in all.")] = None,
    batch_size: Annotated[int | None, ByModel(help="Questions a step.")] = None,
    learning_rate: Annotated[float | None, ByModel(help="Adam's, at first.")] = None,
    halve_every: Annotated[int | None, ByModel(help="Epochs between halvings of that rate; 0 for none.")] = None,
    patience: Annotated[int | None, ByModel(help="Stop after this many epochs with no gain; 0 for never.")] = None,
    length_buckets: Annotated[int | None, ByModel(help="Ranges of question length that batches keep to.")] = None,
    max_answers: Annotated[int | None, Option(help="Size of the answer vocabulary.", show_default="4000")] = None,
    word_vectors: Annotated[
        str | None,
        Option(metavar="FILE|none", help="A GloVe or word2vec file; none learns them.", show_default="download GloVe"),
    ] = None,
    split_seed: Annotated[int | None, Option(help="For splits that the table lacks.", show_default="0")] = None,
    skip_missing: SkipMissing = False,
    features: Annotated[str, Option(help="Where features are kept: auto, device, memory or stream.")] = "auto",
    precision: Annotated[str, Option(help="auto (bfloat16 where the hardware has it) or fp32.")] = "auto",
    device: Device = "auto",
) -> None:
    """Only its signature is used."""


def with_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Fills the command's `**training` with those flags, as `models.train` and `models.compare` take them."""

    @wraps(command)
    def with_options(option: list[str] | None, **arguments: Any) -> None:
        command(options=parse_pairs(option or [], "--option"), **arguments)

    *own, _ = signature(command).parameters.values()
    parameters = [*own, *signature(_training_flags).parameters.values()]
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
