"""Motion from image weights: three frame differences as the channels of one picture."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from framesift.models.backbones.spec import CLIP, Backbone

if TYPE_CHECKING:
    from torch import Tensor

STARTS = (0, 3, 6, 9)


def over_differences(image: Backbone) -> Backbone:
    def prepare(clips: Tensor) -> Tensor:
        import torch

        red, green, blue = clips.unbind(2)
        grey = 0.299 * red + 0.587 * green + 0.114 * blue
        stacks = torch.stack([grey[:, start : start + 7 : 2].diff(dim=1) for start in STARTS], 1)
        pictures = (2 * stacks + 128).clamp(0, 255).flatten(0, 1)
        return image.prepare(pictures[:, None])

    return replace(image, prepare=prepare, pool=pool, offsets=CLIP, size=112, has_grid=False)


def pool(maps: Tensor, grid: int | None) -> Tensor:
    return maps.mean((2, 3)).unflatten(0, (-1, len(STARTS))).mean(1)
