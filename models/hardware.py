"""The processors and memory that this process may really use, container limits included, and what they can do."""

import logging
import math
import os
from pathlib import Path

import torch

from framesift.models.failures import first_line
from framesift.schemas import FramesiftError, UsageError

log = logging.getLogger("framesift")

CGROUP = Path("/sys/fs/cgroup")


def resolve_devices(name: str = "auto") -> list[torch.device]:
    """`auto` and `cuda` mean every visible GPU; only `auto` settles for those that work, or for the CPU."""
    gpus = [] if name == "cpu" else [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if name == "cpu" or (name == "auto" and not (gpus and torch.cuda.is_available())):
        return [torch.device("cpu")]
    kind, _, index = name.partition(":")
    if name != "auto" and (kind != "cuda" or (index and not index.isdigit())):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if not torch.cuda.is_available() or int(index or 0) >= len(gpus):
        raise FramesiftError(
            f"Device {name} was asked for, but torch {torch.__version__} can use {len(gpus) or 'no'} GPUs here. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    gpus = [gpus[int(index)]] if index else gpus
    problems = _problems(gpus)
    if problems and name != "auto":
        raise FramesiftError(f"{next(iter(problems.values()))} Or use --device cpu.")
    usable = [gpu for gpu in gpus if gpu not in problems] or [torch.device("cpu")]
    for problem in problems.values():
        log.warning("%s Going on with %s.", problem, ", ".join(map(str, usable)))
    return usable


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu.max") + [
        quota + period
        for quota, period in zip(_limits("cpu/cpu.cfs_quota_us"), _limits("cpu/cpu.cfs_period_us"), strict=False)
    ]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def usable_memory() -> int:
    limits = _limits("memory.max") + _limits("memory/memory.limit_in_bytes")
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(limit) for (limit,) in limits if limit.isdigit())])


def has_onednn(device: torch.device) -> bool:
    """Whether oneDNN's fused convolutions are there to use. Off x86 they are missing or slow."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def has_fast_bfloat16(device: torch.device) -> bool:
    """True only where the hardware has it. Emulated, bfloat16 is about 40 times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _problems(gpus: list[torch.device]) -> dict[torch.device, str]:
    """torch lists GPUs that it has no kernels for. One of each generation is tried, since a try takes memory on it."""
    problems, proven = {}, set()
    for gpu in gpus:
        try:
            if (generation := torch.cuda.get_device_capability(gpu)) not in proven:
                torch.ones(1, device=gpu).add(1).cpu()
                proven.add(generation)
        except RuntimeError as error:
            problems[gpu] = (
                f"torch {torch.__version__} can't use {gpu} ({first_line(error)}). "
                "If the GPU is free, install a build of torch that supports it and its driver."
            )
    return problems


def _limits(name: str) -> list[list[str]]:
    """The words of a control file, in our group and each above it: Slurm and systemd set limits on a parent."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    group = Path(next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), ""))
    files = (CGROUP / folder / name for folder in (group, *group.parents))
    return [file.read_text().split() for file in files if file.exists()]
