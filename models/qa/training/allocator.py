"""Memory: keeping what was freed for the next training step, and saying when there is too little."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from framesift.models.hardware import is_out_of_memory
from framesift.schemas import FramesiftError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEP = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**30}
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}  # where glibc settles by itself


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands each step's large tensors back to the kernel, and faulting them in again takes a tenth of a step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in KEEP.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in USUAL.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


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
