"""`extract` on a Dask cluster on loopback."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from unittest import mock

from torch import nn

from benchmarks.harness import FRAMESIFT, SEEDED, Row, run
from benchmarks.videos import linked, speed_set
from framesift.models import register_backbone
from framesift.pipeline import extract
from framesift.schemas.io import Folder
from tests.clusters import DaskCluster, until
from tests.videos import write_collection

FEW, MANY, VIDEOS, WAIT_SECONDS = 4, 32, 640, 5.0
waits, calls = [], []  # of this process


def two_workers(data, scratch):
    """Workers as `dask worker` starts them, each held to one core."""
    videos, cores = linked(speed_set(data), 54, scratch / "videos"), sorted(os.sched_getaffinity(0))[:2]
    options, rates = ["--recipe", "quick", "--motion", "none", "--device", "cpu", *SEEDED[:2]], []
    with DaskCluster(scratch / "cluster") as cluster, ExitStack() as running:
        worker = [sys.executable, "-m", "dask", "worker", cluster.address, "--host", "127.0.0.1", "--no-dashboard"]
        worker += ["--dashboard-address", "127.0.0.1:0", "--local-directory", scratch]
        for count, core in enumerate(cores, 1):
            process = subprocess.Popen(["taskset", "-c", str(core), *worker], stderr=subprocess.DEVNULL)
            running.enter_context(process)
            running.callback(process.terminate)
            until(lambda count=count: len(cluster.present()) == count)
            rates.append(run(*FRAMESIFT, "extract", videos, scratch / f"{count}.zarr", *options, *cluster.flags).rate)
    local = run("taskset", "-c", ",".join(map(str, cores)), *FRAMESIFT, "extract", videos, scratch / "local", *options)
    case = "`extract` on Dask, ResNet-50, 54 MSVD clips, two one-core workers"
    yield Row(case, rates[1], "videos/s", "one such worker", rates[0], "1.8×")
    yield Row(case, rates[1], "videos/s", "those cores with no cluster", local.rate)


def many_workers(data, scratch):
    """With networks that only wait, so that two cores can stand in for 32 GPUs."""
    videos = linked(write_collection(scratch / "originals", 4), VIDEOS, scratch / "videos")
    with mock.patch.object(Folder, "locate", Folder.locate):  # puts it back afterwards
        _prepare(0)
        _, few_calls = _waiting_job(videos, scratch / "few", FEW, 0.02)
        busy, many_calls = _waiting_job(videos, scratch / "many", MANY, WAIT_SECONDS)
    yield Row(f"{MANY} workers whose networks wait {WAIT_SECONDS:g} s a video", 100 * busy, "% busy", target="90%")
    yield Row(
        f"{MANY} workers whose networks wait",
        many_calls,
        "calls to the store a video",
        f"{FEW} workers",
        few_calls,
        "1×",
    )


class _Waiting(nn.Module):
    seconds = 0

    def forward(self, pictures):
        if self.seconds:
            start = time.time()
            time.sleep(self.seconds)
            waits.append((start, start + self.seconds))
        return pictures.mean((2, 3))


def _prepare(seconds):
    register_backbone("waiting", _Waiting(), size=32)
    _Waiting.seconds, locate = seconds, Folder.locate  # which each call to storage begins with
    Folder.locate = lambda *arguments: calls.append(1) or locate(*arguments)


def _notes():
    return waits, len(calls)


def _waiting_job(videos, folder, workers, seconds):
    """How busy the networks are from the first one's start to the last one's end, and the calls for each video."""
    calls.clear()
    with DaskCluster(folder) as cluster:
        cluster.add_workers(workers, prepare=partial(_prepare, seconds))
        recipe = {"appearance": "waiting", "motion": "none", "samples": 1, "device": "cpu"}
        extract(videos, folder / "store", shard_size=4, beam_args=cluster.flags, **recipe)
        notes = cluster.client.run(_notes).values()
    starts, ends = zip(*(wait for some, _ in notes for wait in some), strict=True)
    return len(starts) * seconds / (workers * (max(ends) - min(starts))), (
        len(calls) + sum(n for _, n in notes)
    ) / VIDEOS
