"""One stream's network, tuned for one device and checked against plain float32."""

import copy
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from framesift.models.devices import has_fast_bfloat16
from framesift.models.features.catalogue import find_backbone
from framesift.models.features.fusing import fuse, fused_for
from framesift.models.features.rewrites import channels_last
from framesift.schemas.header import Precision
from framesift.schemas.recipe import Stream

log = logging.getLogger("framesift")
_cudnn_flags = threading.Lock()

MIN_COSINE = 0.995
PAPER_SAMPLE_PIXELS = 16 * 112 * 112  # one clip, or four frames of 224×224


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "float16"
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def tuned_network(
    stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int | None = None
) -> "Network":
    """In the precision asked for if the device has it and it keeps the numbers; else in float32."""
    if {"float16": device.type == "cuda", "bfloat16": has_fast_bfloat16(device)}.get(precision):
        network = _largest_that_fits(stream, body, device, precision, batch)
        cosine = fidelity(network, body)
        if cosine >= MIN_COSINE:
            return network
        log.warning("%s runs in float32: %s gives a cosine of only %.4f to it.", stream.network, precision, cosine)
        del network
    return _largest_that_fits(stream, body, device, "float32", batch)


class Network:
    """Every batch is padded to one size, so that a sample's numbers never depend on which others came with it."""

    def __init__(self, stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int) -> None:
        self.stream, self.device, self.precision, self.batch = stream, device, precision, batch
        self.dtype = getattr(torch, precision)
        fused = fuse(body, fused_for(device, self.dtype)) if find_backbone(stream.network).may_fuse else None
        self.is_fused = fused is not None
        self.body = copy.deepcopy(body).to(device) if fused is None else fused.to(device, self.dtype)

    @torch.inference_mode()
    def __call__(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        """Up to `batch` samples of uint8 RGB, each (frame, 3, y, x), to their float16 features."""
        padded = [*samples, *[samples[0]] * (self.batch - len(samples))]
        return self.forward(torch.from_numpy(np.stack(padded))).numpy()[: len(samples)]

    def forward(self, pixels: Tensor) -> Tensor:
        return features(self.stream, self._run_body, pixels).half()

    def _run_body(self, x: Tensor) -> Tensor:
        if self.is_fused:
            return self.body(channels_last(x.to(self.dtype)))
        with torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext():
            return self.body(x.contiguous())


class CudaNetwork(Network):
    """Replays one CUDA graph. Launching hundreds of kernels from Python would take cores and the GIL from decoding."""

    @torch.inference_mode()
    def __init__(self, stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int) -> None:
        super().__init__(stream, body, device, precision, batch)
        shape = (batch, len(stream.offsets), 3, stream.size, stream.size)
        self.host_input = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self.input, self.queue = self.host_input.to(device), torch.cuda.Stream(device)
        self.done = torch.cuda.Event(blocking=True)  # sleeps, where a plain synchronize would spin on a core
        self.graph = torch.cuda.CUDAGraph() if self.is_fused else None  # an unknown network may not be recordable
        torch.cuda.synchronize(device)
        with torch.cuda.stream(self.queue), exact_float32():
            self.output = self.forward(self.input)  # lets cuDNN choose its kernels, which it can't while recorded
            if self.graph is not None:
                with torch.cuda.graph(self.graph, stream=self.queue, capture_error_mode="thread_local"):
                    self.output = self.forward(self.input).contiguous()
        self.host_output = torch.empty(self.output.shape, dtype=torch.float16, pin_memory=True)

    @torch.inference_mode()
    def __call__(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        count = len(samples)
        np.stack(samples, out=self.host_input.numpy()[:count])
        with torch.cuda.stream(self.queue):
            self.input[:count].copy_(self.host_input[:count], non_blocking=True)
            self.launch()
            self.host_output[:count].copy_(self.output[:count], non_blocking=True)
            self.done.record()
        self.done.synchronize()
        return self.host_output.numpy()[:count].copy()

    def launch(self) -> None:
        if self.graph is not None:
            self.graph.replay()
        else:
            with exact_float32():
                self.output = self.forward(self.input)


@contextmanager
def exact_float32() -> Iterator[None]:
    """cuDNN's default for float32 is TF32, which is as coarse as float16. The switch is global, hence the lock."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _cudnn_flags:
        users, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
        try:
            yield
        finally:
            convolutions.fp32_precision = users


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


def _largest_that_fits(
    stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int | None
) -> Network:
    pixels = len(stream.offsets) * stream.size**2
    if device.type == "cpu":
        # Small enough for a core's cache: 8 clips at once take 15% longer than one at a time.
        return Network(stream, body, device, precision, batch or min(max(PAPER_SAMPLE_PIXELS // pixels, 1), 4))
    batch = batch or min(max(32 * PAPER_SAMPLE_PIXELS // pixels, 1), 32)
    while True:
        try:
            with torch.cuda.device(device):
                return CudaNetwork(stream, body, device, precision, batch)
        except torch.OutOfMemoryError:
            if batch == 1:
                raise MemoryError(f"{device} has no room for one sample of {stream.network}") from None
            batch //= 2
