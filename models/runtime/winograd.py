"""Winograd's F(4, 3) for a CPU (Lavin and Gray 2016): along each axis, 4 outputs take 6 products instead of 12."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from framesift.models.runtime.rewrites import Conv, OneDnnConv

TILE, SPAN = 4, 6  # along one axis: a tile's outputs, and the inputs that they depend on
POINTS = (0, 1, -1, 2, -0.5)  # and infinity
MIN_WEIGHTS = 64 * 128 * 9  # with fewer, the transforms cost more than they save
MIN_POSITIONS = 700  # in a batch; with fewer, so does reading the larger weights from memory
BAND_TILES = 200  # worked on at once, so that they stay in the cache


def suits_winograd(conv: Conv) -> bool:
    is_plain = set(conv.kernel_size) == {3} and {*conv.stride, *conv.padding, *conv.dilation, conv.groups} == {1}
    return is_plain and conv.weight.numel() >= MIN_WEIGHTS


def at_points(terms: int) -> Tensor:
    """The matrix from a polynomial's coefficients to its values. The value at infinity is the last coefficient."""
    finite = torch.vander(torch.tensor(POINTS, dtype=torch.float64), terms, increasing=True)
    return torch.cat([finite, torch.eye(terms)[-1:]])


ANALYSIS = at_points(SPAN).inverse().T.float().contiguous()
TAPS = at_points(3).float()
SYNTHESIS = at_points(TILE).T.float().contiguous()


class WinogradConv(OneDnnConv):
    """For float32 only. There it loses two digits, and still keeps two more than the store does."""

    spectrum: Tensor | None = None  # (point, input, output); made once the maps prove large enough

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        count, _, *sizes = x.shape
        axes = len(sizes)
        if count * math.prod(sizes) < MIN_POSITIONS:
            return super().forward(x, shortcut)
        if self.spectrum is None:
            kernels = self.weight.movedim((0, 1), (-1, -2)).flatten(-2)[None]
            self.spectrum = _along_each_axis(TAPS, kernels).view(SPAN**axes, x.shape[1], -1)

        margins = [margin for size in reversed(sizes) for margin in (1, 1 + -size % TILE)]
        padded = F.pad(x.movedim(1, -1), [0, 0, *margins])
        y = x.new_empty(count, *(size + -size % TILE for size in sizes), len(self.bias))
        inputs, outputs = _tiles(padded, SPAN), _tiles(y, TILE)
        rows = max(BAND_TILES // (count * math.prod(outputs.shape[2 : 1 + axes])), 1)
        for band, out in zip(inputs.split(rows, 1), outputs.split(rows, 1), strict=True):
            terms = _along_each_axis(ANALYSIS, band.flatten(0, axes)).flatten(1, axes)
            products = (terms.transpose(0, 1) @ self.spectrum).transpose(0, 1).unflatten(1, [SPAN] * axes)
            torch.add(_along_each_axis(SYNTHESIS, products).view(out.shape), self.bias, out=out)

        return self.finish(y[:, *map(slice, sizes)].contiguous().movedim(-1, 1), shortcut)


def _tiles(maps: Tensor, span: int) -> Tensor:
    """A view of (sample, *position, channel) as (sample, *tile, *position in the tile, channel)."""
    channel_axis = maps.ndim - 1
    for axis in range(1, channel_axis):
        maps = maps.unfold(axis, span, TILE)
    return maps.movedim(channel_axis, -1)


def _along_each_axis(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Multiplies (tile, [time,] y, x, channel) by the matrix along each axis in the middle."""
    *leading, _, _, channels = tiles.shape
    # Both axes of the picture in one step: more arithmetic, but a single pass over memory.
    tiles = torch.kron(matrix, matrix) @ tiles.reshape(*leading, -1, channels)
    if tiles.ndim == 4:
        tiles = (matrix @ tiles.flatten(2)).unflatten(2, (-1, channels))
    return tiles.unflatten(-2, (len(matrix), -1))
