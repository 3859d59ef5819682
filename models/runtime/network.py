"""One stream's network, tuned for one device. A speed-up is kept only if it runs and gives the plain numbers."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from framesift.models.failures import first_line, is_out_of_memory
from framesift.models.hardware import has_fast_bfloat16
from framesift.models.runtime.fidelity import EXACT, features, is_within, plain_features, probe_tolerance, probes
from framesift.models.runtime.fusing import Rounding, can_fuse, fuse, fused_for
from framesift.models.runtime.graphs import record
from framesift.models.runtime.rewrites import Conv, channels_last, for_autocast
from framesift.schemas import FramesiftError, Stream
from framesift.schemas.store.header import Precision

log = logging.getLogger("framesift")

PAPER_SAMPLE_PIXELS = 16 * 112 * 112  # one clip, or four frames of 224×224
# Most of the rounding error arises in the first convolutions. These counts end a ResNet's stem and early blocks.
EXACT_LAYERS = (1, 5, 8, 11, 15, 24)


class Tuning(NamedTuple):
    """By default, the plain network."""

    precision: Precision = "float32"
    is_fused: bool = False
    exact_layers: int = 0  # the first convolutions of a fused network, which stay in float32


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "float16"
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def tuned_network(
    stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int | None = None
) -> "Network":
    return Tuner(stream, body).network(device, precision, batch)


class Tuner:
    """Chooses by made-up samples alone, so that a resumed job makes the same choice."""

    def __init__(self, stream: Stream, body: nn.Module) -> None:
        self.stream, self.body, self.probes = stream, body, probes(stream)
        self.plain: list[np.ndarray] = []  # the features of as many probes as have been needed

    def network(self, device: torch.device, precision: Precision, batch: int | None = None) -> "Network":
        """In the precision asked for if the device has it and it keeps the numbers; else in float32."""
        may_fuse = can_fuse(self.body)
        if {"float16": device.type == "cuda", "bfloat16": has_fast_bfloat16(device)}.get(precision):
            may_fuse = may_fuse and self.survives_fusing
            half = sum(isinstance(module, Conv) for module in self.body.modules()) / 2
            counts = [0, *(count for count in EXACT_LAYERS if may_fuse and count < half)]
            tunings = [Tuning(precision, may_fuse, count) for count in counts]
            if rounded := self._first_that_holds(tunings, device, batch, "in float32"):
                return rounded
        fused = self._first_that_holds([Tuning(is_fused=True)], device, batch, "unfused") if may_fuse else None
        return fused or plain_network(self.stream, self.body, device, batch)

    @cached_property
    def survives_fusing(self) -> bool:
        """Tracing can silently take another branch of a forward. In float32, rounding can't hide that."""
        return self._first_that_holds([Tuning(is_fused=True)], torch.device("cpu"), 1, "unfused") is not None

    def _first_that_holds(
        self, tunings: Sequence[Tuning], device: torch.device, batch: int | None, otherwise: str
    ) -> "Network | None":
        is_exact = tunings[0].precision == "float32"
        tolerance, samples = (EXACT, self.probes[:1]) if is_exact else (probe_tolerance(self.stream), self.probes)
        if len(self.plain) < len(samples):
            with explained(self.stream, torch.device("cpu")):
                self.plain.extend(plain_features(self.stream, self.body, samples[len(self.plain) :]))
        try:
            for tuning in tunings:
                network = _largest_that_fits(self.stream, self.body, device, tuning, batch)
                with _one_thread():
                    values = network.run(list(samples))
                if all(map(partial(is_within, tolerance), values, self.plain)):
                    return network
                del network  # the next one needs its memory
            cause = "changes its features"
        except Exception as error:
            cause = f"fails on {device} ({first_line(error)})"
        log.warning("%s runs %s, because the faster form %s.", self.stream.network, otherwise, cause)
        return None


def plain_network(stream: Stream, body: nn.Module, device: torch.device, batch: int | None = None) -> "Network":
    with explained(stream, device):
        return _largest_that_fits(stream, body, device, Tuning(), batch)


@contextmanager
def explained(stream: Stream, device: torch.device) -> Iterator[None]:
    """Gives a message to a failure that there is no falling back from."""
    try:
        yield
    except (FramesiftError, OSError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            place = device if isinstance(error, torch.OutOfMemoryError) else "this machine"
            raise MemoryError(f"{place} has no room for {stream.network}. Free some memory and run again.") from error
        way_out = " Check the driver and torch's CUDA build, or use --device cpu." if device.type == "cuda" else ""
        raise FramesiftError(f"{stream.network} can't run on {device} ({first_line(error)}).{way_out}") from error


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


@contextmanager
def _one_thread() -> Iterator[None]:
    """As in a lane. oneDNN packs weights for the first call's threads, and with others is up to five times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _largest_that_fits(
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
