"""Stand-ins for processors that the tests may not have."""

from collections import defaultdict
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from framesift.models.runtime import network, tuning
from framesift.models.runtime.fusing import fused_for
from framesift.models.runtime.rewrites import FusedConv

GPU = torch.device("cuda", 0)


class RoundedConv(FusedConv):
    """As bfloat16 hardware works: rounded inputs and weights, sums in float32, and one rounding of the result."""

    def forward(self, x, shortcut=None):
        assert x.dtype == self.weight.dtype == self.bias.dtype == torch.bfloat16
        assert shortcut is None or shortcut.dtype == torch.bfloat16
        geometry = (self.stride, self.padding, self.dilation, self.groups)
        y = (F.conv2d if x.ndim == 4 else F.conv3d)(x.float(), self.weight.float(), self.bias.float(), *geometry)
        return self.finish(y, shortcut).bfloat16()


def pretend_bfloat16(monkeypatch):
    monkeypatch.setattr(tuning, "has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr(
        network, "fused_for", lambda device, dtype: RoundedConv if dtype == torch.bfloat16 else fused_for(device)
    )


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it replays the operations on the same memory, and runs none of the Python around them."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.steps = gpu, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "a graph can't record reading a value"
        result = function(*args, **kwargs or {})
        self.steps.append((function, args, kwargs or {}, result))
        return result

    @torch.inference_mode()
    def replay(self):
        self.gpu.count("replay")
        for function, args, kwargs, result in self.steps:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class PretendGpu:
    """torch.cuda's streams and graphs, on the CPU. `fails[step] = n` breaks a capture or replay from the nth on."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.fails, self.counts = monkeypatch, {}, defaultdict(int)
        self.generator = mock.Mock()
        stream = SimpleNamespace(device=GPU, wait_stream=lambda other: None)
        results = {"is_available": True, "device_count": 1, "get_device_capability": (7, 5), "Stream": stream}
        results |= {"current_stream": stream, "Event": mock.Mock(), "mem_get_info": (2**34, 2**34)}
        results |= dict.fromkeys(["stream", "device"], nullcontext())
        results |= dict.fromkeys(["synchronize", "set_device", "graph_pool_handle", "empty_cache", "manual_seed"])
        results |= dict.fromkeys(["get_rng_state", "set_rng_state", "is_current_stream_capturing"])
        for name, result in results.items():
            monkeypatch.setattr(torch.cuda, name, lambda *args, result=result, **kwargs: result)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *args, **kwargs: None)  # Adam asks
        monkeypatch.setattr(torch.cuda, "default_generators", [self.generator])
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(self))
        monkeypatch.setattr(torch.cuda, "graph", self.capturing)

    def count(self, step):
        self.counts[step] += 1
        if self.counts[step] >= self.fails.get(step, float("inf")):
            raise torch.AcceleratorError(f"CUDA error: the {step} failed\nFor debugging consider ...")

    @contextmanager
    def capturing(self, graph, *args, **kwargs):
        assert not torch.is_inference_mode_enabled(), "torch 2.9 then refuses later captures outside that mode"
        with graph:
            yield
        self.count("capture")

    def with_real_numbers(self):
        """Tensors that are meant for the GPU stay on the CPU."""

        def on_cpu(function):
            def call(*args, pin_memory=False, **kwargs):
                args, kwargs = tree_map(lambda one: "cpu" if _is_gpu(one) else one, (args, kwargs))
                return function(*args, **kwargs)

            return call

        for name in ("zeros", "ones", "empty", "tensor", "as_tensor"):
            self.monkeypatch.setattr(torch, name, on_cpu(getattr(torch, name)))
        self.monkeypatch.setattr(torch.Tensor, "to", on_cpu(torch.Tensor.to))
        self.monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        return self


def _is_gpu(value):
    return isinstance(value, torch.device) and value.type == "cuda"
