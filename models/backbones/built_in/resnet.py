"""Appearance: a ResNet's last feature map (res5c), pooled to a grid."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from framesift.models.backbones.spec import Backbone, Checkpoint, imagenet_picture, to_grid, without_weights

if TYPE_CHECKING:
    from torch import nn

WIDTHS = (64, 128, 256, 512)


@without_weights
def build_body(blocks: tuple[int, ...], widening: int) -> nn.Module:
    from framesift.models.backbones.built_in.residual import FOR_PICTURES, residual_network

    return residual_network(FOR_PICTURES, (2, 2), list(zip(WIDTHS, blocks, strict=True)), widening)


def resnet(blocks: tuple[int, ...], widening: int, weights: str, sha256: str | None = None) -> Backbone:
    body, checkpoint = partial(build_body, blocks, widening), Checkpoint(f"hf://timm/{weights}", sha256)
    shape = (widening * WIDTHS[-1],)
    return Backbone(imagenet_picture, body, to_grid, checkpoint, (0,), 224, shape, has_grid=True, is_resizable=True)


RESNETS = {
    "resnet18": resnet(
        (2, 2, 2, 2), 1, "resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
    "resnet50": resnet(
        (3, 4, 6, 3), 4, "resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
    ),
    "resnet101": resnet((3, 4, 23, 3), 4, "resnet101.tv_in1k"),
}
