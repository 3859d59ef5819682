"""Stores whose videos differ in length, cut so finely that a few samples take several chunks and files."""

import shutil
import threading
import tracemalloc
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorstore
import xarray
import zarr
from hypothesis import given, settings, strategies as st

from framesift.schemas import DamagedStoreError, UsageError, features, open_store, verify
from framesift.schemas.features import LazyFeatures, Spool
from framesift.schemas.io import Folder, in_parallel
from framesift.schemas.store import arrays, reader
from framesift.schemas.store.writing.writer import Outcome
from tests.schemas.store.test_reader import flip
from tests.schemas.store.writing.test_writer import Killed, dying_after
from tests.stores import TIMELINE, new_writer, random_streams, recipe_for, start_job, stored, write_store

SHAPES = {"motion": (2, 3)}
LENGTHS = {"a": 1, "b": 8, "c": 21, "d": 9, "e": 130}
VIDEOS = {name: random_streams(samples, SHAPES, samples) for name, samples in LENGTHS.items()}
FILE = "motion/c/0/1/0/0"  # samples 8 to 15 of c, and the last of d


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        cut_finely(patch)
        return write_store(tmp_path_factory.mktemp("timelines") / "store", VIDEOS, 4, TIMELINE)


@pytest.fixture
def path(written, tmp_path, monkeypatch):
    cut_finely(monkeypatch)
    return shutil.copytree(written, tmp_path / "store")


def cut_finely(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_SAMPLES", 4)
    monkeypatch.setattr(arrays, "FILE_SAMPLES", 8)


def plainly(path):
    """What zarr shows of each current video."""
    group = zarr.open_group(path, mode="r")
    ids, counts = group["video_id"][:], group["sample_count"][:]
    return {ids[row]: group["motion"][row, : counts[row]] for row in np.flatnonzero(group["valid"][:])}


def assert_holds(path, videos):
    expected = {name: streams["motion"] for name, streams in videos.items()}
    np.testing.assert_equal({name: video.motion for name, video in open_store(path).items()}, expected)
    np.testing.assert_equal(plainly(path), expected)


def test_plain_readers_get_each_video(path):
    assert_holds(path, VIDEOS)
    with warnings.catch_warnings(action="error"):
        dataset = xarray.open_zarr(path, chunks=None)
    assert dataset.motion.dims == ("video", "sample", "frame", "channel") and np.isnan(dataset.motion[2, 21:]).all()
    assert dataset.frame_index[4, :131].values.tolist() == [*range(130), -1]
    motion = tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path / "motion")}}).result()
    for video in pq.read_table(path / "index.parquet").to_pylist():
        assert np.array_equal(motion[video["row"], : video["samples"]].read().result(), VIDEOS[video["id"]]["motion"])


@settings(max_examples=30)
@given(st.lists(st.sampled_from("abcde")), st.integers(1, 40), st.integers(0, 140), st.integers(0, 140))
def test_any_part_is_that_part_of_the_whole(written, names, pick, first, count):
    with pytest.MonkeyPatch.context() as patch:
        cut_finely(patch)
        store = open_store(written)
        for name, padded, picked in zip(names, *(store.read(names, "motion", n) for n in (None, pick)), strict=True):
            whole = VIDEOS[name]["motion"]
            assert np.array_equal(padded[: len(whole)], whole) and np.isnan(padded[len(whole) :]).all()
            assert np.array_equal(picked, [whole[int((n + 0.5) * len(whole) / pick)] for n in range(pick)])
            span = store.between(name, first / 25, (first + count) / 25)
            assert np.array_equal(span.motion, whole[first : first + count])
            assert span.frame_index.tolist() == list(range(len(whole)))[first : first + count]


@pytest.mark.parametrize("is_timeline", [True, False])
def test_blocks_give_every_sample_once(path, tmp_path, monkeypatch, is_timeline):
    videos = VIDEOS if is_timeline else {name: random_streams(ord(name), SHAPES) for name in "edcba"}
    store = open_store(path if is_timeline else write_store(tmp_path / "counted", videos, 4))
    monkeypatch.setattr(reader, "BLOCK_BYTES", 500)
    for names in (None, ["e", "a"], []):
        found = {name: [] for name in (videos if names is None else names)}
        for block in store.blocks("motion", names):
            assert block.values.nbytes <= 500
            for video, sample, values in zip(block.video, block.sample, block.values, strict=True):
                assert sample == len(found[block.ids[video]])
                found[block.ids[video]].append(values)
        assert all(np.array_equal(samples, videos[name]["motion"]) for name, samples in found.items())
    assert store.info()["samples"] == (sum(LENGTHS.values()) if is_timeline else 40)
    assert np.array_equal(store.between("c", 0.08, 0.2).motion, videos["c"]["motion"][2:5])
    with pytest.raises(UsageError, match="can't start"):
        store.between("c", 2, 1)


