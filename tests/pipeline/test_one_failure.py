"""One failure at each storage call of a command in turn. A rerun must finish, with every earlier commit intact.

Each call gets one of the failures that it can have, by a seed. With FRAMESIFT_EVERY_FAILURE=1 it gets them all.
"""

import errno
import itertools
import os
import random
import shutil
import threading
from contextlib import nullcontext, suppress

import h5py
import numpy as np
import pytest
import tenacity
import zarr
from fsspec.implementations.local import LocalFileSystem

from framesift.pipeline import extract, extraction, import_features
from framesift.pipeline.plan.jobs import read_tasks
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.commits import Committer
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import FramesiftError, open_store, verify
from framesift.schemas.io import folder as folders
from tests.pipeline.conftest import assert_same
from tests.schemas.store.test_reader import flip
from tests.stores import random_streams, write_store

FAILURES = {
    "look": ["missing", "error", "kill"],
    "read": ["missing", "error", "kill", "short", "empty"],
    "write": ["full", "error", "kill", "kill after", "lost answer"],
}
ERRNOS = {"missing": errno.ENOENT, "error": errno.EIO, "lost answer": errno.EIO, "full": errno.ENOSPC}


class Killed(BaseException):
    pass


class Storage:
    """Counts the calls about one store, and fails the one whose turn it is. A killed process makes no more."""

    def __init__(self, store, patch):
        self.store, self.lock = str(store), threading.Lock()
        self.arm(None, None)
        patch.setattr(LocalFileSystem, "cat_file", self.watched("read", LocalFileSystem.cat_file, 1))
        patch.setattr(LocalFileSystem, "info", self.watched("look", LocalFileSystem.info, 1))
        patch.setattr(LocalFileSystem, "rm_file", self.watched("write", LocalFileSystem.rm_file, 1))
        patch.setattr(os, "listdir", self.watched("look", os.listdir, 0))
        patch.setattr(folders, "_put_on_disk", self.watched("write", folders._put_on_disk, 0))

    def arm(self, turn, choice):
        self.calls, self.turn, self.choice, self.happened = itertools.count(), turn, choice, None

    def watched(self, kind, function, path_at):
        def call(*arguments, **options):
            if not str(arguments[path_at]).startswith(self.store):
                return function(*arguments, **options)
            with self.lock:
                if self.happened and "kill" in self.happened[0]:
                    raise Killed
                failure = FAILURES[kind][self.choice % len(FAILURES[kind])] if next(self.calls) == self.turn else None
                self.happened = (failure, arguments[path_at]) if failure else self.happened
            result = None if failure in ("missing", "error", "full", "kill") else function(*arguments, **options)
            if failure in ERRNOS:
                raise OSError(ERRNOS[failure], failure)
            if failure in ("kill", "kill after"):
                raise Killed
            return result[: len(result) // 2 * (failure == "short")] if failure else result

        return call


def with_each_failure(store, command, kept, check):
    """`kept` is what must be readable straight after the failure, and `check` judges the store after the rerun."""
    start, seed, tried = shutil.copytree(store, store.with_name("start")), random.Random(0), set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tenacity.wait_exponential_jitter, "__call__", lambda self, state: 0)
        patch.setattr(os, "fsync", lambda descriptor: None)
        disk = Storage(store, patch)
        for turn in itertools.count():
            for choice in range(5) if os.environ.get("FRAMESIFT_EVERY_FAILURE") else [seed.randrange(15)]:
                shutil.rmtree(store)
                shutil.copytree(start, store)
                disk.arm(turn, choice)
                with suppress(Killed, OSError, FramesiftError):
                    command()
                if not (happened := disk.happened):
                    assert tried >= {"missing", "error", "kill", "short"}
                    return
                print(turn, *happened)
                tried.add(happened[0])
                disk.arm(None, None)
                for video_id, streams in kept.items():
                    assert np.array_equal(open_store(store)[video_id].motion, streams["motion"])
                command()
                check()


def assert_plain_zarr_agrees(store):
    group, opened = zarr.open_group(store, mode="r"), open_store(store)
    valid = group["valid"][:]
    ids = list(group["video_id"][:][valid])
    assert sorted(ids) == list(opened)
    assert np.array_equal(group["motion"][:][valid], opened.read(ids, "motion"))


def test_extract(videos, store, expected, monkeypatch):
    shutil.copy(videos / "v04.mp4", videos / "v00.mp4")
    shutil.copy(videos / "v03.mp4", videos / "new.mp4")
    (videos / "v01.mp4").write_bytes(b"")

    def run_without_beam(runner, job, extractor):
        """Beam would take most of the time, and makes no storage call of its own."""
        tasks = Committer(extractor, job.writer())
        for task in read_tasks(job.store, job.number, {}):
            tasks.add(task)
        tasks.flush()

    def check():
        assert_same(store, expected | {"v00.mp4": expected["v04.mp4"], "new.mp4": expected["v03.mp4"]})
        assert_plain_zarr_agrees(store)
        assert verify(store).is_sound

    header = open_store(store).header
    with Extractor(WorkerSettings(header.recipe, precision=header.precision)) as one:
        monkeypatch.setattr("framesift.pipeline.worker.extractor.Extractor", lambda *arguments: nullcontext(one))
        monkeypatch.setattr(extraction, "run_job", run_without_beam)
        kept = {video_id: video.streams for video_id, video in expected.items() if video_id != "v00.mp4"}
        with_each_failure(store, lambda: extract(videos, store), kept, check)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_repair(tmp_path, is_damaged):
    videos = {name: random_streams(ord(name), {"motion": (6,)}) for name in "abc"}
    store = write_store(tmp_path / "store", videos, shard_size=4)
    if is_damaged:
        flip(store / "motion/c/0/0/0", 0.01)
        del videos["a"]
    shard = (store / "motion/c/0/0/0").read_bytes()

    def check():
        opened = open_store(store)
        assert list(opened) == list(videos)
        assert np.array_equal(opened.read(videos, "motion"), [video["motion"] for video in videos.values()])
        assert shard in [path.read_bytes() for path in store.rglob("*") if path.is_file()]
        assert_plain_zarr_agrees(store)

    with_each_failure(store, lambda: verify(store, repair=True), videos, check)


def test_import(tmp_path):
    motion, store = np.random.default_rng(0).random((70, 2, 3)).astype(np.float16), tmp_path / "store"
    with h5py.File(tmp_path / "features.h5", "w") as file:
        file["resnext_features"], file["ids"] = motion, np.arange(70)
    import_features(tmp_path / "features.h5", store)
    # As if killed before the second shard's commit.
    for name in ("index.parquet", "log/000001-00000001-0.parquet", "valid/c/1"):
        (store / name).unlink()

    def check():
        assert np.array_equal(open_store(store).read(map(str, range(70)), "motion"), motion)
        assert_plain_zarr_agrees(store)

    kept = {str(number): {"motion": motion[number]} for number in (0, 63)}
    with_each_failure(store, lambda: import_features(tmp_path / "features.h5", store), kept, check)
