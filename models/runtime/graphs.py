"""Recording GPU work as a CUDA graph, in a way that leaves torch usable when it fails."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

_recording = threading.Lock()  # torch allows a process one capture at a time


def record(
    work: Callable[[], Result], stream: torch.cuda.Stream, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """The graph, and the result that each replay overwrites. After a failure, drop graphs that draw random numbers."""
    graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[stream.device.index]
    # Before torch 2.11, a capture that begins in inference mode breaks each later one that doesn't.
    # The stream is set here because a capture that fails doesn't put the caller's back.
    with _recording, torch.inference_mode(False), torch.cuda.stream(stream):
        state = generator.clone_state()
        try:
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                return graph, work()
        except Exception:
            generator.graphsafe_set_state(state)  # or it may go on believing that it is being recorded, and refuse
            raise