def test_a_long_video_is_written_in_little_memory_and_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "BLOCK_BYTES", 2**18)
    shapes, spool = {"motion": (768,)}, Spool((768,))
    minute, points = random_streams(0, shapes, 60)["motion"], np.arange(10800, dtype=np.int32)
    for first in range(0, 10800, 60):
        spool.put(first, minute)
    writer = new_writer(tmp_path, recipe_for(shapes, sampler=TIMELINE), 512)
    job, (task,) = start_job(writer, ["talk"])
    outcome = Outcome(stored("talk", VIDEOS["a"]).record, LazyFeatures("talk", {"motion": spool}, points, 1.0 * points))
    tracemalloc.start()
    writer.commit(job, task, [outcome])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 180 * minute.nbytes / 4

    store, read, sizes = open_store(tmp_path), Folder.read, []
    monkeypatch.setattr(Folder, "read", lambda *where: sizes.append(len(data := read(*where))) or data)
    assert np.array_equal(store.between("talk", 3600, 3660).motion, minute) and sum(sizes) < 1.6 * minute.nbytes
    sizes.clear()
    assert store.read(["talk"], "motion", pick=4).shape == (1, 4, 768) and sum(sizes) < 4 * arrays.CHUNK_BYTES


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda file: flip(file, 0.01), ["c"]),
        (lambda file: file.write_bytes(file.read_bytes()[:-20]), ["c", "d"]),
        (Path.unlink, ["c", "d"]),
        (lambda file: shutil.copy(file.parents[2] / "0/0/0", file), ["c", "d"]),
        (lambda file: shutil.copy(file.parents[3] / "1/1/0/0", file), ["c", "d"]),
    ],
    ids=["flipped bit", "cut", "missing", "another part", "another shard"],
)
def test_damage_is_raised_marked_and_taken_back(path, harm, lost):
    good = (path / FILE).read_bytes()
    harm(path / FILE)
    for name in lost:
        with pytest.raises(DamagedStoreError, match=f"motion of {name} "):
            open_store(path).between(name, 8 / 25, 9 / 25)
    assert list(verify(path, repair=True).damaged) == lost
    assert_holds(path, {name: VIDEOS[name] for name in VIDEOS if name not in lost})
    Folder(path).write(f"set-aside/{FILE}/found", good)
    assert verify(path).restored == lost and verify(path).is_sound
    assert_holds(path, VIDEOS)


def test_lost_records_and_counts_are_rebuilt(path):
    flip(path / "sample_count/c/1", 0.5)
    assert verify(path, repair=True).damaged_files == ["sample_count/c/1"]
    for file in ("index.parquet", "log/000001-00000000-0.parquet", "motion/c/0/2/0/0"):
        (path / file).unlink()
    found = verify(path, repair=True)
    assert found.restored == list("abd") and list(found.damaged) == ["c"]
    assert_holds(path, {name: VIDEOS[name] for name in "abde"})


def test_a_timeline_whose_length_is_lost_too_stays_damaged(path):
    for file in ("index.parquet", "log/000001-00000001-0.parquet", "sample_count/c/1"):
        (path / file).unlink()
    assert list(verify(path, repair=True).damaged) == list(verify(path).damaged) == ["e"]


@pytest.mark.parametrize("writes", [4, 42, 44, 47])
def test_no_kill_shows_part_of_a_video_that_outgrows_the_arrays(path, writes):
    writer, longer = new_writer(path), random_streams(0, SHAPES, 257)
    job, (task,) = start_job(writer, ["f"])
    with dying_after(writes), suppress(Killed):
        writer.commit(job, task, [stored("f", longer)])
    assert np.array_equal(plainly(path).get("f", longer["motion"]), longer["motion"])
    writer.commit(job, task, [stored("f", longer)])
    writer.publish()
    assert np.array_equal(plainly(path)["f"], longer["motion"]) and verify(path).is_sound


def test_simultaneous_replacements_leave_one_whole_result(path):
    writer, barrier = new_writer(path), threading.Barrier(3)
    job, (task,) = start_job(writer, ["c"])

    def attempt(seed):
        barrier.wait()
        return writer.commit(job, task, [stored("c", random_streams(seed, SHAPES, 10 + seed), "new", replaces=True)])

    (winner,) = (seed for seed, committed in enumerate(in_parallel(attempt, range(3))) if committed)
    writer.publish()
    assert_holds(path, VIDEOS | {"c": random_streams(winner, SHAPES, 10 + winner)})
    assert verify(path).is_sound
