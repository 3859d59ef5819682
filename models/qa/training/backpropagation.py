"""The forward and backward pass.

On a GPU it is replayed as a CUDA graph, since launching its many small kernels takes longer than running them.
"""

import logging
import os
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from framesift.models.failures import first_line
from framesift.models.hardware import has_fast_bfloat16
from framesift.models.qa.nets.model import Batch, QaModel
from framesift.models.runtime.graphs import record
from framesift.schemas import UsageError

log = logging.getLogger("framesift")

MAX_GRAPHS = 32  # later shapes run kernel by kernel


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class Backpropagation:
    """Calling it sets each parameter's `grad` for the batch, and returns the loss, which lasts until the next call."""

    def __init__(self, model: QaModel, device: torch.device, precision: str = "auto") -> None:
        if precision not in ("auto", "fp32"):
            raise UsageError(f"The precision must be auto or fp32, not {precision!r}.")
        self.model, self.device = model, device
        self.parameters = list(model.parameters())
        self.uses_bfloat16 = precision == "auto" and has_fast_bfloat16(device)
        self.uses_graphs = device.type == "cuda" and os.environ.get("FRAMESIFT_CUDA_GRAPHS") != "0"
        self.recordings: dict[tuple[torch.Size, ...], Recording] = {}
        self.has_failed = False
        if self.uses_graphs:
            # All graphs write to the same gradients, and share their working memory.
            self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
            self.pool = torch.cuda.graph_pool_handle()
            self.side_stream = torch.cuda.Stream(device)
            for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
                parameter.grad = gradient

    def __call__(self, batch: Batch) -> Tensor:
        if not self.uses_graphs:
            self.model.zero_grad()
            loss = self._loss(batch)
            loss.backward()
            return loss.detach()
        if not self.has_failed:
            try:
                return self._replay(batch)
            except Exception as error:
                log.warning("Training goes on without CUDA graphs (%s).", first_line(error))
                self.has_failed = True
                self.recordings.clear()
                torch.cuda.current_stream().wait_stream(self.side_stream)
        return self._into_gradients(batch)

    def _replay(self, batch: Batch) -> Tensor:
        inputs = _tensors(batch)
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.recordings:
            if len(self.recordings) == MAX_GRAPHS:
                return self._into_gradients(batch)
            self.recordings[shapes] = self._record(tree_map_only(Tensor, Tensor.clone, batch))
        recording = self.recordings[shapes]
        for slot, tensor in zip(recording.inputs, inputs, strict=True):
            slot.copy_(tensor)
        recording.graph.replay()
        return recording.loss

    def _loss(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.uses_bfloat16, cache_enabled=not self.uses_graphs):
            return self.model(batch).loss

    def _into_gradients(self, batch: Batch) -> Tensor:
        loss = self._loss(batch)
        torch._foreach_copy_(self.gradients, torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        return loss.detach()

    def _record(self, batch: Batch) -> Recording:
        # A resumed run records at other steps than an unbroken one, so the rehearsal must use up no random numbers.
        self.side_stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng([self.device]), torch.cuda.stream(self.side_stream):
            self._into_gradients(batch)
        torch.cuda.current_stream().wait_stream(self.side_stream)
        graph, loss = record(partial(self._into_gradients, batch), self.side_stream, self.pool)
        return Recording(graph, _tensors(batch), loss)


def _tensors(batch: Batch) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(batch) if leaf is not None]
