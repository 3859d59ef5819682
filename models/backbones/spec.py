"""What the pipeline needs to know about a network. A recipe is resolved from this, so it does without torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal

from framesift.schemas.recipe import Framing, Resample

if TYPE_CHECKING:
    from torch import Tensor, nn

CLIP = tuple(range(-8, 8))  # the paper's 16 frames around a sample point
OWN_WEIGHTS = "module://"  # the weights that a user's module already has
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class MisfitError(Exception):
    """Weights that are not a network's. The message says what they lack."""


@dataclass(frozen=True)
class Checkpoint:
    """Published weights. `hf://owner/model[@revision]` stands for that model's on the Hugging Face Hub."""

    url: str
    sha256: str | None = None  # or its first digits, where no more are published
    original: str | None = None  # a page with the author's copy, where `url` is a mirror
    weights_only: str | None = None  # of a user's module, the checksum without its code, which 0.2.0's stores have


@dataclass(frozen=True)
class Backbone:
    """`prepare` and `pool` run in float32; the body between them holds the weights and is tuned for speed."""

    prepare: Callable[[Tensor], Tensor]  # RGB, 0 to 255, (sample, frame, 3, y, x) → the body's input
    build_body: Callable[[], nn.Module]
    pool: Callable[[Tensor, int | None], Tensor]  # the body's output and the grid → (sample, [y, x,] *shape)
    checkpoint: Checkpoint
    offsets: tuple[int, ...]
    size: int
    shape: tuple[int, ...]
    dims: tuple[str, ...] = ("channel",)
    has_grid: bool = False
    is_resizable: bool = False  # whether it takes pictures of other sizes too
    framing: Framing = "standard"
    crop: Literal["center"] | None = None
    whole_size: int | None = None  # its size without the crop, where `prepare` would trim `size` further
    resample: Resample | None = None
    is_spread: bool = False
    definition: str | None = None  # what a recipe must pin, where the name alone doesn't decide the network
    build_loaded: Callable[[dict[str, Tensor]], nn.Module] | None = None  # where a library fits the weights itself


def without_weights(build: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    """Builds on the meta device, which skips an initialisation that loading would overwrite."""

    @wraps(build)
    def build_empty(*arguments: Any) -> nn.Module:
        import torch

        with torch.device("meta"):
            return build(*arguments)

    return build_empty


def per_channel(pixels: Tensor, means: tuple[float, ...], scales: tuple[float, ...] = (1, 1, 1)) -> Tensor:
    """(pixels − mean) / scale of (…, 3, y, x). Plain numbers, since a CUDA graph can't record a new constant."""
    import torch

    channels = zip(pixels.unbind(-3), means, scales, strict=True)
    return torch.stack([(channel - mean) / scale for channel, mean, scale in channels], -3)


def imagenet_picture(frames: Tensor) -> Tensor:
    return per_channel(frames[:, 0] / 255, IMAGENET_MEAN, IMAGENET_STD)


def to_grid(maps: Tensor, grid: int | None) -> Tensor:
    from torch.nn.functional import adaptive_avg_pool2d

    return adaptive_avg_pool2d(maps, grid or 1).permute(0, 2, 3, 1)


def to_vector(maps: Tensor, grid: int | None) -> Tensor:
    """The mean over whatever follows the channels."""
    return maps.reshape(*maps.shape[:2], -1).mean(2)
