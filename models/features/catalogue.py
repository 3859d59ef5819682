"""The backbones, by the names that recipes use. A name and its numbers never change once released."""

from framesift.models.features.backbone import Backbone
from framesift.models.features.differences import over_differences
from framesift.models.features.resnet import resnet
from framesift.models.features.resnext3d import RESNEXT_101
from framesift.schemas.errors import UsageError

RESNETS = {
    "resnet18": resnet("resnet18.a1_in1k", 512, "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
    "resnet50": resnet("resnet50.a1_in1k", 2048, "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"),
    "resnet101": resnet("resnet101.tv_in1k", 2048),
}
BACKBONES = {
    **RESNETS,
    **{f"{name}-differences": over_differences(image) for name, image in RESNETS.items()},
    "resnext101": RESNEXT_101,
}


def find_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UsageError(f"Unknown network {name!r}. Choose from {', '.join(BACKBONES)} or none.")
    return BACKBONES[name]
