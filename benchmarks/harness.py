"""What the benchmarks share: inputs, running a command under watch, and the table."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

FRAMESIFT = [sys.executable, "-m", "framesift.cli"]
SEEDED = ["--appearance-weights", "random", "--motion-weights", "random"]


@dataclass
class Measured:
    seconds: float
    peak_gb: float  # of the process and all its children, with shared pages counted once
    output: str
    messages: str

    @property
    def last_number(self):
        return float(self.output.split()[-1])

    @property
    def rate(self):
        """What `framesift extract` reports: videos a second from when the networks are loaded to the last commit."""
        return float(re.search(r"\(([\d.e+]+) videos/s", self.output)[1])


@dataclass
class Row:
    """One measurement beside its reference, both from the same run."""

    case: str
    ours: float
    unit: str  # more is better when it ends in "/s"
    reference: str = ""
    theirs: float | None = None
    target: str = ""
    peak_gb: float | None = None

    @property
    def speedup(self):
        return self.theirs and (self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours)


def run(*command):
    os.sync()  # or this command would wait for the last one's writes
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=messages)
        pause = 0.1
        while True:
            try:
                status = process.wait(pause)
                break
            except subprocess.TimeoutExpired:
                peak, pause = max(peak, _memory(psutil.Process(process.pid))), min(2 * pause, 2)
        seconds = time.perf_counter() - start
        output.seek(0), messages.seek(0)
        measured = Measured(seconds, peak / 1e9, output.read(), messages.read())
    if status:
        sys.exit(f"{command} failed with status {status}:\n{measured.messages}")
    return measured


def alternating(theirs, ours, figure, turns=5):
    """For a figure near its target: runs the two by turns, and gives the pair with the median ratio."""
    pairs = [(theirs(), ours()) for _ in range(turns)]
    return sorted(pairs, key=lambda pair: getattr(pair[0], figure) / getattr(pair[1], figure))[turns // 2]


def _memory(process):
    total = 0
    for member in [process, *process.children(recursive=True)]:
        try:
            memory = member.memory_info()
        except psutil.Error:
            continue
        total += memory.rss - (getattr(memory, "shared", 0) if member is not process else 0)
    return total


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def hardware():
    import torch

    from framesift.models.hardware import has_fast_bfloat16

    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    bfloat16 = "with" if has_fast_bfloat16(torch.device("cpu")) else "without"
    gpu = f"{torch.cuda.get_device_name()}, " if torch.cuda.is_available() else ""
    cores = len(os.sched_getaffinity(0))
    return f"{gpu}{cores} cores of {name[1] if name else platform.machine()} {bfloat16} bf16, torch {torch.__version__}"


def table(header, rows):
    def text(cell):
        return "" if cell is None else f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else str(cell)

    return "\n".join(f"| {' | '.join(map(text, row))} |" for row in [header, ["---"] * len(header), *rows])


def print_table(header, rows):
    print(table(header, rows), flush=True)
