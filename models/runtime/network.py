"""One stream's network on one device, from batches of pixels to features."""

import logging
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from framesift.models.failures import first_line
from framesift.models.runtime.fidelity import features
from framesift.models.runtime.fusing import Rounding, fuse, fused_for
from framesift.models.runtime.graphs import record
from framesift.models.runtime.rewrites import channels_last, for_autocast
from framesift.schemas import Stream
from framesift.schemas.store.header import Precision

log = logging.getLogger("framesift")

PAPER_SAMPLE_PIXELS = 16 * 112 * 112  # one clip, or four frames of 224×224


class Tuning(NamedTuple):
    """By default, the plain network."""

    precision: Precision = "float32"
    is_fused: bool = False
    exact_layers: int = 0  # the first convolutions of a fused network, which stay in float32


class Network:
    """Every batch is padded to one size, so that a sample's numbers never depend on which others came with it."""

    def __init__(self, stream: Stream, body: nn.Module, device: torch.device, tuning: Tuning, batch: int) -> None:
        self.stream, self.device, self.tuning, self.batch = stream, device, tuning, batch
        self.precision, self.dtype = tuning.precision, getattr(torch, tuning.precision)
        if tuning.is_fused:
            rounding = Rounding(tuning.exact_layers, self.dtype, fused_for(device, self.dtype))
            self.body: nn.Module = fuse(body, fused_for(device, torch.float32), rounding).to(device)
        else:
            self.body = for_autocast(body, device, self.dtype)

    def run(self, samples: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Any number of samples, a batch at a time."""
        return [row for start in range(0, len(samples), self.batch) for row in self(samples[start:][: self.batch])]

    def __call__(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        """Up to `batch` samples of uint8 RGB, each (frame, 3, y, x), to their float16 features."""
        padded = [*samples, *[samples[0]] * (self.batch - len(samples))]
        return self.forward(torch.from_numpy(np.stack(padded))).numpy()[: len(samples)]

    @torch.inference_mode()
    def forward(self, pixels: Tensor) -> Tensor:
        return features(self.stream, self._run_body, pixels).half().contiguous()

    def _run_body(self, x: Tensor) -> Tensor:
        if self.tuning.is_fused:
            return self.body(channels_last(x))
        with torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext():
            return self.body(x.contiguous())


class CudaNetwork(Network):
    """Replays one CUDA graph. Launching hundreds of kernels from Python would take cores and the GIL from decoding."""

    def __init__(self, stream: Stream, body: nn.Module, device: torch.device, tuning: Tuning, batch: int) -> None:
        super().__init__(stream, body, device, tuning, batch)
        shape = (batch, len(stream.offsets), 3, stream.size, stream.size)
        self.host_input = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self.input, self.queue = self.host_input.to(device), torch.cuda.Stream(device)
        self.done = torch.cuda.Event(blocking=True)  # sleeps, where a plain synchronize would spin on a core
        self.graph: torch.cuda.CUDAGraph | None = None
        torch.cuda.synchronize(device)
        with torch.cuda.stream(self.queue):
            self.launch()  # lets cuDNN choose its kernels, which it can't while recorded
        if tuning != Tuning():  # the plain network is the last resort, and may not be recordable
            self._record()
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
            with exact_float32:
                self.output = self.forward(self.input)

    def _record(self) -> None:
        try:
            with exact_float32:
                self.graph, self.output = record(partial(self.forward, self.input), self.queue)
        except Exception as error:
            log.warning("%s runs without a CUDA graph (%s).", self.stream.network, first_line(error))


class ExactFloat32:
    """cuDNN's default for float32 is TF32, which is as coarse as float16.

    The switch is global, so the first thread to enter sets it and the last to leave puts it back.
    """

    def __init__(self) -> None:
        self.switches: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        self.counting, self.inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.counting:
            if not self.inside:
                self.users, self.switches.fp32_precision = self.switches.fp32_precision, "ieee"
            self.inside += 1

    def __exit__(self, *error: object) -> None:
        with self.counting:
            self.inside -= 1
            if not self.inside:
                self.switches.fp32_precision = self.users


exact_float32 = ExactFloat32()


def largest_that_fits(
    stream: Stream, body: nn.Module, device: torch.device, tuning: Tuning, batch: int | None
) -> Network:
    pixels = len(stream.offsets) * stream.size**2
    if device.type == "cpu":
        # Small enough for a core's cache: 8 clips at once take 15% longer than one at a time.
        return Network(stream, body, device, tuning, batch or min(max(PAPER_SAMPLE_PIXELS // pixels, 1), 4))
    batch = batch or min(max(32 * PAPER_SAMPLE_PIXELS // pixels, 1), 32)
    while True:
        try:
            with torch.cuda.device(device):
                return CudaNetwork(stream, body, device, tuning, batch)
        except torch.OutOfMemoryError:
            if batch == 1:
                raise
            batch //= 2
