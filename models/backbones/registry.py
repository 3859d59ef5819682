"""The backbones, by the names that recipes use. A name and its numbers never change once released."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import entry_points

from torch import nn

from framesift.models.backbones import adapters, hcrn
from framesift.models.backbones.c3d import C3D
from framesift.models.backbones.differences import over_differences
from framesift.models.backbones.hf import backbone as hf
from framesift.models.backbones.resnet import resnet
from framesift.models.backbones.resnext3d import RESNEXT_101
from framesift.models.backbones.spec import IMAGENET_MEAN, IMAGENET_STD, Backbone
from framesift.models.backbones.vgg import VGG16
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.recipe import IMPORTED, Stream

RESNETS = {
    "resnet18": resnet("resnet18.a1_in1k", 512, "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
    "resnet50": resnet("resnet50.a1_in1k", 2048, "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"),
    "resnet101": resnet("resnet101.tv_in1k", 2048),
}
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
    if name in (*BUILT_IN, IMPORTED, "none") or ":" in name:
        raise UsageError(f"The name {name!r} is taken, or has a colon in it. Choose another for your backbone.")
    _known[name] = name, adapters.from_module(module, size, frames, mean, std)


def find_backbone(name: str) -> Backbone:
    return look_up(name)[1]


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
            "torchvision:NAME or none. A module of your own must be registered first, "
            "with framesift.models.register_backbone."
        )
    return _known[name]
