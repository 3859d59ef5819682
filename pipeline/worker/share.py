"""The hardware that an extractor takes: all that its process may use, unless it is made within a share."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch

from framesift.models import hardware


class Share(NamedTuple):
    """One worker's part of a machine that has several."""

    cores: int
    memory: int
    gpus: tuple[str, ...] = ()


_share: ContextVar[Share | None] = ContextVar("share", default=None)


@contextmanager
def within(share: Share) -> Iterator[None]:
    token = _share.set(share)
    try:
        yield
    finally:
        _share.reset(token)


def usable_cores() -> int:
    return share.cores if (share := _share.get()) else hardware.usable_cores()


def usable_memory() -> int:
    return share.memory if (share := _share.get()) else hardware.usable_memory()


def resolve_devices(name: str) -> list[torch.device]:
    devices, share = hardware.resolve_devices(name), _share.get()
    return [device for device in devices if not share or device.type == "cpu" or gpu_id(device) in share.gpus]


def gpu_id(device: torch.device) -> str:
    """The same in every process, which its number is not."""
    return str(torch.cuda.get_device_properties(device).uuid)
