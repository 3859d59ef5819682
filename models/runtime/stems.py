"""Faster forms of the 3D ResNeXt's 7×7×7 stem, which is a third of that network's arithmetic."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from framesift.models.runtime.rewrites import Conv, FusedConv

FRAMES = 16
BAND_ROWS = 4  # worked on at once, so that they stay in the cache


def is_video_stem(conv: Conv) -> bool:
    return (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((7, 7, 7), (1, 2, 2), (3, 3, 3), 1)


class FlatStem(nn.Module):
    """The 7×7×7 stem as one 4×4 convolution in 2D, whose channels are the 7 time taps of each 2×2 block of pixels.

    Tensor cores sit idle on 3 input channels; this gives them 84, padded to a multiple of 8.
    """

    def __init__(self, conv: Conv, relu: bool) -> None:
        super().__init__()
        # A zero in front makes the kernel 8×8, so that it starts on a block's edge.
        blocks = F.pad(conv.weight, (1, 0, 1, 0)).unflatten(4, (4, 2)).unflatten(3, (4, 2))
        weight = blocks.permute(0, 2, 4, 6, 1, 3, 5).flatten(1, 4)  # out, (time, dy, dx, colour), y, x
        self.spare = -weight.shape[1] % 8
        flat = nn.Conv2d(weight.shape[1] + self.spare, conv.out_channels, 4, device="meta")
        flat.weight = nn.Parameter(F.pad(weight, (0, 0, 0, 0, 0, self.spare)), requires_grad=False)
        flat.bias = conv.bias
        self.conv = FusedConv(flat, relu)

    def forward(self, clips: Tensor) -> Tensor:
        count, _, frames, height, width = clips.shape
        padded = F.pad(clips.permute(0, 2, 3, 4, 1), (0, 0, 4, 2 + width % 2, 4, 2 + height % 2, 3, 3))
        blocks = padded.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).transpose(3, 4).flatten(4)
        taps = [blocks[:, tap : tap + frames] for tap in range(7)]
        stacked = torch.cat([*taps, torch.zeros_like(taps[0][..., : self.spare])], -1)
        maps = self.conv(stacked.flatten(0, 1).permute(0, 3, 1, 2))
        return maps.unflatten(0, (count, frames)).transpose(1, 2)


class SpectralStem(nn.Module):
    """For a CPU: along time, the convolution becomes a product of Fourier coefficients.

    A clip then takes 28 convolutions in 2D instead of 16 × 7. The sums cancel too much for anything but float32.
    """

    def __init__(self, conv: Conv, relu: bool) -> None:
        super().__init__()
        period = FRAMES + 3  # with three empty frames, the ends don't wrap into each other
        frequencies = torch.arange(1, period // 2 + 1, dtype=torch.float64)[:, None] * 2 * math.pi / period
        times, lags = torch.arange(FRAMES), 3 - torch.arange(7)
        a, b = (frequencies * times).cos(), -(frequencies * times).sin()
        c, d = (frequencies * lags).cos(), -(frequencies * lags).sin()
        # After the constant term, (a + ib)(c + id) takes three real products: c(a + b), a(d − c) and b(c + d).
        self.analysis = nn.Buffer(torch.cat([torch.ones(1, FRAMES), a + b, a, b]).float())
        taps = torch.cat([torch.ones(1, 7), c, d - c, c + d])
        self.synthesis = nn.Buffer(torch.cat([torch.ones(1, FRAMES), 2 * (a + b), 2 * b, -2 * a]).T.float() / period)

        self.kernels = nn.Buffer(torch.einsum("rk,ockyx->ryxco", taps, conv.weight.double()).flatten(1, 3).float())
        self.bias = nn.Buffer(torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach())
        self.relu = relu

    def forward(self, clips: Tensor) -> Tensor:
        count, colours, _, height, width = clips.shape
        maps = clips.new_empty(count, FRAMES, (height + 1) // 2, (width + 1) // 2, len(self.bias))
        for clip, clip_maps in zip(clips.movedim(1, -1), maps, strict=True):
            terms = F.pad(torch.tensordot(self.analysis, clip, 1), (0, 0, 3, 3, 3, 3))
            patches = terms.flatten(2).unfold(1, 7, 2).unfold(2, 7 * colours, 2 * colours)
            for band, out in zip(patches.split(BAND_ROWS, 1), clip_maps.split(BAND_ROWS, 1), strict=True):
                products = band.reshape(len(terms), -1, self.kernels.shape[1]) @ self.kernels
                torch.add((self.synthesis @ products.flatten(1)).view(out.shape), self.bias, out=out)
        return (maps.relu_() if self.relu else maps).movedim(-1, 1)
