"""The networks as HCRN (Le et al. 2020) feeds them, slips included, so that features from both are interchangeable."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from framesift.models.backbones.spec import CLIP, IMAGENET_MEAN, Backbone, per_channel, to_vector

if TYPE_CHECKING:
    from torch import Tensor

STD = (0.229, 0.224, 0.224)  # ImageNet's last is 0.225


def frame_by_frame(image: Backbone) -> Backbone:
    """One vector for each of a clip's frames."""

    def prepare(clips: Tensor) -> Tensor:
        return per_channel(clips.flatten(0, 1) / 255, IMAGENET_MEAN, STD)

    def pool(maps: Tensor, grid: int | None) -> Tensor:
        return to_vector(maps, grid).unflatten(0, (-1, len(CLIP)))

    shape, dims = (len(CLIP), *image.shape), ("frame", *image.dims)
    return replace(
        image, prepare=prepare, pool=pool, offsets=CLIP, shape=shape, dims=dims, has_grid=False, framing="hcrn"
    )


def on_raw_pixels(motion: Backbone) -> Backbone:
    """Without the mean that the weights were trained with."""
    return replace(motion, prepare=lambda clips: clips.transpose(1, 2), framing="hcrn")
