"""Appearance: a ResNet's last feature map (res5c), pooled to a grid."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from framesift.models.features.backbone import Backbone, Checkpoint, per_channel

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def resnet(weights: str, channels: int, sha256: str | None = None) -> Backbone:
    checkpoint = Checkpoint(f"hf://timm/{weights}", sha256)
    return Backbone(prepare, partial(build_body, weights), pool, checkpoint, (0,), 224, channels, has_grid=True)


def build_body(name: str) -> nn.Module:
    import timm  # takes seconds, which a rerun with nothing to do shouldn't spend

    return timm.create_model(name, num_classes=0, global_pool="", zero_init_last=False)


def prepare(frames: Tensor) -> Tensor:
    return per_channel(frames[:, 0] / 255, IMAGENET_MEAN, IMAGENET_STD)


def pool(maps: Tensor, grid: int | None) -> Tensor:
    return F.adaptive_avg_pool2d(maps, grid or 1).permute(0, 2, 3, 1)
