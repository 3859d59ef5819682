import itertools
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import zarr

from framesift.schemas import DamagedStoreError, UnknownVideoError, ls, open_store, remove, verify
from framesift.schemas.store.care import repair
from framesift.schemas.store.header import SUMMARIES
from framesift.schemas.store.writing.extent import grow
from tests.schemas.store.care.traces import Killed, assert_holds_just, before_change, die, files_holding
from tests.schemas.store.test_reader import flip
from tests.stores import TIMELINE, new_writer, random_streams, recipe_for, rejected, start_job, stored, write_store

SHAPES = {"motion": (16,)}
VIDEOS = {name: random_streams(ord(name), SHAPES) for name in "abcde"}
OLD, DUPLICATE = (random_streams(seed, SHAPES) for seed in (1, 2))
SHARD = "motion/c/0/0/0"


def without(*names):
    return {name: video for name, video in VIDEOS.items() if name not in names}


@pytest.fixture
def path(tmp_path):
    return write_store(tmp_path / "store", VIDEOS, shard_size=3)


@pytest.fixture(params=[None, TIMELINE], ids=["fixed", "timelines"])
def lived_in(request, tmp_path):
    """`b` is also in a replaced row, an uncommitted shard, a file set aside, a temporary file and a summary."""
    path = write_store(tmp_path / "store", VIDEOS | {"b": OLD}, 3, request.param)
    writer = new_writer(path)
    job, (task,) = start_job(writer, ["b"])
    with before_change(4 + writer.has_timelines, die), pytest.raises(Killed):
        writer.commit(job, task, [stored("b", DUPLICATE)])
    writer.commit(job, task, [stored("b", VIDEOS["b"], "new", replaces=True)])
    writer.publish()
    (path / SHARD).write_bytes((whole := (path / SHARD).read_bytes())[:-1])
    verify(path, repair=True)
    writer.folder.write(f"set-aside/{SHARD}/mended", whole)
    assert verify(path).restored == ["a", "c"]
    for copy in (SHARD, f"motion/c/0/0/.framesift-{'0' * 32}", f"{SUMMARIES}/motion/0"):
        writer.folder.write(copy, whole)
    assert [len(files_holding(path, each)) for each in (VIDEOS["b"], DUPLICATE)] == [1, 1]
    assert len(files_holding(path, OLD)) == 5
    return path


def each_moment(path, run, step_in, every=1):
    """Yields a copy of the store for each change that `run` makes, after `step_in` has come just before it."""
    for number in itertools.count(0, every):
        copy = shutil.copytree(path, path.with_name(f"copy{number}"))
        with before_change(number, die if step_in is die else lambda: step_in(copy)) as happened, suppress(Killed):  # noqa: B023
            run(copy)
        if not happened:
            assert number > 2
            return
        yield copy


def test_no_file_holds_the_features_and_the_same_call_finishes_after_a_kill_anywhere(lived_in):
    every = 3 if open_store(lived_in).recipe.sampler.is_timeline else 1  # both kinds take the same steps
    for path in each_moment(lived_in, lambda path: remove(path, "b"), die, every):
        store = open_store(path)
        assert all(np.array_equal(video.motion, VIDEOS[name]["motion"]) for name, video in store.items())
        assert store.keys() >= without("b").keys()
        remove(path, "b")
        assert not files_holding(path, VIDEOS["b"], OLD, DUPLICATE)
        assert open_store(path).index.is_published
    assert remove(lived_in, "b").ids == ["b"]
    for each in (path, lived_in):
        assert_holds_just(each, without("b"))
        assert not files_holding(each, VIDEOS["b"], OLD, DUPLICATE)
        assert "b" not in zarr.open_array(each / "video_id")[:]


