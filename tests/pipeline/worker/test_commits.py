"""How timelines are spread over tasks and commits, through a store's whole life."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from framesift.pipeline import extract
from framesift.pipeline.plan.jobs import read_tasks, write_plan
from framesift.pipeline.plan.work import JobPlan
from framesift.pipeline.worker import commits
from framesift.schemas import Record, open_store, verify
from framesift.schemas.store.index import read_index
from tests.pipeline.conftest import assert_same
from tests.stores import TIMELINE, new_writer, random_streams, recipe_for, stored
from tests.videos import footage, write_video


def planned(location, sizes):
    writer = new_writer(location, recipe_for(sampler=TIMELINE), 64)
    todo = [Record(f"v{number}", "pending", f"/v{number}", size, "v", 1) for number, size in enumerate(sizes)]
    assert write_plan(JobPlan(1, read_index(writer.folder), todo=todo), writer)
    return writer, list(read_tasks(writer.folder, 1, {}))


@pytest.mark.parametrize(("count", "size", "tasks"), [(6, 50_000_000, 6), (128, 1000, 2), (2560, 2**20, 256)])
def test_a_few_long_videos_make_as_many_tasks(tmp_path, count, size, tasks):
    assert len(planned(tmp_path, [size] * count)[1]) == tasks


def test_a_worker_takes_no_more_long_videos_than_keep_it_busy(tmp_path):
    writer, tasks = planned(tmp_path, [50_000_000] * 4)
    committed_at_each_start = []

    def submit(video, url):
        committed_at_each_start.append(len(open_store(tmp_path)))
        (future := Future()).set_result(stored(video.id, random_streams(0)))
        return future

    committer = commits.Committer(SimpleNamespace(concurrency=4, submit=submit, spent=lambda *time: None), writer)
    for task in tasks:
        committer.add(task)
    committer.flush()
    assert committed_at_each_start == [0, 0, 1, 2] and len(open_store(tmp_path)) == 4


def test_timelines_grow_and_are_replaced_mended_and_regenerated(tiny, tmp_path, monkeypatch, loaded):
    videos, store = tmp_path / "videos", tmp_path / "store"
    for name, frames in (("a", 10), ("b", 25)):
        write_video(videos / f"{name}.mp4", footage(frames, frames))
    monkeypatch.setattr(commits, "WAITING_BYTES", 1)
    extract(videos, store, recipe=tiny, fps=5, motion="none", beam_args=["--direct_runner_bundle_repeat", "2"])
    assert len(list(store.glob("log/*-*-*"))) == 2  # neither waited for the other, and neither was done twice

    for name, frames in (("b", 15), ("c", 100)):
        write_video(videos / f"{name}.mp4", footage(frames, frames))
    (store / "appearance/c" / str(open_store(store).record("a").row // 64) / "0/0/0/0").unlink()
    assert list(verify(store, repair=True).damaged) == ["a.mp4"]
    assert extract(videos, store).extracted == 3 and verify(store).is_sound
    assert [len(video.appearance) for video in open_store(store).values()] == [2, 3, 20]

    loaded.clear()
    extract(None, tmp_path / "new", regenerate_from=store)
    assert_same(tmp_path / "new", dict(open_store(store)))
    assert not loaded
