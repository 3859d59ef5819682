"""The real command, killed, interrupted, frozen and run twice at once."""

import os
import random
import shutil
import signal
import sys
import time

import numpy as np
import psutil
import pytest

from framesift.pipeline import extract
from framesift.schemas import open_store, verify
from tests.clusters import forked, run_command
from tests.pipeline.conftest import assert_same

COPIES = 20


@pytest.fixture
def many(videos, expected):
    """`videos` grown to 100, with what each should give."""
    for name in expected:
        for copy in range(1, COPIES):
            shutil.copy(videos / name, videos / f"{copy}-{name}")
    return {path.name: expected[path.name[-7:]] for path in videos.iterdir()}


def run_afresh(*words):
    os.execv(sys.executable, [sys.executable, "-m", "framesift.cli", *words])


@pytest.fixture
def launch(videos, tiny, tmp_path):
    jobs = []

    def launch(how=run_command):
        """Returns as soon as the job has made its first commit. Its messages go to the file `output`."""
        log, output = tmp_path / "store/log", tmp_path / "output"
        before = len(list(log.glob("*-*.parquet")))
        arguments = ["extract", videos, tmp_path / "store", "--recipe", tiny, "--shard-size", "3"]
        jobs.append(job := forked(output, how, *arguments, prepare=os.setsid))
        while len(list(log.glob("*-*.parquet"))) == before:
            assert job.is_alive(), output.read_text()
            time.sleep(0.005)
        return job

    yield launch
    for job in jobs:
        job.kill()


def status_of(job):
    job.join(120)
    assert not job.is_alive()
    return job.exitcode


def assert_gone(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_kills_at_random_moments_lose_no_commit(launch, many, videos, tmp_path):
    store, moments, rows = tmp_path / "store", random.Random(7), {}
    for stop in ("kill the job alone", "Ctrl-C", "kill all"):
        job = launch(run_afresh if stop == "Ctrl-C" else run_command)  # a forked one skips Python's own shutdown
        time.sleep(moments.uniform(0, 0.1))
        decoders = psutil.Process(job.pid).children()
        if stop == "kill the job alone":
            job.kill()
        else:
            os.killpg(job.pid, signal.SIGINT if stop == "Ctrl-C" else signal.SIGKILL)
        assert status_of(job) != 0 and decoders
        assert_gone(decoders)
        assert "Traceback" not in (tmp_path / "output").read_text()

        partial = open_store(store)
        assert_same(store, {video_id: many[video_id] for video_id in partial})
        assert partial.info()["pending"] == len(many) - len(partial)
        assert rows.items() < (rows := {video_id: partial.record(video_id).row for video_id in partial}).items()
    assert extract(videos, store).extracted == len(many) - len(rows)
    assert_same(store, many)
    assert verify(store).is_sound and not list(store.rglob(".framesift-*"))


def test_a_frozen_job_blocks_nobody_and_spoils_nothing_when_it_wakes(launch, many, videos, tmp_path):
    frozen = launch()
    os.killpg(frozen.pid, signal.SIGSTOP)
    assert extract(videos, tmp_path / "store").extracted > 0
    rows = open_store(tmp_path / "store").index.where("stored")["row"].to_pylist()
    os.killpg(frozen.pid, signal.SIGCONT)
    assert status_of(frozen) == 0
    assert open_store(tmp_path / "store").index.where("stored")["row"].to_pylist() == rows
    assert_same(tmp_path / "store", many)
    assert verify(tmp_path / "store").is_sound


def test_two_jobs_add_to_one_store_while_it_is_read(launch, many, videos, tmp_path):
    others = shutil.copytree(videos, tmp_path / "top/others", ignore=shutil.ignore_patterns("*-*"))
    everything = many | {f"others/{path.name}": many[path.name] for path in others.iterdir()}
    job = launch()
    os.killpg(job.pid, signal.SIGSTOP)  # or it could finish before the other starts
    seen = []

    def read(progress):
        os.killpg(job.pid, signal.SIGCONT)
        store = open_store(tmp_path / "store")
        seen.append(len(store))
        assert np.array_equal(store.read(store, "motion"), [everything[video_id].motion for video_id in store])

    extract(tmp_path / "top", tmp_path / "store", on_progress=read)
    assert 0 < min(seen) < len(many)
    assert status_of(job) == 0
    assert_same(tmp_path / "store", everything)
    assert verify(tmp_path / "store").is_sound