def test_a_stopped_removal_is_named_by_verify_and_finished_by_a_repair(path):
    with before_change(9, die), pytest.raises(Killed):
        remove(path, "b")
    assert files_holding(path, VIDEOS["b"]) and verify(path).half_removed == ["b"]
    verify(path, repair=True)
    assert not files_holding(path, VIDEOS["b"])
    assert_holds_just(path, without("b"))


def test_two_removals_in_one_shard_never_undo_each_other(path):
    for copy in each_moment(path, lambda path: remove(path, "a"), lambda path: remove(path, "b")):
        assert not files_holding(copy, VIDEOS["a"], VIDEOS["b"])
        assert list(open_store(copy)) == list("cde") and verify(copy).is_sound


def test_a_removal_that_is_killed_after_writing_back_anothers_video_is_finished_too(path):
    remove(shutil.copytree(path, path.with_name("first")), "e")
    stale = path.with_name("first") / SHARD
    remove(path, ["a", "b"])
    shutil.copy(stale, path / SHARD)
    assert remove(path, "a").already_removed == ["a"]
    assert not files_holding(path, VIDEOS["a"], VIDEOS["b"])


@pytest.mark.parametrize("sampler", [None, TIMELINE], ids=["fixed", "timelines"])
def test_a_running_job_neither_brings_a_video_back_nor_loses_another(tmp_path, sampler):
    job, (task,) = start_job(new_writer(tmp_path / "store", recipe_for(SHAPES, sampler=sampler)), list("abc"))

    def commit(path):
        new_writer(path).commit(job, task, [stored(name, VIDEOS[name]) for name in "abc"])

    for path in each_moment(tmp_path / "store", commit, lambda path: remove(path, "b")):
        assert not files_holding(path, VIDEOS["b"])
        new_writer(path).publish()
        assert_holds_just(path, without(*"bde"))
    remove(tmp_path / "store", "b")
    commit(tmp_path / "store")
    assert not files_holding(tmp_path / "store", VIDEOS["b"]) and list(open_store(tmp_path / "store")) == ["a", "c"]


def test_what_a_job_wrote_just_before_it_was_killed_goes_when_it_resumes(tmp_path, monkeypatch):
    job, (task,) = start_job(writer := new_writer(tmp_path, recipe_for(SHAPES)), list("ab"))

    def slowly(*arguments, real=writer._encode):
        if arguments[1] == "motion":
            remove(tmp_path, "b")
            monkeypatch.setattr("framesift.schemas.store.writing.writer.append", lambda *arguments: die())
        return real(*arguments)

    monkeypatch.setattr(writer, "_encode", slowly)
    with pytest.raises(Killed):
        writer.commit(job, task, [stored(name, VIDEOS[name]) for name in "ab"])
    monkeypatch.undo()
    assert files_holding(tmp_path, VIDEOS["b"])
    start_job(writer, ["a"])
    writer.publish()
    assert not files_holding(tmp_path, VIDEOS["b"])


def test_a_repair_does_not_bring_a_video_back(path):
    flip(path / SHARD, 0.01)
    for copy in each_moment(path, lambda path: verify(path, repair=True), lambda path: remove(path, "b")):
        assert not files_holding(copy, VIDEOS["b"])
        assert [entry.status for entry in ls(copy)] == ["damaged", "removed", "stored", "stored", "stored"]
        assert np.array_equal(open_store(copy)["c"].motion, VIDEOS["c"]["motion"])


def test_nor_does_one_that_gives_rows_their_lost_records_back(path, monkeypatch):
    (path / "index.parquet").unlink()
    (path / "log/000001-00000000-0.parquet").unlink()
    record = repair._record
    monkeypatch.setattr(repair, "_record", lambda *arguments: (remove(path, "b"), record(*arguments)))
    verify(path, repair=True)
    assert not files_holding(path, VIDEOS["b"])
    assert_holds_just(path, without("b"))


