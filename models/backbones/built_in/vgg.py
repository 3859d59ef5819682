"""Appearance: VGG16's fc7, after its ReLU, with the names of timm's checkpoint."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from framesift.models.backbones.spec import Backbone, Checkpoint, imagenet_picture, to_vector, without_weights

if TYPE_CHECKING:
    from torch import nn

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # width, convolutions


@without_weights
def build_body() -> nn.Module:
    from torch import nn

    channels, features = 3, nn.Sequential()
    for width, count in STAGES:
        for _ in range(count):
            features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)])
            channels = width
        features.append(nn.MaxPool2d(2))
    # The checkpoint holds fc6 and fc7 as convolutions.
    head: OrderedDict[str, nn.Module] = OrderedDict(fc1=nn.Conv2d(channels, 4096, 7), act1=nn.ReLU(inplace=True))
    head.update(fc2=nn.Conv2d(4096, 4096, 1), act2=nn.ReLU(inplace=True))
    return nn.Sequential(OrderedDict(features=features, pre_logits=nn.Sequential(head)))


IMAGENET = Checkpoint("hf://timm/vgg16.tv_in1k", "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8")
VGG16 = Backbone(imagenet_picture, build_body, to_vector, IMAGENET, (0,), 224, (4096,))
