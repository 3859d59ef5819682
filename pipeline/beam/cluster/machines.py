"""What each worker can use, and how those on one machine divide it."""

import math
import os
import socket
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from framesift.models import hardware
from framesift.models.runtime.tuning import fastest_precision
from framesift.pipeline.worker.share import Share, gpu_id
from framesift.schemas.store.header import Precision


class Machine(NamedTuple):
    """As one worker sees it."""

    host: str
    core_ids: frozenset[int]  # Slurm gives each job on a host its own
    cores: int  # may be fewer than those, in a container
    threads: int  # the cores that the worker was started for
    memory: int  # for that many threads
    gpus: tuple[str, ...] = ()
    precision: Precision = "float32"


def this_machine(device: str, threads: int, memory_limit: int | None) -> Machine:
    cores, memory, devices = hardware.usable_cores(), hardware.usable_memory(), hardware.resolve_devices(device)
    core_ids = frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(cores))
    threads = min(threads, cores)
    memory = min(memory, memory_limit or memory * threads // cores)
    gpus = tuple(gpu_id(gpu) for gpu in devices if gpu.type == "cuda")
    return Machine(socket.gethostname(), core_ids, cores, threads, memory, gpus, fastest_precision(devices[0]))


def divide(machines: Mapping[str, Machine], given: Mapping[str, Share]) -> dict[str, Share]:
    """A share for each worker. Those that have one keep it."""
    shares = {worker: share for worker, share in given.items() if worker in machines}
    for worker in sorted(machines.keys() - shares.keys()):
        own = machines[worker]
        asked = sum(
            other.threads for other in machines.values() if other.host == own.host and other.core_ids & own.core_ids
        )
        part = min(own.cores / asked, 1)

        users = Counter(gpu for share in shares.values() for gpu in share.gpus)
        rivals = sum(other not in shares and not set(own.gpus).isdisjoint(machines[other].gpus) for other in machines)
        count = math.ceil(sum(not users[gpu] for gpu in own.gpus) / max(rivals, 1))
        gpus = sorted(own.gpus, key=users.__getitem__)[: max(count, 1)]
        shares[worker] = Share(max(round(own.threads * part), 1), int(own.memory * part), tuple(gpus))
    return shares
