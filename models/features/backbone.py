"""What the pipeline needs to know about a network."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

CLIP = tuple(range(-8, 8))  # the paper's 16 frames around a sample point


@dataclass(frozen=True)
class Checkpoint:
    """Published weights. `hf://owner/model` is that model's safetensors file on the Hugging Face Hub."""

    url: str
    sha256: str | None = None


@dataclass(frozen=True)
class Backbone:
    """`prepare` and `pool` run in float32; the body between them holds the weights and is tuned for speed."""

    prepare: Callable[[Tensor], Tensor]  # RGB, 0 to 255, (sample, frame, 3, y, x) → the body's input
    build_body: Callable[[], nn.Module]
    pool: Callable[[Tensor, int | None], Tensor]  # the body's output and the grid → (sample, *shape)
    checkpoint: Checkpoint
    offsets: tuple[int, ...]
    size: int
    channels: int
    has_grid: bool = False


def per_channel(pixels: Tensor, means: tuple[float, ...], scales: tuple[float, ...] = (1, 1, 1)) -> Tensor:
    """(pixels − mean) / scale of (…, 3, y, x). Plain numbers, since a CUDA graph can't record a new constant."""
    channels = zip(pixels.unbind(-3), means, scales, strict=True)
    return torch.stack([(channel - mean) / scale for channel, mean, scale in channels], -3)
