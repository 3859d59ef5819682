"""Chooses a network's form for a device. A speed-up is kept only if it runs and gives the plain numbers."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn

from framesift.models.failures import first_line, is_out_of_memory
from framesift.models.hardware import has_fast_bfloat16
from framesift.models.runtime.fidelity import EXACT, is_within, plain_features, probe_tolerance, probes
from framesift.models.runtime.fusing import can_fuse
from framesift.models.runtime.network import Network, Tuning, largest_that_fits
from framesift.models.runtime.rewrites import Conv
from framesift.schemas import FramesiftError, Stream
from framesift.schemas.store.header import Precision

log = logging.getLogger("framesift")

# Most of the rounding error arises in the first convolutions. These counts end a ResNet's stem and early blocks.
EXACT_LAYERS = (1, 5, 8, 11, 15, 24)


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "float16"
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def tuned_network(
    stream: Stream, body: nn.Module, device: torch.device, precision: Precision, batch: int | None = None
) -> Network:
    return Tuner(stream, body).network(device, precision, batch)


class Tuner:
    """Chooses by made-up samples alone, so that a resumed job makes the same choice."""

    def __init__(self, stream: Stream, body: nn.Module) -> None:
        self.stream, self.body, self.probes = stream, body, probes(stream)
        self.plain: list[np.ndarray] = []  # the features of as many probes as have been needed

    def network(self, device: torch.device, precision: Precision, batch: int | None = None) -> Network:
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
    ) -> Network | None:
        is_exact = tunings[0].precision == "float32"
        tolerance, samples = (EXACT, self.probes[:1]) if is_exact else (probe_tolerance(self.stream), self.probes)
        if len(self.plain) < len(samples):
            with explained(self.stream, torch.device("cpu")):
                self.plain.extend(plain_features(self.stream, self.body, samples[len(self.plain) :]))
        try:
            for tuning in tunings:
                network = largest_that_fits(self.stream, self.body, device, tuning, batch)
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


def plain_network(stream: Stream, body: nn.Module, device: torch.device, batch: int | None = None) -> Network:
    with explained(stream, device):
        return largest_that_fits(stream, body, device, Tuning(), batch)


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


@contextmanager
def _one_thread() -> Iterator[None]:
    """As in a lane. oneDNN packs weights for the first call's threads, and with others is up to five times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
