"""Runs samples from many videos through the networks, in batches, on every core or GPU."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import torch

from framesift.models.features.network import Network, tuned_network
from framesift.models.features.weights import load_body
from framesift.schemas.errors import FramesiftError
from framesift.schemas.features import largest_magnitude
from framesift.schemas.header import PRECISIONS, Precision
from framesift.schemas.recipe import Stream

Key = tuple[str, Precision]  # a stream, and the precision asked of it


class Sample(NamedTuple):
    key: Key
    pixels: np.ndarray
    answer: Future[tuple[np.ndarray, Precision, float]]


class Inferred(NamedTuple):
    streams: dict[str, np.ndarray]
    precision: Precision
    seconds: float


def coarsest(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=PRECISIONS.index, default="float32")


class Inference:
    """A lane is a thread with a GPU, or with one core: one-thread lanes beat one lane with many threads."""

    def __init__(
        self, streams: Mapping[str, Stream], devices: Sequence[torch.device], precision: Precision, cores: int
    ) -> None:
        self.streams, self.devices, self.precision = streams, devices, precision
        self.networks: dict[Key, dict[torch.device, Network]] = {}
        self.loading = threading.Lock()
        self.waiting: deque[Sample] = deque()
        self.changed = threading.Condition()
        self.is_closed = False
        self.users_threads = torch.get_num_threads()
        lanes = devices if devices[0].type == "cuda" else [devices[0]] * cores
        self.lanes = [threading.Thread(target=self._lane, args=[device], daemon=True) for device in lanes]
        for lane in self.lanes:
            lane.start()

    def load(self, name: str, precision: Precision) -> Precision:
        """Loads a stream's network once, and returns the precision that it really runs in."""
        key = (name, precision)
        if key not in self.networks:
            with self.loading:
                if key not in self.networks:
                    stream = self.streams[name]
                    body = load_body(name, stream)
                    self.networks[key] = {on: tuned_network(stream, body, on, precision) for on in self.devices}
        return coarsest(network.precision for network in self.networks[key].values())

    def run(self, pixels: Mapping[str, np.ndarray]) -> Inferred:
        """One video's features. Blocks, so call it from many threads."""
        inferred = self._run(pixels, self.precision)
        if inferred.precision != "float32" and _non_finite(inferred):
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
                self.waiting.pop().answer.cancel()
            self.changed.notify_all()
        for lane in self.lanes:
            lane.join()
        torch.set_num_threads(self.users_threads)

    def _run(self, pixels: Mapping[str, np.ndarray], precision: Precision) -> Inferred:
        for name in pixels:
            self.load(name, precision)
        samples = {name: [Sample((name, precision), one, Future()) for one in pixels[name]] for name in pixels}
        with self.changed:
            if self.is_closed:
                raise FramesiftError("The job has stopped.")
            self.waiting.extend(sample for some in samples.values() for sample in some)
            self.changed.notify_all()
        answers = {name: [sample.answer.result() for sample in some] for name, some in samples.items()}
        streams = {name: np.stack([values for values, _, _ in some]) for name, some in answers.items()}
        every = [answer for some in answers.values() for answer in some]
        return Inferred(streams, coarsest(used for _, used, _ in every), sum(seconds for _, _, seconds in every))

    def _lane(self, device: torch.device) -> None:
        torch.get_num_threads()  # makes torch apply its default to this thread now, rather than over ours later
        torch.set_num_threads(1)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        while batch := self._next_batch(device):
            start = time.perf_counter()
            try:
                outputs, precision = self._infer(batch[0].key, device, [sample.pixels for sample in batch])
            except Exception as error:
                for sample in batch:
                    sample.answer.set_exception(error)
                continue
            seconds = (time.perf_counter() - start) / len(batch)
            for sample, values in zip(batch, outputs, strict=True):
                sample.answer.set_result((values, precision, seconds))

    def _infer(self, key: Key, device: torch.device, samples: list[np.ndarray]) -> tuple[list[np.ndarray], Precision]:
        """When memory runs out, say because another program took some, goes on with half the batch."""
        while True:
            network = self.networks[key][device]
            try:
                parts = (samples[start : start + network.batch] for start in range(0, len(samples), network.batch))
                return [values for part in parts for values in network(part)], network.precision
            except torch.OutOfMemoryError:
                if network.batch == 1:
                    raise MemoryError(f"{device} has no room for one sample of {network.stream.network}") from None
            with self.loading:
                if self.networks[key][device] is network:  # or another lane has done it
                    body = load_body(key[0], network.stream)
                    self.networks[key][device] = tuned_network(network.stream, body, device, key[1], network.batch // 2)

    def _next_batch(self, device: torch.device) -> list[Sample]:
        """The oldest sample and those that can join it. It never waits for more: a busy lane's queue fills itself."""
        with self.changed:
            self.changed.wait_for(lambda: self.waiting or self.is_closed)
            if self.is_closed:
                return []
            key = self.waiting[0].key
            batch: list[Sample] = []
            others: list[Sample] = []
            while self.waiting and len(batch) < self.networks[key][device].batch:
                sample = self.waiting.popleft()
                (batch if sample.key == key else others).append(sample)
            self.waiting.extendleft(reversed(others))
            return batch


def _non_finite(inferred: Inferred) -> list[str]:
    return [name for name, values in inferred.streams.items() if not np.isfinite(largest_magnitude(values))]
