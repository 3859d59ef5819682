"""Features as vectors of length 1, whose products are cosines."""

import numpy as np

from framesift.schemas.recipe import Recipe


def main_stream(recipe: Recipe) -> str:
    """The one that says most about what is in the picture."""
    return "appearance" if "appearance" in recipe.streams else next(iter(recipe.streams))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis. A vector with no direction becomes zeros, and so is like nothing."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    if not np.isfinite(lengths).all():
        return unit(np.where(np.isfinite(lengths), vectors, 0))
    return vectors * (1 / np.where(lengths > 0, lengths, np.inf))


def directions(samples: np.ndarray) -> np.ndarray:
    """(sample, ..., channel) as (sample, channel). A grid's cells are averaged."""
    wide = samples.astype(np.float32)
    return unit(wide.sum(tuple(range(1, wide.ndim - 1))) if wide.ndim > 2 else wide)


def summarised(samples: np.ndarray, count: int) -> np.ndarray:
    """(video, channel): the mean direction of each `count` samples in a row."""
    each = directions(samples)
    return unit(each.reshape(-1, count, each.shape[1]).sum(1))
