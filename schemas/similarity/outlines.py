"""Timelines in a byte a channel, which is enough to tell the most that each can score.

An outline starts with a centre. Each sample's direction follows, as whole steps away from that, with how far the
rounding has moved it. Embeddings share a few large channels, so the steps would be five times as coarse with no centre.
"""

from collections.abc import Iterable

import numpy as np

from framesift.schemas.features import in_blocks
from framesift.schemas.similarity.vectors import directions
from framesift.schemas.store.reader import Block

SAMPLES_AT_ONCE = 1024
FLOAT_ERROR = 1e-5  # more than float32 loses in a cosine


def outline(blocks: Iterable[Block]) -> bytes:
    pieces: list[np.ndarray] = []
    for samples in (samples for block in blocks for samples in in_blocks(block.values)):
        each = directions(samples)
        if not pieces:
            pieces.append(each.mean(0).astype("<f4"))
        pieces.append(_rounded(each - pieces[0]))
    return b"".join(piece.data for piece in pieces)


def ceilings(outlined: np.ndarray, counts: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """(part, video): a product that none of the video's samples exceeds. `counts` are the videos' lengths."""
    channels, lengths = parts.shape[1], np.linalg.norm(parts, axis=1, keepdims=True)
    centre = np.frombuffer(outlined, "<f4", channels)
    samples = np.frombuffer(outlined, _sample_type(channels), offset=centre.nbytes)
    owners = np.repeat(np.arange(len(counts)), counts)
    best = np.full((len(parts), len(counts)), -np.inf, np.float32)
    for start in range(0, len(samples), SAMPLES_AT_ONCE):
        some = samples[start : start + SAMPLES_AT_ONCE]
        products = parts @ some["steps"].astype(np.float32).T * some["step"] + lengths * some["error"]
        videos, firsts = np.unique(owners[start : start + SAMPLES_AT_ONCE], return_index=True)
        best[:, videos] = np.maximum(best[:, videos], np.maximum.reduceat(products, firsts, 1))
    return best + parts @ centre[:, None]


def _rounded(vectors: np.ndarray) -> np.ndarray:
    samples = np.empty(len(vectors), _sample_type(vectors.shape[1]))
    samples["step"] = step = np.maximum(np.abs(vectors).max(1), FLOAT_ERROR) / 127
    exact = vectors / step[:, None]
    samples["steps"] = steps = np.rint(exact)
    exact -= steps
    samples["error"] = step * np.sqrt(np.vecdot(exact, exact)) + FLOAT_ERROR
    return samples


def _sample_type(channels: int) -> np.dtype:
    return np.dtype([("step", "<f4"), ("error", "<f4"), ("steps", "i1", (channels,))])
