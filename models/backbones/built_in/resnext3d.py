"""Motion: the 3D ResNeXt-101 (32×4d) of Hara et al. 2018."""

from __future__ import annotations

from typing import TYPE_CHECKING

from framesift.models.backbones.spec import CLIP, Backbone, Checkpoint, per_channel, to_vector, without_weights

if TYPE_CHECKING:
    from torch import Tensor, nn

GROUPS = 32
STAGES = ((128, 3), (256, 4), (512, 23), (1024, 3))  # width, blocks
MEAN = (114.7748, 107.7354, 99.4750)  # the weights were trained on 0 to 255 less this, unscaled


@without_weights
def build_body(stages: tuple[tuple[int, int], ...] = STAGES) -> nn.Module:
    from framesift.models.backbones.built_in.residual import FOR_CLIPS, residual_network

    return residual_network(FOR_CLIPS, (1, 2, 2), stages, widening=2, groups=GROUPS)


def prepare(clips: Tensor) -> Tensor:
    return per_channel(clips, MEAN).transpose(1, 2)


KINETICS = Checkpoint(
    "https://github.com/yjh0410/PyTorch_YOWO/releases/download/yowo-weight/resnext-101-kinetics.pth",
    "f82e4e519723fc7b2ff3761ea35600bdaf796fb7a4e62ee4c5591da7ffe48326",
    "https://drive.google.com/file/d/1cULocPe5YvPGWU4tV5t6fC9rJdGLfkWe",
)
RESNEXT_101 = Backbone(prepare, build_body, to_vector, KINETICS, CLIP, 112, (2048,), is_resizable=True)
