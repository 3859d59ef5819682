"""A recipe as users write it, in a TOML, YAML or JSON file. `recipes` fills in the rest."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import msgspec

from framesift.models.backbones.registry import BUILT_IN
from framesift.schemas import FramesiftError
from framesift.schemas.io import Location, locate, redact
from framesift.schemas.recipe import RANDOM_WEIGHTS, Framing, Resample, Sampler

FILE_FORMATS = {".json": msgspec.json, ".toml": msgspec.toml, ".yaml": msgspec.yaml, ".yml": msgspec.yaml}
MAX_SPACING = 64
MAX_FILE_BYTES = 2**20
# For the place that msgspec's message ends with, since it doesn't say what would be right there.
ADVICE = {
    ".kind`": "Use events, saliency, uniform, hcrn, fps or stride.",
    ".grid`": "Use 1, 2, 4 or 7.",
    ".crop`": "Use none or center.",
    ".resample`": "Use bilinear or bicubic.",
    ".spacing`": f"Use 1 to {MAX_SPACING}.",
    "$.sampler`": "A sampler has kind, and samples and window, or fps, or stride.",
    "$.streams[...]`": "A stream has network, and may have weights, grid, size, crop, resample and spacing.",
}


class StreamDraft(msgspec.Struct, forbid_unknown_fields=True):
    """A stream as users write it. The fields from `offsets` on let a store's recipe be read back."""

    network: str
    weights: str | None = None
    checksum: str | None = None
    grid: Literal[1, 2, 4, 7] | None = None
    size: Annotated[int, msgspec.Meta(ge=32, le=1024)] | None = None
    crop: Literal["none", "center"] | None = None
    spacing: Annotated[int, msgspec.Meta(ge=1, le=MAX_SPACING)] | None = None
    offsets: tuple[int, ...] | None = None
    shape: tuple[int, ...] | None = None
    dims: tuple[str, ...] | None = None
    framing: Framing | None = None
    resample: Resample | None = None
    spread: bool | None = None
    definition: str | None = None


class RecipeDraft(msgspec.Struct, forbid_unknown_fields=True):
    streams: dict[Annotated[str, msgspec.Meta(pattern=r"\A[a-z][a-z0-9_]{0,63}\Z")], StreamDraft]
    sampler: Sampler = Sampler()


def as_draft(settings: Any) -> RecipeDraft:
    """Raises ValueError."""
    try:
        return msgspec.convert(_tidied(settings), RecipeDraft, strict=False)
    except msgspec.ValidationError as error:
        advice = next((text for place, text in ADVICE.items() if str(error).endswith(place)), "")
        raise ValueError(f"{error}. {advice}".strip()) from error


def is_recipe_file(location: Location) -> bool:
    filesystem, path = locate(location)
    return PurePosixPath(path).suffix.lower() in FILE_FORMATS and filesystem.isfile(path)


def read_draft(location: Location) -> RecipeDraft:
    filesystem, path = locate(location)
    file_format = FILE_FORMATS[PurePosixPath(path).suffix.lower()]
    try:
        if filesystem.size(path) > MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MB")
        return as_draft(file_format.decode(filesystem.read_text(path, encoding="utf-8-sig")))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise FramesiftError(f"Can't read the recipe {redact(str(location))}: {error}") from error


def _tidied(value: Any, key: str = "", depth: int = 3) -> Any:
    """Letter case and stray spaces don't count in framesift's own words. They do in a path, or a user's name."""
    if isinstance(value, dict) and depth:
        names = [str(name).strip().lower() for name in value]
        if len(set(names)) < len(names):
            raise ValueError(f"{max(names, key=names.count)} is given twice")
        return {name: _tidied(item, name, depth - 1) for name, item in zip(names, value.values(), strict=True)}
    if isinstance(value, str):
        word = value.strip().lower()
        is_ours = {"kind": True, "crop": True, "network": word in BUILT_IN, "weights": word == RANDOM_WEIGHTS}
        return word if is_ours.get(key) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value
