"""Two things that Dask does to a worker's process, and that don't suit a job of ours."""

import ctypes
import platform
import sys

from distributed import Worker

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's numbers for them

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def stop_profiler(worker: Worker) -> None:
    """It calls `sys._current_frames`, which in these Pythons can freeze a process with many threads for good."""
    if sys.version_info < (3, 11, 9) and (profiler := worker.periodic_callbacks.get("profile")):
        worker.loop.add_callback(profiler.stop)


def reuse_freed_memory() -> None:
    """Dask has glibc hand every freed tensor back to the kernel, which makes a network on a CPU take 40% longer.

    These are the values that glibc would reach by itself.
    """
    if _glibc:
        _glibc.mallopt(MMAP_THRESHOLD, 2**25)
        _glibc.mallopt(TRIM_THRESHOLD, 2**26)


def return_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
