"""Faster forms of single layers. Each gives the same numbers as the layer it replaces, up to rounding."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Conv = nn.Conv2d | nn.Conv3d


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)


def with_weights(conv: Conv, weight: Tensor, bias: Tensor | None) -> Conv:
    """A like convolution. The old weights are not copied, since that would be a good part of a job's start."""
    like = copy.deepcopy(conv, {id(conv.weight): nn.Parameter(weight, requires_grad=False)})
    like.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    return like


def merge_groups(conv: Conv, merged_width: int) -> Conv:
    """Joins a 3D convolution's narrow groups block-diagonally. Wide ones are faster, zeros and all."""
    outputs, width = conv.out_channels // conv.groups, conv.in_channels // conv.groups
    joined = merged_width // width
    if not isinstance(conv, nn.Conv3d) or joined < 2 or conv.groups % joined:
        return conv
    blocks = conv.weight.unflatten(0, (-1, joined, outputs))
    weight = torch.einsum("gaoi...,ab->gaobi...", blocks, torch.eye(joined).to(blocks))
    merged = with_weights(conv, weight.flatten(3, 4).flatten(0, 2), conv.bias)
    merged.groups //= joined
    return merged


def for_autocast(body: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """On the device, for autocast, which would otherwise convert every weight at every call. `body` stays as it is."""
    if dtype == torch.float32:
        return body if device.type == "cpu" else copy.deepcopy(body).to(device)
    body = copy.deepcopy(body).to(device)
    for layer in body.modules():
        if isinstance(layer, nn.Linear):
            layer.to(dtype)
    stem = next((layer for layer in body.modules() if isinstance(layer, Conv) and layer.in_channels == 3), None)
    if stem is not None and dtype == torch.bfloat16:  # whose 8 bits blur dark pictures
        stem.forward = torch.autocast(device.type, enabled=False)(stem.forward)  # type: ignore[method-assign]
    return body


class FusedConv(nn.Module):
    """A convolution, then optionally a shortcut and a ReLU, both in place."""

    def __init__(self, conv: Conv, relu: bool) -> None:
        super().__init__()
        self.weight, self.relu = nn.Buffer(channels_last(conv.weight.detach())), relu
        self.bias = nn.Buffer(torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach())
        self.stride, self.padding, self.dilation = list(conv.stride), list(map(int, conv.padding)), list(conv.dilation)
        self.groups = conv.groups

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        geometry = (self.stride, self.padding, self.dilation, self.groups)
        return self.finish((F.conv2d if x.ndim == 4 else F.conv3d)(x, self.weight, self.bias, *geometry), shortcut)

    def finish(self, y: Tensor, shortcut: Tensor | None) -> Tensor:
        if shortcut is not None:
            y += shortcut
        return y.relu_() if self.relu else y


class OneDnnConv(FusedConv):
    """The same in one pass over memory, with the weights packed once instead of at every call."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        weight = self.weight
        if not weight.is_mkldnn:  # packed at the first call, because the best packing depends on the input's shape
            weight = self.weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))
        activation = "relu" if self.relu else "none"
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(x, weight, self.bias, *geometry, activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, x, weight, self.bias, *geometry, "add", 1.0, activation, [], ""
        )
