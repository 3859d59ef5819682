"""Convolutions in 8-bit integers, for `--precision int8`. Unlike the other rewrites, these change the numbers.

Each sample's activations are scaled by their own maximum, so no video can overflow a range that was fixed in advance.
"""

import numpy as np
import torch
from torch import Tensor, nn

from framesift.models.devices import has_onednn
from framesift.models.features.fusing import Fuser, fused_for
from framesift.models.features.rewrites import Conv, FusedConv

# Without VNNI, x86 adds two products in 16 bits. With these levels that can't saturate, so all processors agree.
WEIGHT_LEVELS, INPUT_LEVELS = 64, 255
TINY = 1e-12
HALF = torch.tensor(0.5)


def quantized_for(device: torch.device) -> Fuser:
    """For networks in which every convolution but the first follows a ReLU. That one stays in float32."""
    in_float32, in_int8 = fused_for(device), OneDnnInt8Conv if has_onednn(device) else Int8Conv
    return lambda conv, relu: (in_float32 if conv.in_channels == 3 else in_int8)(conv, relu)


class Int8Conv(FusedConv):
    """The arithmetic, in floating point: the same features on any device, though no faster.

    The first call calibrates it. What the rounded weights lose on that input, on average, goes into the bias.
    """

    steps: Tensor

    def __init__(self, conv: Conv, relu: bool) -> None:
        super().__init__(conv, relu)
        steps = self.weight.abs().amax(tuple(range(1, self.weight.ndim)), keepdim=True).clamp(TINY) / WEIGHT_LEVELS
        rounded = (self.weight / steps).round() * steps
        self.lost: Tensor | None = nn.Buffer(self.weight - rounded)
        self.weight, self.steps = rounded, nn.Buffer(steps)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if self.lost is not None:
            self.bias, self.lost = self.convolve(x, self.lost).transpose(0, 1).flatten(1).mean(1), None
        return self.run(x, x.amax().clamp(TINY) / INPUT_LEVELS, shortcut)

    def run(self, x: Tensor, step: Tensor, shortcut: Tensor | None) -> Tensor:
        return super().forward((x / step).round() * step, shortcut)


class OneDnnInt8Conv(Int8Conv):
    def run(self, x: Tensor, step: Tensor, shortcut: Tensor | None) -> Tensor:
        scale, geometry = step.item(), (self.stride, self.padding, self.dilation, self.groups)
        if not self.weight.is_mkldnn:
            whole, self.steps = (self.weight / self.steps).round().char().contiguous(), self.steps.flatten()
            self.weight = torch.ops.onednn.qconv_prepack(whole, self.steps, 1.0, 0, *geometry, list(x.shape))
            self.zeros = torch.zeros(len(self.steps), dtype=torch.int64)
        # NumPy narrows to bytes six times as fast as torch.
        levels = torch.from_numpy(torch.add(HALF, x, alpha=1 / scale).numpy().astype(np.uint8))
        operands = (levels, scale, 0, self.weight, self.steps, self.zeros)
        settings = (self.bias, *geometry, 1.0, 0, torch.float32)
        activation: tuple[str, list[float], str] = ("relu" if self.relu else "none", [], "")
        if x.ndim == 5:  # for which torch fuses nothing
            return self.finish(torch.ops.onednn.qconv_pointwise(*operands, *settings, "none", [], ""), shortcut)
        if shortcut is None:
            return torch.ops.onednn.qconv_pointwise(*operands, *settings, *activation)
        return torch.ops.onednn.qconv2d_pointwise.binary(
            *operands, shortcut, *settings, 1.0, 0, "sum", 1.0, *activation
        )
