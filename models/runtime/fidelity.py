"""The plain float32 features, and whether a faster network's are close enough to them."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from framesift.models.backbones.registry import backbone_of
from framesift.schemas import Stream

# Errors as a share of the features' length.
EXACT = 1e-3  # one step of the store's float16
FAITHFUL = 0.0447  # which keeps the cosine at 0.999 or more
# A probe is allowed less, since real footage can fare worse. Nearly still clips do most.
PROBED_PICTURE, PROBED_CLIP = 0.043, 0.032


def features(stream: Stream, body: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    backbone = backbone_of(stream)
    return backbone.pool(body(backbone.prepare(pixels.float())).float(), stream.grid)


@torch.inference_mode()
def plain_features(stream: Stream, body: nn.Module, samples: np.ndarray) -> np.ndarray:
    rows = [features(stream, lambda x: body(x.contiguous()), torch.tensor(sample[None])) for sample in samples]
    return torch.cat(rows).half().numpy()


def is_within(tolerance: float, values: np.ndarray, plain: np.ndarray) -> bool:
    ours, theirs = torch.tensor(values).double(), torch.tensor(plain).double()
    return bool(theirs.isfinite().all() and (ours - theirs).norm() <= tolerance * theirs.norm())


def probe_tolerance(stream: Stream) -> float:
    return PROBED_PICTURE if len(stream.offsets) == 1 else PROBED_CLIP


def is_faithful(stream: Stream, body: nn.Module, samples: np.ndarray, values: np.ndarray) -> bool:
    """Of one video's features. The middle sample speaks for the rest, unless it fails."""
    middle = [len(samples) // 2]
    parts = (middle, list(range(len(samples))))
    return any(is_within(FAITHFUL, values[part], plain_features(stream, body, samples[part])) for part in parts)


def probe(frames: int, size: int) -> Tensor:
    """A slow pan over blobs of many sizes. On white noise a network would fare quite unlike it does on footage."""
    generator = torch.Generator().manual_seed(0)
    layers = (torch.randn(1, 3, cells, cells, generator=generator).sign() / cells**0.5 for cells in (3, 7, 17, 41))
    scene = torch.stack([F.interpolate(layer, size + frames, mode="bicubic")[0] for layer in layers]).sum(0)
    picture = (110 + 60 * (0.6 * scene + 0.7 * scene.mean(0))).clamp(0, 255).byte()
    return torch.stack([picture[:, :size, shift : shift + size] for shift in range(frames)])


def probes(stream: Stream) -> np.ndarray:
    """The probe by day, by night and in fog. Rounding hurts most where contrast is low, since the detail is small."""
    day = probe(len(stream.offsets), stream.size)
    return torch.stack([day, (0.15 * day + 5).byte(), (0.15 * day + 200).byte()]).numpy()
