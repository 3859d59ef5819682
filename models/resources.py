"""The cores and memory that this process may really use, container limits included."""

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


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


def _limits(name: str) -> list[list[str]]:
    """The words of a control file, in our group and each above it: Slurm and systemd set limits on a parent."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    group = Path(next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), ""))
    files = (CGROUP / folder / name for folder in (group, *group.parents))
    return [file.read_text().split() for file in files if file.exists()]
