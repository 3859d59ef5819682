"""What a user can choose about a run, and each model's defaults."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct

from framesift.schemas.errors import UsageError
from framesift.schemas.io.locations import Location

if TYPE_CHECKING:
    from framesift.models.qa.nets.model import QaModel

# By name, so that listing them needs no torch.
MODELS = {"mstr": "framesift.models.qa.nets.mstr:Mstr", "tmcf": "framesift.models.qa.nets.tmcf:Tmcf"}
GLOVE, LEARNED_VECTORS = "glove", "none"

Positive = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0, lt=2**62)]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """With the data, these decide the weights. The fields with no default here take the model's."""

    model: str = "mstr"
    options: dict[str, Any]  # the model's own: sizes and ablations
    task: str | None = None
    epochs: Positive
    batch_size: Positive
    learning_rate: Annotated[float, Meta(gt=0, le=10)]
    halve_every: Natural = 0  # epochs; 0 keeps the learning rate
    patience: Natural = 0  # stop after this many epochs with no better validation figure; 0 never stops
    length_buckets: Positive = 1  # a batch takes its questions from one of this many ranges of length
    max_answers: Positive = 4000
    word_vectors: str = GLOVE
    seed: Natural = 0
    split_seed: Natural = 0  # apart from `seed`, so that runs with different seeds share their test videos

    def flat(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        return fields.pop("options") | fields


class SettingChanges(TypedDict, total=False):
    """`Settings` as keywords, each the `framesift train` flag of that name. None leaves one as it is."""

    model: str | None
    options: Mapping[str, Any] | None
    task: str | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    halve_every: int | None
    patience: int | None
    length_buckets: int | None
    max_answers: int | None
    word_vectors: Location | None
    seed: int | None
    split_seed: int | None


def model_class(name: str) -> type["QaModel"]:
    if name not in MODELS:
        raise UsageError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    module, _, attribute = MODELS[name].partition(":")
    return getattr(import_module(module), attribute)


def resolve_settings(given: Mapping[str, Any], saved: Settings | None = None) -> Settings:
    """What is not given, or is None, comes from the saved settings, or else from the model's defaults."""
    given = {name: value for name, value in given.items() if value is not None}
    name = given.get("model", saved.model if saved else "mstr")
    model = model_class(name)
    base = msgspec.structs.asdict(saved) if saved and saved.model == name else {**model.defaults, "options": {}}
    changes = {key: text.lower() if isinstance(text, str) else text for key, text in given.get("options", {}).items()}
    try:
        options = msgspec.convert(base["options"] | changes, model.Options, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(model.Options.__struct_fields__)
        raise UsageError(f"Wrong option for {name}: {_reworded(error)}. Its options are {names}.") from error
    try:
        return msgspec.convert(base | given | {"options": msgspec.to_builtins(options)}, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"Wrong setting: {_reworded(error)}.") from error


def _reworded(error: msgspec.ValidationError) -> str:
    problem, _, place = str(error).replace("`", "").partition(" - at $.")
    problem = problem.replace("Object contains unknown field", "there is no")
    return f"{place}: {problem.lower()}" if place else problem
