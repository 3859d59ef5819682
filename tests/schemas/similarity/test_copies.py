import numpy as np
import pytest

from framesift.schemas import FramesiftError, duplicates
from tests.stores import TIMELINE, filmed, new_writer, random_streams, start_job, stored, write_store


@pytest.mark.parametrize("shape", [(2, 2, 192), (768,), (3, 3, 300)])
def test_copies_are_grouped_and_other_clips_of_their_camera_are_not(tmp_path, monkeypatch, shape):
    monkeypatch.setattr("framesift.schemas.similarity.pairs.VIDEOS_AT_ONCE", 16)
    videos = {f"v{action:02d}": filmed(action % 2, action, shape=shape) for action in range(60)}
    videos |= {"encoded": filmed(1, 7, 1, shape=shape), "trimmed": filmed(1, 7, 2, (0.08, 1), shape=shape)}
    videos = {"first": filmed(1, 59, 1, shape=shape)} | videos
    assert duplicates(write_store(tmp_path, videos)) == [["encoded", "trimmed", "v07"], ["first", "v59"]]


def test_timelines_of_any_length(tmp_path, monkeypatch):
    monkeypatch.setattr("framesift.schemas.store.reader.BLOCK_BYTES", 50_000)
    videos = {f"v{samples}": filmed(0, samples, samples=samples) for samples in (1, 2, 9, 100, 101)}
    videos |= {"long": filmed(0, 100, 1, (0.05, 0.97), 92), "short": filmed(0, 9, 1, (0, 8 / 9), 8)}
    assert duplicates(write_store(tmp_path, videos, sampler=TIMELINE)) == [["long", "v100"], ["short", "v9"]]


def test_a_shared_title_or_a_shared_movement_makes_no_copies(tmp_path):
    titled = {f"titled{action}": filmed(0, action) for action in range(2)}
    for video in titled.values():
        video["appearance"][0] = filmed(9, 9)["appearance"][0]
    backdrops = {n: 0.5 * filmed(10 + n, 5)["appearance"] for n in range(4)}
    alike = {f"alike{n}": {"appearance": filmed(1, 5, n)["appearance"] + own} for n, own in backdrops.items()}
    assert duplicates(write_store(tmp_path, titled | alike)) == []


def test_still_pictures_go_by_their_looks(tmp_path):
    pictures = np.random.default_rng(0).standard_normal((5, 1, 256)).repeat(8, 1)
    videos = {"a": pictures[0], "a again": pictures[0] + 0.1 * pictures[1], "b": pictures[2], "c": pictures[3]}
    videos["a moved"] = pictures[0] + 0.5 * pictures[4]
    assert duplicates(write_store(tmp_path, {k: {"x": v} for k, v in videos.items()})) == [["a", "a again"]]


def test_identical_files_need_no_features_and_a_store_may_be_empty(tmp_path):
    writer = new_writer(tmp_path)
    assert duplicates(tmp_path) == []
    job, (task,) = start_job(writer, list("abc"))
    writer.commit(job, task, [stored(name, random_streams(ord(name)), str(name == "b")) for name in "abc"])
    assert duplicates(tmp_path) == duplicates(tmp_path, tmp_path) == [["a", "c"]]


def test_between_stores_each_video_comes_before_its_copies_in_the_other(tmp_path):
    ours = {"z": filmed(0, 1), "y": filmed(0, 1, 1), "alone": filmed(0, 2), "alone too": filmed(0, 2, 1)}
    theirs = {"b": filmed(0, 1, 2, samples=12), "c": filmed(0, 3, samples=12)}
    first, second = write_store(tmp_path / "ours", ours), write_store(tmp_path / "theirs", theirs)
    assert duplicates(first, second) == [["y", "b"], ["z", "b"]]
    assert duplicates(second, first) == [["b", "y", "z"]]
    with pytest.raises(FramesiftError, match="no stream in common"):
        duplicates(first, write_store(tmp_path / "other", {"v": random_streams(0)}))
