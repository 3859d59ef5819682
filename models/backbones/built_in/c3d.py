"""Motion: fc7 of C3D (Tran et al. 2015), with the names of MMAction2's Sports-1M checkpoint."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from framesift.models.backbones.spec import CLIP, Backbone, Checkpoint, per_channel, to_vector, without_weights

if TYPE_CHECKING:
    from torch import Tensor, nn

MEAN = (104, 117, 128)
STAGES = ((64, "a"), (128, "a"), (256, "ab"), (512, "ab"), (512, "ab"))  # width, and a letter for each convolution


@without_weights
def build_body() -> nn.Module:
    from torch import nn

    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = 3
    for number, (width, letters) in enumerate(STAGES, 1):
        for letter in letters:
            conv = nn.Conv3d(channels, width, 3, padding=1)
            layers[f"conv{number}{letter}"] = nn.Sequential(OrderedDict(conv=conv, relu=nn.ReLU(inplace=True)))
            channels = width
        layers[f"pool{number}"] = nn.MaxPool3d((1, 2, 2) if number == 1 else 2, padding=(0, 1, 1) if number == 5 else 0)
    layers.update(flatten=nn.Flatten(), fc6=nn.Linear(8192, 4096), relu6=nn.ReLU(inplace=True))
    layers.update(fc7=nn.Linear(4096, 4096), relu7=nn.ReLU(inplace=True))
    return nn.Sequential(layers)


def prepare(clips: Tensor) -> Tensor:
    return per_channel(clips, MEAN).transpose(1, 2)


SPORTS_1M = Checkpoint(
    "https://download.openmmlab.com/mmaction/recognition/c3d/c3d_sports1m_pretrain_20201016-dcc47ddc.pth",
    "dcc47ddcdc7dd62eabc24bc70491b47c82b3b1045b864c52f6bdb669243dfcff",
)
C3D = Backbone(prepare, build_body, to_vector, SPORTS_1M, CLIP, 112, (4096,))
