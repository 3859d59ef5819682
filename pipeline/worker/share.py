"""The hardware that an extractor takes: all that its process may use, or its part of a machine with several workers."""

from typing import NamedTuple

import torch

from framesift.models.hardware import resolve_devices, usable_cores, usable_memory


class Share(NamedTuple):
    cores: int
    memory: int
    gpus: tuple[str, ...] = ()  # if none is named, every one

    def devices(self, name: str) -> list[torch.device]:
        found = resolve_devices(name)
        return [one for one in found if not self.gpus or one.type == "cpu" or gpu_id(one) in self.gpus]


def whole_machine() -> Share:
    return Share(usable_cores(), usable_memory())


def gpu_id(device: torch.device) -> str:
    """The same in every process, which its number is not."""
    return str(torch.cuda.get_device_properties(device).uuid)
