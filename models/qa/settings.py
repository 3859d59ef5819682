"""What a user can choose about training. Python's keywords, the flags and a run's settings all come from here."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, cast

import msgspec
from msgspec import UNSET, Meta, defstruct

from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.flags import Flag, declared, plain
from framesift.schemas.io import Location
from framesift.schemas.recipe import MAX_SAMPLES

if TYPE_CHECKING:
    from framesift.models.qa.nets.model import QaModel

# By name, so that listing them needs no torch.
MODELS = {
    "mstr": "framesift.models.qa.nets.mstr:Mstr",
    "tmcf": "framesift.models.qa.nets.tmcf:Tmcf",
    "aligned": "framesift.models.qa.nets.aligned:Aligned",
    "blind": "framesift.models.qa.nets.blind:Blind",
}
ALIGNED, BLIND = "aligned", "blind"
GLOVE, LEARNED_VECTORS = "glove", "none"

Positive = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0, lt=2**62)]
ByModel = partial(Flag, shown="the model's")


class RunOptions(TypedDict, total=False):
    """With the data, these decide the weights. None leaves one as the run or the model has it."""

    model: Annotated[str | None, Flag(f"One of {', '.join(MODELS)}.", "mstr", "mstr")]
    task: Annotated[
        str | None, Flag("open, choice, count, action, transition or frameqa, if the table has several.", None)
    ]
    options: Annotated[
        Mapping[str, Any] | None,
        Flag("A size or ablation of the model, such as slc=false.", metavar="NAME=VALUE", name="--option"),
    ]
    epochs: Annotated[Positive | None, ByModel("Epochs in all.")]
    batch_size: Annotated[Positive | None, ByModel("Questions a step.")]
    learning_rate: Annotated[Annotated[float, Meta(gt=0, le=10)] | None, ByModel("Adam's, at first.")]
    halve_every: Annotated[Natural | None, ByModel("Epochs between halvings of that rate; 0 for none.", 0)]
    patience: Annotated[Natural | None, ByModel("Stop after this many epochs with no gain; 0 for never.", 0)]
    length_buckets: Annotated[Positive | None, ByModel("Ranges of question length that batches keep to.", 1)]
    # A run that has no use for it leaves it out of its file, which release 0.2.0 can then read.
    samples: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] | None, Flag("How many to take from each timeline.", UNSET, "8")
    ]
    max_answers: Annotated[Positive | None, Flag("Size of the answer vocabulary.", 4000, "the model's")]
    word_vectors: Annotated[
        Location | None, Flag("A GloVe or word2vec file; none learns them.", GLOVE, "download GloVe", "FILE|none")
    ]
    seed: Annotated[Natural | None, Flag("For weights, order and dropout.", 0, "0")]
    # Apart from `seed`, so that runs with different seeds share their test videos.
    split_seed: Annotated[Natural | None, Flag("For splits that the table lacks.", 0, "0")]


class SetupOptions(TypedDict, total=False):
    """These hold for one call, and the run doesn't keep them."""

    skip_missing: Annotated[bool, Flag("Leave out questions whose video isn't in the store.", False)]
    features: Annotated[str, Flag("Where features are kept: auto, device, memory or stream.", "auto", "auto")]
    precision: Annotated[str, Flag("auto (bfloat16 where the hardware has it) or fp32.", "auto", "auto")]
    device: Annotated[str, Flag("auto, cpu, cuda or cuda:N.", "auto", "auto")]
    tensorboard: Annotated[bool, Flag("Write the curves for TensorBoard too, into the run's folder.", False)]


class TrainingOptions(RunOptions, SetupOptions):
    """What `train` and `compare` take. Each is the flag of that name."""


_FIELDS = [
    (name, kind | None if flag.default is None else kind, flag.default)
    for name, (kind, flag) in declared(RunOptions).items()
]


class TrainingSettings(defstruct("Fields", _FIELDS, frozen=True, kw_only=True, forbid_unknown_fields=True)):  # type: ignore[misc]
    """What a run keeps: a value for each of `RunOptions`."""

    def flat(self) -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        return fields.pop("options") | fields


def split_options(options: Mapping[str, Any]) -> tuple[SetupOptions, dict[str, Any]]:
    """The whole setup, and the rest."""
    rest = dict(options)
    setup = {name: rest.pop(name, flag.default) for name, (_, flag) in declared(SetupOptions).items()}
    if setup["tensorboard"] and not find_spec("tensorboard"):
        raise FramesiftError("--tensorboard needs the package of that name: pip install 'framesift[tensorboard]'")
    return cast(SetupOptions, setup), rest


def model_class(name: str) -> type["QaModel"]:
    if name not in MODELS:
        raise UsageError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    module, _, attribute = MODELS[name].partition(":")
    return getattr(import_module(module), attribute)


def resolve_settings(given: Mapping[str, Any], saved: TrainingSettings | None = None) -> TrainingSettings:
    """What is not given, or is None, comes from the saved settings, or else from the model's defaults."""
    given = {name: value for name, value in plain(given).items() if value is not None}
    name = str(given.get("model", saved.model if saved else "mstr"))
    model = model_class(name)
    base = msgspec.to_builtins(saved) if saved and saved.model == name else {**model.defaults, "options": {}}
    changes = {key: text.lower() if isinstance(text, str) else text for key, text in given.get("options", {}).items()}
    try:
        options = msgspec.convert(base["options"] | plain(changes), model.Options, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(model.Options.__struct_fields__)
        raise UsageError(f"Wrong option for {name}: {_reworded(error)}. Its options are {names}.") from error
    try:
        return msgspec.convert(base | given | {"options": msgspec.to_builtins(options)}, TrainingSettings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"Wrong setting: {_reworded(error)}.") from error


def _reworded(error: msgspec.ValidationError) -> str:
    problem, _, place = str(error).replace("`", "").partition(" - at $.")
    problem = problem.replace("Object contains unknown field", "there is no")
    return f"{place}: {problem.lower()}" if place else problem
