"""Appearance: a ResNet's last feature map (res5c), pooled to a grid."""

from functools import partial

from torch import nn

from framesift.models.backbones.spec import Backbone, Checkpoint, imagenet_picture, to_grid, without_weights


def resnet(weights: str, channels: int, sha256: str | None = None) -> Backbone:
    body, checkpoint = partial(build_body, weights), Checkpoint(f"hf://timm/{weights}", sha256)
    return Backbone(
        imagenet_picture, body, to_grid, checkpoint, (0,), 224, (channels,), has_grid=True, is_resizable=True
    )


@without_weights
def build_body(name: str) -> nn.Module:
    import timm  # takes seconds, which a rerun with nothing to do shouldn't spend

    return timm.create_model(name, num_classes=0, global_pool="")
