"""Telling torch's errors apart, and quoting them."""

HOST_FAILURES = ("DefaultCPUAllocator", "std::bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    """torch has no type for running out of the host's memory, so there its allocator's name has to do."""
    import torch

    is_on_host = isinstance(error, RuntimeError) and any(sign in str(error) for sign in HOST_FAILURES)
    return is_on_host or isinstance(error, MemoryError | torch.OutOfMemoryError)


def first_line(error: BaseException) -> str:
    """torch follows a CUDA error with a paragraph of advice on debugging."""
    return f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".: ")
