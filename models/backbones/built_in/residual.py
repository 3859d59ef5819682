"""The layers of a ResNet, in 2D or 3D, with the names of the published checkpoints.

timm has the 2D ones, but importing it takes longer than extracting a video.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn


class Layers(NamedTuple):
    conv: type[nn.Conv2d | nn.Conv3d]
    norm: type[nn.BatchNorm2d | nn.BatchNorm3d]
    pool: type[nn.MaxPool2d | nn.MaxPool3d]


FOR_PICTURES = Layers(nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d)
FOR_CLIPS = Layers(nn.Conv3d, nn.BatchNorm3d, nn.MaxPool3d)


class Block(nn.Module):
    """Three convolutions that widen again at the end, or two if `outputs` is `width`, beside a shortcut."""

    def __init__(self, layers: Layers, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        super().__init__()
        conv, norm, _ = layers
        self.is_bottleneck = outputs != width
        if self.is_bottleneck:
            self.conv1, self.bn1 = conv(inputs, width, 1, bias=False), norm(width)
            self.conv2, self.bn2 = conv(width, width, 3, stride, padding=1, groups=groups, bias=False), norm(width)
            self.conv3, self.bn3 = conv(width, outputs, 1, bias=False), norm(outputs)
        else:
            self.conv1, self.bn1 = conv(inputs, width, 3, stride, padding=1, bias=False), norm(width)
            self.conv2, self.bn2 = conv(width, width, 3, padding=1, bias=False), norm(width)
        self.relu = nn.ReLU(inplace=True)
        self.downsample: nn.Module = nn.Identity()
        if inputs != outputs:
            self.downsample = nn.Sequential(conv(inputs, outputs, 1, stride, bias=False), norm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.is_bottleneck:
            y = self.bn3(self.conv3(self.relu(y)))
        return self.relu(y + self.downsample(x))


def residual_network(
    layers: Layers, stem_stride: tuple[int, ...], stages: Sequence[tuple[int, int]], widening: int, groups: int = 1
) -> nn.Module:
    """Each stage is a width and a number of blocks. Its output has `widening` times as many channels."""
    channels = 64
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=layers.conv(3, channels, 7, stem_stride, padding=3, bias=False),  # type: ignore[arg-type]
        bn1=layers.norm(channels),
        relu=nn.ReLU(inplace=True),
        maxpool=layers.pool(3, stride=2, padding=1),
    )
    for number, (width, blocks) in enumerate(stages, 1):
        first = Block(layers, channels, width, widening * width, 1 if number == 1 else 2, groups)
        channels = widening * width
        rest = (Block(layers, channels, width, channels, 1, groups) for _ in range(blocks - 1))
        parts[f"layer{number}"] = nn.Sequential(first, *rest)
    return nn.Sequential(parts)