def test_features_that_no_id_names_go_too(path):
    """framesift 0.2.0 wrote all of a shard's files at once, so a kill could leave any of them."""
    (path / "motion/c/7/0").mkdir(parents=True)
    shutil.copy(path / SHARD, path / "motion/c/7/0/0")
    remove(path, "b")
    assert not files_holding(path, VIDEOS["b"])
    assert_holds_just(path, without("b"))


def test_what_was_set_aside_for_other_videos_stays(path):
    (path / SHARD).write_bytes(damaged := (path / SHARD).read_bytes()[:-1])
    verify(path, repair=True)
    remove(path, "d")
    assert [copy.read_bytes() for copy in (path / "set-aside" / SHARD).iterdir()] == [damaged]


def test_a_damaged_file_with_other_videos_in_it_waits_for_a_repair(path):
    (path / SHARD).write_bytes(damaged := (path / SHARD).read_bytes()[:-1])
    with pytest.raises(DamagedStoreError, match="verify --repair"):
        remove(path, "b")
    assert (path / SHARD).read_bytes() == damaged
    assert list(verify(path, repair=True).damaged) == ["a", "c"]
    assert not files_holding(path, VIDEOS["b"])


@pytest.mark.parametrize("sampler", [None, TIMELINE], ids=["fixed", "timelines"])
@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_an_open_reader_gets_the_right_numbers_or_an_error(tmp_path, sampler, protocol):
    store = open_store(write_store(f"{protocol}{tmp_path}/store", VIDEOS, 3, sampler))
    store.read(VIDEOS, "motion")
    remove(store, ["a", "d", "e"])
    assert all(np.array_equal(store[name].motion, VIDEOS[name]["motion"]) for name in "bc")
    for name, array in itertools.product("ade", ("motion", "timestamp")):
        with pytest.raises(DamagedStoreError, match=f"{name} was removed"):
            store.read([name], array)
    assert not files_holding(store.folder.url, VIDEOS["a"], VIDEOS["d"], VIDEOS["e"])


def test_names_are_all_checked_first_and_never_lead_to_a_namesake(tmp_path):
    path = write_store(tmp_path / "store", dict.fromkeys(("x/a.mp4", "y/a.mp4", "b.mp4#t=0,1"), VIDEOS["a"]))
    for names, problem in ((["x/a.mp4", "z"], "no video 'z'"), (["a"], "could be"), (["b.mp4"], "clips of it")):
        with pytest.raises(UnknownVideoError, match=problem):
            remove(path, names)
    assert remove(path, ["x/a", "b.mp4#t=0.0,1.00"], dry_run=True).ids == ["b.mp4#t=0,1", "x/a.mp4"]
    assert len(open_store(path)) == 3
    remove(path, "x/a")
    with pytest.raises(UnknownVideoError, match="x/a.mp4 is removed"):
        open_store(path)["a"]
    with pytest.raises(UnknownVideoError, match="could be"):
        remove(path, "a")


def test_rejected_and_pending_videos_can_be_removed_and_twins_are_named(path):
    writer = new_writer(path)
    job, (task,) = start_job(writer, ["bad", "twin", "waiting"])
    writer.commit(job, task, [rejected("bad"), stored("twin", VIDEOS["a"], "a")])
    assert remove(path, ["a", "bad", "waiting"]).same_content == ["twin"]
    facts = open_store(path).info()
    assert (facts["videos"], facts["rejected"], facts["pending"], facts["removed"]) == (5, [], 0, 3)


def test_a_version_1_store_gets_a_format_that_the_release_refuses_and_keeps_it(tmp_path):
    path = shutil.copytree(Path(__file__).parents[3] / "fixtures/store-v1.zarr", tmp_path / "store")
    earlier, videos = new_writer(path), {name: video.streams for name, video in open_store(path).items()}
    remove(path, gone := min(videos))
    grow(earlier, 9)
    assert json.loads((path / "zarr.json").read_text())["attributes"]["framesift_format"] == 2
    del videos[gone]
    assert_holds_just(path, videos)
