"""Runs samples from many videos through the networks, in batches, on every core or GPU."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from framesift.models.backbones.weights import load_body
from framesift.models.failures import first_line, is_out_of_memory
from framesift.models.runtime.fidelity import is_faithful
from framesift.models.runtime.network import Network, Tuning
from framesift.models.runtime.tuning import Tuner, explained, plain_network, tuned_network
from framesift.schemas import FramesiftError, Stream
from framesift.schemas.features import largest_magnitude
from framesift.schemas.store.header import PRECISIONS, Precision

log = logging.getLogger("framesift")

AUDITED = (1, 8, 64, 512, 4096)  # the videos, in order of finishing, whose rounded features are checked

Key = tuple[str, Precision]  # a stream, and the precision asked of it


class Request:
    """One video's samples for one network. Its thread sleeps until the last is back, however they were batched."""

    def __init__(self, key: Key, pixels: np.ndarray, shape: tuple[int, ...]) -> None:
        self.key, self.pixels, self.missing = key, pixels, len(pixels)
        self.values = np.empty((len(pixels), *shape), np.float16)
        self.precision: Precision = "float32"
        self.seconds = 0.0
        self.answered: Future[None] = Future()

    def take(self, number: int, values: np.ndarray, precision: Precision, seconds: float) -> None:
        self.values[number], self.precision = values, coarsest([self.precision, precision])
        self.seconds += seconds
        self.missing -= 1
        if not self.missing:
            self.answered.set_result(None)

    def fail(self, error: Exception) -> None:
        if not self.answered.done():
            self.answered.set_exception(error)


Sample = tuple[Request, int]


class Inferred(NamedTuple):
    streams: dict[str, np.ndarray]
    precision: Precision
    seconds: float


def coarsest(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=PRECISIONS.index, default="float32")


