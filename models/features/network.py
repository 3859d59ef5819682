"""One stream's network, tuned for one device and checked against plain float32."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from framesift.models.devices import has_fast_bfloat16
from framesift.models.features.catalogue import find_backbone
from framesift.models.features.fusing import Fuser, fuse
from framesift.models.features.rewrites import (
    Conv,
    FlatStem,
    FusedConv,
    OneDnnConv,
    channels_last,
    is_video_stem,
    merge_groups,
)
from framesift.schemas.header import Precision
from framesift.schemas.recipe import Stream

log = logging.getLogger("framesift")

MIN_COSINE = 0.995
PAPER_SAMPLE_PIXELS = 16 * 112 * 112  # one clip, or four frames of 224×224


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "float16"
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def tuned_network(stream: Stream, body: nn.Module, device: torch.device, precision: Precision) -> "Network":
    """In the precision asked for if the device has it and it keeps the numbers; else in float32."""
    if {"float16": device.type == "cuda", "bfloat16": has_fast_bfloat16(device)}.get(precision):
        network = _largest_that_fits(stream, body, device, precision)
        cosine = fidelity(network, body)
        if cosine >= MIN_COSINE:
            return network
        log.warning("%s runs in float32: %s gives a cosine of only %.4f to it.", stream.network, precision, cosine)
        del network
    return _largest_that_fits(stream, body, device, "float32")


class Network:
    """Every batch is padded to one size, so that a sample's numbers never depend on which others came with it."""

    def __init__(self, stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int) -> None:
        self.stream, self.precision, self.batch = stream, precision, batch
        self.input_shape = (batch, len(stream.offsets), 3, stream.size, stream.size)
        dtype = getattr(torch, precision)
        tuned = fuse(body, fused_for(device)).to(device, dtype)
        self.forward = lambda pixels: features(stream, lambda x: tuned(channels_last(x.to(dtype))), pixels).half()

    @torch.inference_mode()
    def __call__(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        """Up to `batch` samples of uint8 RGB, each (frame, 3, y, x), to their float16 features."""
        padded = [*samples, *[samples[0]] * (self.batch - len(samples))]
        return self.forward(torch.from_numpy(np.stack(padded))).numpy()[: len(samples)]


class CudaNetwork(Network):
    """Replays one CUDA graph. Launching hundreds of kernels from Python would take cores and the GIL from decoding."""

    @torch.inference_mode()
    def __init__(self, stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int) -> None:
        super().__init__(stream, body, device, precision, batch)
        self.queue, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self.host_input = torch.zeros(self.input_shape, dtype=torch.uint8, pin_memory=True)
        self.input = self.host_input.to(device)
        torch.cuda.synchronize(device)
        # cuDNN's default for float32 is TF32, which is as coarse as float16.
        with torch.cuda.stream(self.queue), torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False):
            self.forward(self.input)  # lets cuDNN choose its kernels, which it can't do while being recorded
            with torch.cuda.graph(self.graph, stream=self.queue, capture_error_mode="thread_local"):
                self.output = self.forward(self.input).contiguous()
        self.host_output = torch.empty(self.output.shape, dtype=torch.float16, pin_memory=True)
        self.done = torch.cuda.Event(blocking=True)  # sleeps, where a plain synchronize would spin on a core

    @torch.inference_mode()
    def __call__(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        count = len(samples)
        np.stack(samples, out=self.host_input.numpy()[:count])
        with torch.cuda.stream(self.queue):
            self.input[:count].copy_(self.host_input[:count], non_blocking=True)
            self.graph.replay()
            self.host_output[:count].copy_(self.output[:count], non_blocking=True)
            self.done.record()
        self.done.synchronize()
        return self.host_output.numpy()[:count].copy()


def features(stream: Stream, body: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    backbone = find_backbone(stream.network)
    return backbone.pool(body(backbone.prepare(pixels.float())).float(), stream.grid)


@torch.inference_mode()
def fidelity(network: Network, body: nn.Module) -> float:
    """The cosine between the network's features and plain float32 ones, on a fixed made-up sample."""
    sample = probe(len(network.stream.offsets), network.stream.size)
    plain = features(network.stream, body, sample[None])
    tuned = torch.from_numpy(network([sample.numpy()])).float()
    return F.cosine_similarity(plain.flatten(), tuned.flatten(), dim=0).item()


def probe(frames: int, size: int) -> Tensor:
    """A slow pan over blobs of many sizes. On white noise a network would fare quite unlike it does on footage."""
    generator = torch.Generator().manual_seed(0)
    layers = (torch.randn(1, 3, cells, cells, generator=generator).sign() / cells**0.5 for cells in (3, 7, 17, 41))
    scene = torch.stack([F.interpolate(layer, size + frames, mode="bicubic")[0] for layer in layers]).sum(0)
    picture = (110 + 60 * (0.6 * scene + 0.7 * scene.mean(0))).clamp(0, 255).byte()
    return torch.stack([picture[:, :size, shift : shift + size] for shift in range(frames)])


def _largest_that_fits(stream: Stream, body: nn.Module, device: torch.device, precision: Precision) -> Network:
    pixels = len(stream.offsets) * stream.size**2
    if device.type == "cpu":
        # Small enough for a core's cache: 8 clips at once take 15% longer than one at a time.
        return Network(stream, body, device, precision, min(max(PAPER_SAMPLE_PIXELS // pixels, 1), 4))
    batch = min(max(32 * PAPER_SAMPLE_PIXELS // pixels, 1), 32)
    while True:
        try:
            return CudaNetwork(stream, body, device, precision, batch)
        except torch.OutOfMemoryError:
            if batch == 1:
                raise
            batch //= 2


def fused_for(device: torch.device) -> Fuser:
    if device.type == "cuda":
        return _for_cudnn
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return OneDnnConv if is_x86 and torch.backends.mkldnn.is_available() else FusedConv


def _for_cudnn(conv: Conv, relu: bool) -> nn.Module:
    if is_video_stem(conv):
        return FlatStem(conv, relu)
    return FusedConv(merge_groups(conv) if isinstance(conv, nn.Conv3d) else conv, relu)
