"""Where features fit, and what to say when memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from framesift.models.failures import is_out_of_memory
from framesift.models.hardware import usable_memory
from framesift.schemas import FramesiftError

SHARE_OF_MEMORY = 0.5  # the rest is for the model, its batches and everyone else


def place_for(size: int, device: torch.device, processes: int) -> str:
    """For so many bytes in each of the processes, which have a GPU each but share the machine's memory."""
    if device.type == "cuda" and size < SHARE_OF_MEMORY * torch.cuda.mem_get_info(device)[0]:
        return "device"
    return "memory" if size * processes < SHARE_OF_MEMORY * usable_memory() else "stream"


@contextmanager
def explaining_lack_of_memory(on_gpu: str, on_host: str) -> Iterator[None]:
    """Takes the fix for each."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise FramesiftError(f"The GPU ran out of memory. {on_gpu}") from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise FramesiftError(f"This machine ran out of memory. {on_host}") from error