class Inference:
    """A lane is a thread with a GPU, or with one core: one-thread lanes beat one lane with many threads."""

    def __init__(
        self,
        streams: Mapping[str, Stream],
        devices: Sequence[torch.device],
        precision: Precision,
        cores: int,
        tune: bool = True,
    ) -> None:
        self.streams, self.devices, self.precision = streams, devices, precision
        self.cores, self.tune = cores, tune
        self.networks: dict[Key, dict[torch.device, Network]] = {}
        self.bodies: dict[str, torch.nn.Module] = {}  # the plain networks, kept only to audit rounded ones
        self.loading, self.auditing = threading.Lock(), threading.Lock()
        self.rounded_videos = 0
        # Nothing else may run on a GPU while a graph is recorded there. Cores need no turns.
        self.turns: dict[torch.device, AbstractContextManager[Any]] = {
            device: threading.Lock() if device.type == "cuda" else nullcontext() for device in devices
        }
        self.waiting: deque[Sample] = deque()
        self.changed = threading.Condition()
        self.is_closed = False
        self.users_threads = torch.get_num_threads()
        lanes = devices if devices[0].type == "cuda" else [devices[0]] * cores
        self.lanes = [threading.Thread(target=self._lane, args=[device], daemon=True) for device in lanes]
        for lane in self.lanes:
            lane.start()

    def load(self, names: Collection[str], precision: Precision) -> Precision:
        """Loads these streams' networks once, and returns the precision that they really run in."""
        if any((name, precision) not in self.networks for name in names):
            with self.loading:
                self._prepare([name for name in names if (name, precision) not in self.networks], precision)
        return coarsest(network.precision for name in names for network in self.networks[name, precision].values())

    def run(self, pixels: Mapping[str, np.ndarray]) -> Inferred:
        """One video's features. Blocks, so call it from many threads."""
        inferred = self._run(pixels, self.precision)
        if inferred.precision != "float32" and (_non_finite(inferred) or not self._may_round(pixels, inferred)):
            inferred = self._run(pixels, "float32")
        if names := _non_finite(inferred):
            raise FramesiftError(
                f"The {names[0]} network gives values that are not finite or pass 65,504, the most that a store "
                "can hold. Check its weights."
            )
        return inferred

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            while self.waiting:
                self.waiting.pop()[0].fail(FramesiftError("The job has stopped."))
            self.changed.notify_all()
        for lane in self.lanes:
            lane.join()
        torch.set_num_threads(self.users_threads)
        self.networks.clear()
        self.bodies.clear()
        if self.devices[0].type == "cuda":
            torch.cuda.empty_cache()

    def _prepare(self, names: Sequence[str], precision: Precision) -> None:
        """Side by side. Weights are fetched in the caller's thread, where Ctrl-C can stop a download."""
        share = max(self.cores // max(len(names), 1), 1)
        with ThreadPoolExecutor(len(self.lanes), initializer=_use_cores, initargs=(share,)) as threads:
            made = {name: threads.submit(self._networks, name, self._body(name), precision) for name in names}
        self.networks |= {(name, precision): networks.result() for name, networks in made.items()}

    def _networks(self, name: str, body: torch.nn.Module, precision: Precision) -> dict[torch.device, Network]:
        stream, networks = self.streams[name], {}
        make = (
            partial(Tuner(stream, body).network, precision=precision)
            if self.tune
            else partial(plain_network, stream, body)
        )
        if precision != "float32":
            self.bodies[name] = body
        for device in self.devices:
            with self.turns[device]:
                networks[device] = make(device)
        return networks

    def _body(self, name: str) -> torch.nn.Module:
        with explained(self.streams[name], torch.device("cpu")):
            return self.bodies[name] if name in self.bodies else load_body(name, self.streams[name])

    def _may_round(self, pixels: Mapping[str, np.ndarray], inferred: Inferred) -> bool:
        """Made-up samples chose the precision. If real ones prove them wrong, the job goes on in float32."""
        with self.auditing:
            self.rounded_videos += 1
            is_due = self.rounded_videos in AUDITED
            if self.rounded_videos == 1:  # only the first holds up the others, since a GPU would idle during an audit
                return self._passes_audit(pixels, inferred)
        return self._passes_audit(pixels, inferred) if is_due else self.precision != "float32"

    def _passes_audit(self, pixels: Mapping[str, np.ndarray], inferred: Inferred) -> bool:
        for name, values in inferred.streams.items():
            stream = self.streams[name]
            with explained(stream, torch.device("cpu")):
                if self.precision != "float32" and not is_faithful(stream, self._body(name), pixels[name], values):
                    log.warning("Going on in float32, because rounding changes %s's features.", stream.network)
                    self.precision = "float32"
        return self.precision != "float32"

    def _run(self, pixels: Mapping[str, np.ndarray], precision: Precision) -> Inferred:
        self.load(pixels, precision)
        requests = [Request((name, precision), pixels[name], self.streams[name].shape) for name in pixels]
        with self.changed:
            if self.is_closed:
                raise FramesiftError("The job has stopped.")
            self.waiting.extend((request, number) for request in requests for number in range(request.missing))
            self.changed.notify_all()
        for request in requests:
            request.answered.result()
        streams = {request.key[0]: request.values for request in requests}
        return Inferred(streams, coarsest(one.precision for one in requests), sum(one.seconds for one in requests))

    def _lane(self, device: torch.device) -> None:
        _use_cores(1)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        while batch := self._next_batch(device):
            start = time.perf_counter()
            try:
                outputs, precision = self._infer(batch[0][0].key, device, [one.pixels[number] for one, number in batch])
                seconds = (time.perf_counter() - start) / len(batch)
                with self.changed:
                    for (request, number), values in zip(batch, outputs, strict=True):
                        request.take(number, values, precision, seconds)
            except Exception as error:
                with self.changed:
                    for request, _ in batch:
                        request.fail(error)

    def _infer(self, key: Key, device: torch.device, samples: list[np.ndarray]) -> tuple[list[np.ndarray], Precision]:
        while True:
            network = self.networks[key][device]
            with explained(network.stream, device):
                try:
                    with self.turns[device]:
                        return network.run(samples), network.precision
                except Exception as error:
                    can_halve = is_out_of_memory(error) and network.batch > 1
                    if not can_halve and network.tuning == Tuning():
                        raise
                    cause = first_line(error)
            with self.loading, self.turns[device]:
                if self.networks[key][device] is network:  # or another lane has done it
                    self.networks[key][device] = self._successor(key, network, can_halve, cause)

    def _successor(self, key: Key, failed: Network, can_halve: bool, cause: str) -> Network:
        """Half the batch when memory ran out, say because another program took some. Otherwise the plain network."""
        stream, device, body = failed.stream, failed.device, self._body(key[0])
        if can_halve and failed.tuning == Tuning():
            return plain_network(stream, body, device, failed.batch // 2)
        if can_halve:
            return tuned_network(stream, body, device, failed.precision, failed.batch // 2)
        log.warning("%s goes on as the plain network on %s (%s).", stream.network, device, cause)
        return plain_network(stream, body, device, failed.batch)

    def _next_batch(self, device: torch.device) -> list[Sample]:
        """The oldest sample and those that can join it. It never waits for more: a busy lane's queue fills itself."""
        with self.changed:
            self.changed.wait_for(lambda: self.waiting or self.is_closed)
            if self.is_closed:
                return []
            key = self.waiting[0][0].key
            batch: list[Sample] = []
            others: list[Sample] = []
            while self.waiting and len(batch) < self.networks[key][device].batch:
                sample = self.waiting.popleft()
                (batch if sample[0].key == key else others).append(sample)
            self.waiting.extendleft(reversed(others))
            return batch


def _use_cores(count: int) -> None:
    """For this thread's work in torch."""
    torch.get_num_threads()  # makes torch apply its default now, rather than over ours later
    torch.set_num_threads(count)


def _non_finite(inferred: Inferred) -> list[str]:
    return [name for name, values in inferred.streams.items() if not np.isfinite(largest_magnitude(values))]
