import gc
import shutil
import sys
import threading

import numpy as np
import pytest
import zarr

from framesift.schemas import DamagedStoreError, Record, open_store, verify
from framesift.schemas.store import shards
from framesift.schemas.store.care import verification
from tests.schemas.store.test_reader import VIDEOS, flip
from tests.stores import new_writer, random_streams, start_job, stored, write_store

SHARD = "appearance/c/1/0/0/0/0"  # v, w, x and y


@pytest.fixture
def path(tmp_path):
    return write_store(tmp_path / "store", VIDEOS, shard_size=4)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(path):
    assert verify(path).is_sound
    store, group = open_store(path), zarr.open_group(path, mode="r")
    assert set(store) == set(VIDEOS) == set(group["video_id"][:][group["valid"][:]])
    assert np.array_equal(store.read(VIDEOS, "appearance"), [video["appearance"] for video in VIDEOS.values()])


def test_a_lack_of_threads_is_not_damage(path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    before, store = contents(path), open_store(path)
    monkeypatch.setattr(shards, "BYTES_A_THREAD", 1)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    for call in (lambda: verify(path, repair=True), lambda: store.read(VIDEOS, "motion")):
        with pytest.raises(RuntimeError, match="new thread"):
            call()
    assert contents(path) == before


@pytest.mark.parametrize("away", ["appearance", SHARD, "video_id", "log", "valid"])
def test_what_is_gone_for_a_moment_is_not_damage(path, tmp_path, monkeypatch, away):
    before = contents(path)
    (path / away).rename(tmp_path / "away")
    monkeypatch.setattr(verification.time, "sleep", lambda seconds: (tmp_path / "away").rename(path / away))
    assert verify(path, repair=True).is_sound
    assert contents(path) == before


def test_a_file_that_comes_back_later_is_taken_back(path, tmp_path):
    (path / SHARD).rename(tmp_path / "away")
    assert list(verify(path, repair=True).damaged) == list("vwxy")
    (tmp_path / "away").rename(path / SHARD)
    assert verify(path).restored == list("vwxy")
    assert_whole(path)


def test_damaged_bytes_are_set_aside_and_taken_back_when_they_read_well(path):
    flip(path / SHARD, 0.01)
    damaged = (path / SHARD).read_bytes()
    assert list(verify(path, repair=True).damaged) == ["v"]
    (copy,) = (path / "set-aside" / SHARD).iterdir()
    assert copy.read_bytes() == damaged
    flip(copy, 0.01)
    assert verify(path).restored == ["v"]
    assert_whole(path)


def test_damage_in_a_row_that_no_video_uses_is_mended_for_plain_readers(path):
    writer = new_writer(path)
    job, (task,) = start_job(writer, ["v"])
    writer.commit(job, task, [stored("v", VIDEOS["v"], replaces=True)])
    writer.publish()
    flip(path / SHARD, 0.01)
    assert verify(path, repair=True).damaged_files == [SHARD]
    assert np.isnan(zarr.open_array(path / "appearance")[4]).all()
    assert_whole(path)


@pytest.mark.parametrize("lost", ["log/000001-00000001-0.parquet", "log"])
def test_rows_that_lost_their_records_are_named_and_recovered(path, lost):
    (path / "index.parquet").unlink()
    shutil.rmtree(path / lost) if lost == "log" else (path / lost).unlink()
    missing = VIDEOS.keys() - set(open_store(path))
    new_writer(path).publish()  # as any job does
    found = verify(path)
    assert missing and found.damaged.keys() == missing and "row 4, which no record" in found.damaged["v"]
    assert set(verify(path, repair=True).restored) == missing
    assert_whole(path)


@pytest.mark.parametrize("size", [0, 100])
def test_a_damaged_commit_is_mended_without_deleting_anything(path, size):
    (path / "index.parquet").unlink()
    commit = path / "log/000001-00000001-0.parquet"
    commit.write_bytes(commit.read_bytes()[:size])
    with pytest.raises(DamagedStoreError, match="verify --repair"):
        open_store(path)
    assert verify(path, repair=True).restored == list("vwxy")
    assert_whole(path)


def test_rows_of_a_writer_that_never_committed_are_not_damage(path, monkeypatch):
    writer = new_writer(path)
    job, (task,) = start_job(writer, ["new"])
    with monkeypatch.context() as patch, pytest.raises(NameError):
        patch.delattr("framesift.schemas.store.writing.writer.append")
        writer.commit(job, task, [stored("new", random_streams(0))])
    writer.publish()
    assert_whole(path)


def test_verify_holds_the_records_of_few_shards_at_a_time(tmp_path):
    video = random_streams(0, {"motion": (1,)}, samples=1)
    path, alive = write_store(tmp_path, {str(n): video for n in range(320)}, shard_size=16), []
    gc.collect()
    before = sys.getrefcount(Record)  # each object refers to its class
    assert verify(path, on_progress=lambda done, total: alive.append(sys.getrefcount(Record) - before)).is_sound
    assert 16 <= max(alive) <= 160


def test_one_repair_mends_the_arrays_metadata_though_a_job_was_interrupted(path):
    start_job(new_writer(path), ["waiting"])
    (path / "appearance/zarr.json").unlink()
    assert verify(path, repair=True).damaged_files == ["appearance/zarr.json"]
    assert_whole(path)
