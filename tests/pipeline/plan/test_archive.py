"""Jobs on a store that has had videos removed, or has outlived its videos."""

import shutil

import pytest

from framesift.pipeline import extract
from framesift.pipeline.plan import work
from framesift.schemas import FramesiftError, ls, open_store, remove
from tests.pipeline.conftest import assert_same


def statuses(store):
    return {entry.id: entry.status for entry in ls(store) if entry.status != "stored"}


def test_a_removed_video_comes_back_only_on_request(store, videos, expected, tmp_path, loaded, caplog):
    remove(store, "v01.mp4")
    report = extract(videos, store)
    assert (report.extracted, report.already_stored) == (0, 4) and "'v01.mp4'. --restore" in caplog.text
    extract(None, tmp_path / "new", regenerate_from=store)
    extract(videos, tmp_path / "new", root=tmp_path)
    (videos / "v01.mp4").rename(videos / "renamed.mp4")
    extract(videos, tmp_path / "new")
    assert statuses(store) == {"v01.mp4": "removed"} and not loaded
    assert statuses(tmp_path / "new") == {"v01.mp4": "removed", "renamed.mp4": "removed"}
    (videos / "renamed.mp4").rename(videos / "v01.mp4")
    assert extract(videos, store, restore=True).extracted == 1
    assert_same(store, expected)


def test_regenerating_needs_the_videos_only_for_a_stream_that_the_store_lacks(
    store, videos, expected, tmp_path, loaded
):
    shutil.rmtree(videos)
    with pytest.raises(FramesiftError, match="videos are needed, since appearance must be computed"):
        extract(None, tmp_path / "new", regenerate_from=store, grid=1)
    assert not (tmp_path / "new").exists()
    assert extract(None, tmp_path / "new", regenerate_from=store, motion="none").extracted == 5
    assert extract(None, tmp_path / "new", regenerate_from=store).already_stored == 5
    old, new = open_store(store), open_store(tmp_path / "new")
    assert list(ls(new)) == list(ls(old)) and new.content_hashes() == old.content_hashes() and not loaded
    assert all((new[name].appearance == video.appearance).all() for name, video in expected.items())


def test_a_plan_is_the_same_in_batches(store, videos, tmp_path, monkeypatch):
    moved = videos.rename(tmp_path / "moved")
    shutil.copy(moved / "v00.mp4", moved / "new.mp4")
    for size in (1, 2, 99):
        monkeypatch.setattr(work, "batch_size", lambda count, size=size: size)
        folder, options = open_store(store).folder, {"root": tmp_path}
        _, plan = work.plan_work(folder, [moved], options)
        assert [video.id for video in plan.todo] == ["moved/new.mp4"]
        assert [(video.id, video.source) for video in plan.moved] == [(i, f"{moved}/{i}") for i in open_store(store)]
