"""Rewrites a whole network: each convolution absorbs the batch norm, shortcut and ReLU that follow it."""

import copy
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from framesift.models.hardware import has_onednn
from framesift.models.runtime.rewrites import Conv, FusedConv, OneDnnConv, merge_groups, with_weights
from framesift.models.runtime.stems import FlatStem, SpectralStem, is_video_stem
from framesift.models.runtime.winograd import WinogradConv, suits_winograd

Norm = nn.BatchNorm2d | nn.BatchNorm3d
STOCK_LAYERS = (nn.Conv2d, nn.Conv3d, nn.BatchNorm2d, nn.BatchNorm3d, nn.Linear)
# Given a convolution and whether a ReLU follows, a module that takes the input and perhaps a shortcut.
Fuser = Callable[[Conv, bool], nn.Module]

_tracing = threading.Lock()


class Rounding(NamedTuple):
    """What follows the first `exact_layers` convolutions runs in `dtype`."""

    exact_layers: int
    dtype: torch.dtype
    make_fused: Fuser


class ThisThreadsTracer(fx.Tracer):
    """While it traces, torch sends every thread's module calls to a tracer. Lanes at work must be let through."""

    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.get_ident()

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return _is_stock(module) or super().is_leaf_module(module, name)

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self.thread:
            return forward(*args, **kwargs)
        return super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: Any, cache: dict[str, Any]) -> Any:
        return super().getattr(name, value, cache) if threading.get_ident() == self.thread else value


def can_fuse(body: nn.Module) -> bool:
    """Whether it is a plain convolutional network."""
    return any(isinstance(module, Conv) for module in body.modules()) and all(map(_is_plain, body.modules()))


def fuse(body: nn.Module, make_fused: Fuser, rounding: Rounding | None = None) -> fx.GraphModule:
    """A new module, for a `body` that `can_fuse` accepts. `body` stays as it is."""
    with _tracing:
        graph = ThisThreadsTracer().trace(body)
    modules = {node: body.get_submodule(str(node.target)) for node in graph.nodes if node.op == "call_module"}
    for node, module in modules.items():
        if isinstance(module, nn.Identity):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)

    folded: dict[fx.Node, tuple[Conv, bool]] = {}
    for node, conv in modules.items():
        if not isinstance(conv, Conv):
            continue
        chain, inputs = [node], node.all_input_nodes
        if (user := _only_user(node)) and isinstance(norm := modules.get(user), Norm):
            conv = _with_norm(conv, norm)
            chain.append(user)
        if (user := _only_user(chain[-1])) and (shortcut := _shortcut(user, chain[-1])):
            inputs.append(shortcut)
            chain.append(user)
        if relu := bool((user := _only_user(chain[-1])) and isinstance(modules.get(user), nn.ReLU)):
            chain.extend(chain[-1].users)
        with graph.inserting_before(chain[-1]):
            fused = graph.create_node("call_module", f"fused_{node.name}", tuple(inputs))
        folded[fused] = conv, relu
        chain[-1].replace_all_uses_with(fused)
        for absorbed in reversed(chain):
            graph.erase_node(absorbed)

    rounding = rounding or Rounding(0, torch.float32, make_fused)
    rounded = _round_from(graph, [node for node in graph.nodes if node in folded], rounding)
    layers = {}
    for node in graph.find_nodes(op="call_module"):
        make, dtype = (rounding.make_fused, rounding.dtype) if node in rounded else (make_fused, torch.float32)
        # A copy, or converting the new module would convert a layer of `body` with it.
        layers[node.target] = (make(*folded[node]) if node in folded else copy.deepcopy(modules[node])).to(dtype)
    network = fx.GraphModule(layers, graph)
    graph.owning_module = None  # a cycle would keep the weights until the garbage collector next runs
    return network


def fused_for(device: torch.device, dtype: torch.dtype = torch.float32) -> Fuser:
    if device.type == "cuda":
        return _for_cudnn
    if not has_onednn(device):
        return FusedConv
    # Those rewrites are matrix products, which a program may have allowed torch to do in fewer bits.
    is_exact = torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]
    return _for_onednn_float32 if dtype == torch.float32 and is_exact else OneDnnConv


def _for_onednn_float32(conv: Conv, relu: bool) -> nn.Module:
    if is_video_stem(conv):
        return SpectralStem(conv, relu)
    if suits_winograd(conv):
        return WinogradConv(conv, relu)
    return OneDnnConv(merge_groups(conv, 8), relu)  # the width of an AVX2 register


def _for_cudnn(conv: Conv, relu: bool) -> nn.Module:
    if is_video_stem(conv):
        return FlatStem(conv, relu)
    return FusedConv(merge_groups(conv, 32), relu)  # 20 times as fast as 4 channels a group


def _with_norm(conv: Conv, norm: Norm) -> Conv:
    statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
    return with_weights(conv, *fuse_conv_bn_weights(conv.weight, conv.bias, *statistics))  # type: ignore[arg-type]


def _round_from(graph: fx.Graph, convolutions: list[fx.Node], rounding: Rounding) -> set[fx.Node]:
    """The nodes that come after the exact layers. What they take from earlier ones is converted for them."""
    if rounding.dtype == torch.float32:
        return set()
    last_exact = [*graph.find_nodes(op="placeholder")[-1:], *convolutions][rounding.exact_layers]
    rounded = {node for node in graph.nodes if node > last_exact}
    for node in [node for node in graph.nodes if node not in rounded and rounded & node.users.keys()]:
        with graph.inserting_after(last_exact):
            converted = graph.call_function(_convert, (node, rounding.dtype))
        node.replace_all_uses_with(converted, rounded.__contains__)
    return rounded


def _convert(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value


def _is_plain(module: nn.Module) -> bool:
    if type(module).__module__.startswith("transformers."):  # they check their input, which can't be traced
        return False
    if isinstance(module, Conv) and (isinstance(module.padding, str) or module.padding_mode != "zeros"):
        return False
    if isinstance(module, Norm) and not module.track_running_stats:
        return False
    has_weights = any(True for _ in module.parameters(recurse=False))
    return not has_weights or _is_stock(module)


def _is_stock(module: nn.Module) -> bool:
    """One of torch's own layers, or a subclass that only sets its sizes, as in torchvision's video models."""
    return any(isinstance(module, layer) and type(module).forward is layer.forward for layer in STOCK_LAYERS)


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _shortcut(addition: fx.Node, branch: fx.Node) -> fx.Node | None:
    """What is added to the branch, provided that nothing reads it later: a fused convolution may overwrite it."""
    if addition.target not in (operator.add, operator.iadd) or len(addition.all_input_nodes) != 2:
        return None
    (other,) = (node for node in addition.all_input_nodes if node is not branch)
    is_spare = other.op == "call_module" and other not in branch.all_input_nodes and max(other.users) is addition
    return other if is_spare else None
