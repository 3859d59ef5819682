"""The backbones, by the names that recipes use. A name and its numbers never change once released."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from framesift.models.backbones import user_files
from framesift.models.backbones.built_in import hcrn
from framesift.models.backbones.built_in.c3d import C3D
from framesift.models.backbones.built_in.differences import over_differences
from framesift.models.backbones.built_in.resnet import RESNETS
from framesift.models.backbones.built_in.resnext3d import RESNEXT_101
from framesift.models.backbones.built_in.vgg import VGG16
from framesift.models.backbones.hf import backbone as hf
from framesift.models.backbones.spec import IMAGENET_MEAN, IMAGENET_STD, Backbone
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.recipe import IMPORTED, Stream

if TYPE_CHECKING:
    from torch import nn

BUILT_IN = {
    **RESNETS,
    "vgg16": VGG16,
    "resnext101": RESNEXT_101,
    "c3d": C3D,
    **{f"{name}-differences": over_differences(image) for name, image in RESNETS.items()},
    **{f"{name}-hcrn": hcrn.frame_by_frame(image) for name, image in RESNETS.items()},
    "resnext101-hcrn": hcrn.on_raw_pixels(RESNEXT_101),
    hf.SIGLIP: hf.SIGLIP_BACKBONE,
}
PLUG_INS = "framesift.backbones"

_known: dict[str, tuple[str, Backbone]] = {name: (name, backbone) for name, backbone in BUILT_IN.items()}
_by_file: dict[user_files.UserFile, dict[str, Backbone]] = {}
_running_a_file = threading.RLock()
_registered_by_file: ContextVar[dict[str, Backbone]] = ContextVar("registered_by_file")


def register_backbone(
    name: str,
    module: nn.Module,
    *,
    size: int = 224,
    frames: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> None:
    """Makes a module, with the weights that it has now, usable as `appearance=name` or `motion=name`.

    It gets RGB from 0 to 1, less `mean` and over `std`: (batch, 3, size, size), or with several `frames`,
    (batch, 3, frames, size, size). It returns (batch, channel, ...). A map of (batch, channel, y, x) is
    pooled to the recipe's grid; anything else is averaged to a vector.
    """
    from framesift.models.backbones.adapters import from_module

    if name in (*BUILT_IN, IMPORTED, "none") or ":" in name:
        raise UsageError(f"The name {name!r} is taken, or has a colon in it. Choose another for your backbone.")
    backbone = from_module(module, size, frames, mean, std)
    if (of_file := _registered_by_file.get(None)) is not None:
        of_file[name] = backbone
    else:
        _known[name] = name, backbone


def named_by_user(name: str) -> tuple[str, str | None]:
    """The name with its path in full, and a Python file's checksum now. Being named is what lets a file run."""
    if name.startswith(hf.PREFIX):
        return hf.full_name(name), None
    if name in _known or not (parts := user_files.split(name)):
        return name, None
    file = user_files.allow(parts[0])
    _by_file.pop(file, None)  # the weights that it loads may be newer
    return ":".join(filter(None, parts)), file.checksum


def find_backbone(name: str) -> Backbone:
    """For a name that the user has typed."""
    return look_up(*named_by_user(name))[1]


def backbone_of(stream: Stream) -> Backbone:
    return look_up(stream.network, stream.definition, stream.grid)[1]


def look_up(name: str, definition: str | None = None, grid: int | None = None) -> tuple[str, Backbone]:
    """The name to record in a recipe, and its backbone: the one that `definition` pins, if a recipe has that."""
    library, _, model = name.partition(":")
    if name.startswith(hf.PREFIX):
        if definition:
            return name, hf.from_definition(name, definition, grid is not None)
        name = hf.full_name(name)
        named = BUILT_IN.get(name) or hf.from_name(name)
        return name, replace(look_up(name, named.definition, grid)[1], checkpoint=named.checkpoint)
    if name in _known:
        return _known[name]
    if parts := user_files.split(name):
        return name, _from_file(user_files.pinned(parts[0], definition), parts[1])
    from framesift.models.backbones import adapters  # which imports torch, as built-in names need not

    if library == "timm":
        full_name, backbone = adapters.from_timm(model)
        _known[name] = _known[f"timm:{full_name}"] = f"timm:{full_name}", backbone
    elif library == "torchvision":
        _known[name] = name, adapters.from_torchvision(model)
    elif name == IMPORTED:
        raise FramesiftError("These features were imported, so there is no network to run on other videos.")
    for plug_in in entry_points(group=PLUG_INS, name=name):
        plug_in.load()()
    if name not in _known:
        raise UsageError(
            f"Unknown network {name!r}. Use one that `framesift backbones` lists, hf:OWNER/NAME, timm:NAME, "
            "torchvision:NAME or none. For a module of your own, name a Python file that calls "
            "framesift.models.register_backbone, or call that first."
        )
    return _known[name]


def _from_file(file: user_files.UserFile, name: str | None) -> Backbone:
    with _running_a_file:
        if file not in _by_file:
            token = _registered_by_file.set({})
            try:
                user_files.run(file)
                _by_file[file] = _registered_by_file.get()
            finally:
                _registered_by_file.reset(token)
        backbones = _by_file[file]
    if not backbones:
        raise UsageError(f"{file.path} defines no backbone. It must call framesift.models.register_backbone.")
    if name is None and len(backbones) == 1:
        (name,) = backbones
    if name is None or name not in backbones:
        raise UsageError(f"{file.path} registers {', '.join(backbones)}. Choose one, as {file.path}:NAME.")
    return replace(backbones[name], definition=f"{file.checksum}:{name}")
