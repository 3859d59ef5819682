"""`hf:OWNER/NAME` and `hf:FOLDER` as backbones."""

from __future__ import annotations

import math
import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING

from framesift.models.backbones.hf.definition import Definition, decode, read_definition
from framesift.models.backbones.spec import Backbone, Checkpoint, per_channel, to_grid, to_vector
from framesift.models.downloads import HUB
from framesift.schemas import UsageError
from framesift.schemas.io import absolute, redact

if TYPE_CHECKING:
    from torch import Tensor, nn

PREFIX = "hf:"
REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")

SIGLIP = "hf:google/siglip2-base-patch16-224"
SIGLIP_WEIGHTS = Checkpoint(
    "hf://google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
)
SIGLIP_DEFINITION = Definition(
    model={
        "model_type": "siglip",
        "initializer_factor": 1.0,
        "text_config": {"model_type": "siglip_text_model", "vocab_size": 256000},
        "vision_config": {"model_type": "siglip_vision_model"},
    },
    size=224,
    side=224,
    is_cropped=False,
    resample="bilinear",
    mean=(127.5,) * 3,
    std=(127.5,) * 3,
    frames=1,
    channels=768,
    patch_channels=768,
)


def full_name(name: str) -> str:
    """The same from any working directory. A folder wins over a repository of that name, as in transformers."""
    model = name.removeprefix(PREFIX)
    if model and (os.path.isdir(absolute(model)) or os.path.isabs(model)):
        return PREFIX + absolute(model)
    if not REPOSITORY.fullmatch(model):
        raise UsageError(f"{redact(model)!r} is neither a folder on this machine nor a model's OWNER/NAME on the Hub.")
    return name


def is_folder(name: str) -> bool:
    return name.startswith(PREFIX) and os.path.isabs(name.removeprefix(PREFIX))


def place_of(name: str) -> str:
    return ("" if is_folder(name) else HUB) + name.removeprefix(PREFIX)


def from_name(name: str) -> Backbone:
    """As the model's files now describe it."""
    place, definition = read_definition(place_of(name))
    return _backbone(definition, Checkpoint(place), has_patches=False)


@lru_cache
def from_definition(name: str, definition: str, has_patches: bool) -> Backbone:
    """As a recipe describes it. This reads no file, and doesn't import transformers."""
    return _backbone(decode(definition), Checkpoint(place_of(name)), has_patches)


def _backbone(definition: Definition, checkpoint: Checkpoint, has_patches: bool) -> Backbone:
    family, frames, side = definition.family, definition.frames, definition.side

    def prepare(clips: Tensor) -> Tensor:
        margin = (clips.shape[-1] - side) // 2
        pixels = per_channel(clips[..., margin:, margin:][..., :side, :side], definition.mean, definition.std)
        return pixels[:, 0] if frames == 1 else pixels

    def build(state: dict[str, Tensor] | None = None) -> nn.Module:
        from framesift.models.backbones.hf.towers import build_tower

        return build_tower(definition, family.text_parts, family.patches if has_patches else family.embedding, state)

    spacing = max(family.span // frames, 1)
    return Backbone(
        prepare,
        build,
        _patches_to_grid if has_patches else to_vector,
        checkpoint,
        offsets=tuple(spacing * step for step in range(-(frames // 2), frames - frames // 2)),
        size=definition.size,
        shape=(definition.patch_channels if has_patches else definition.channels,),
        has_grid=has_patches,
        crop="center" if definition.is_cropped else None,
        whole_size=side if definition.is_cropped else None,
        resample=definition.resample,
        is_spread=family.is_spread,
        definition=definition.encode(),
        build_loaded=build,
    )


def _patches_to_grid(patches: Tensor, grid: int | None) -> Tensor:
    still = patches.mean(1) if patches.ndim == 4 else patches
    return to_grid(still.transpose(1, 2).unflatten(2, (math.isqrt(still.shape[1]), -1)), grid)


SIGLIP_BACKBONE = _backbone(SIGLIP_DEFINITION, SIGLIP_WEIGHTS, has_patches=False)
