"""The life of a store: made, grown, moved and regenerated."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest
import torch

from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline import extract, extract_video, sample_video
from framesift.pipeline.decoding import pool, samplers
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs import files
from framesift.pipeline.worker import commits, extractor
from framesift.schemas import FramesiftError, open_store, verify
from framesift.schemas.io import folder as folders
from tests import faults
from tests.pipeline.conftest import assert_same
from tests.references import relative_error
from tests.videos import footage, write_collection, write_video


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_video_gets_its_own_features(videos, expected, tiny):
    alone, plain = (extract_video(videos / "v03.mp4", tiny, tune=tune) for tune in (True, False))
    assert all(relative_error(plain.streams[name], alone.streams[name]) < 1e-3 for name in alone.streams)
    errors = [np.abs(video.appearance - alone.appearance).mean() for video in expected.values()]
    assert np.argmin(errors) == 3
    assert alone.appearance.shape == (4, 2, 2, 512) and alone.motion.shape == (4, 512)
    assert np.array_equal(alone.frame_index, expected["v03.mp4"].frame_index)


def test_what_a_notebook_has_at_hand_will_do(videos, tiny, tmp_path):
    """NumPy's numbers and arrays, and an open store."""
    files = np.array([str(videos / "v00.mp4"), str(videos / "v01.mp4")])
    extract(files, tmp_path / "store", recipe=tiny, motion="none", samples=np.int64(2), shard_size=np.int32(2))
    store = open_store(tmp_path / "store")
    assert extract(files, store, grid=np.int64(2)).already_stored == 2
    assert extract(None, tmp_path / "copy", regenerate_from=store).extracted == 2
    with pytest.raises(FramesiftError, match="one column"):
        extract(pandas.DataFrame({"path": files}), store)
    picked = sample_video(files[0], store.recipe.sampler.kind, samples=np.int64(2), pictures=False).frame_index
    assert len(picked) == 2 and np.array_equal(picked, store["v00"].frame_index)
    with pytest.raises(KeyError, match="list.store."):
        store[0]


def test_a_sampler_may_pick_any_number_of_points(videos, tiny, monkeypatch):
    monkeypatch.setitem(samplers.SAMPLERS, "saliency", lambda differences, sampler: np.arange(0, len(differences), 5))
    monkeypatch.setattr(pool.Decoder, "read", lambda self, arguments: read_video(*arguments))  # here, where it is known
    video = extract_video(videos / "v00.mp4", resolve_recipe(tiny, {}))
    assert video.frame_index.tolist() == [0, 5, 10, 15, 20] and video.appearance.shape == (5, 2, 2, 512)


def test_a_script_needs_no_main_guard_and_opens_no_port(videos, expected, tiny, tmp_path):
    (tmp_path / "models.py").write_text("raise SystemExit('the user’s own module was imported')")
    (tmp_path / "script.py").write_text(f"""
import psutil
from framesift.pipeline import extract

def no_ports(progress):
    assert not [c for p in [psutil.Process(), *psutil.Process().children()] for c in p.net_connections()]

print("ran once")
extract("videos", "store", recipe={str(tiny)!r}, on_progress=no_ports)
assert not psutil.Process().children()
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran once\n", "")
    assert_same(tmp_path / "store", expected)


def test_a_rerun_does_without_torch_and_beam(videos, store, tiny):
    code = f"""
import sys
from framesift.pipeline import extract
assert extract({str(videos)!r}, {str(store)!r}).already_stored
assert extract({str(videos)!r}, {str(store)!r}, recipe={str(tiny)!r}, appearance_weights="random").already_stored
assert not {{"torch", "apache_beam"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_rerun_loads_no_network_reads_no_video_and_writes_nothing(videos, store, loaded, monkeypatch, tiny):
    before = contents(store)
    monkeypatch.delattr(files, "sha256_of")
    for recipe in (None, tiny):
        report = extract(videos, store, recipe=recipe)
        assert (report.extracted, report.already_stored, loaded) == (0, 5, [])
    assert contents(store) == before


def test_new_videos_are_appended_and_a_changed_one_is_replaced(videos, store, expected):
    shard = store / "appearance/c/1/0/0/0/0"
    before = shard.stat().st_mtime_ns
    shutil.copy(videos / "v01.mp4", videos / "new.mp4")
    shutil.copy(videos / "v04.mp4", videos / "v02.mp4")
    os.utime(videos / "v03.mp4", (1, 1))
    progress = []
    report = extract(videos, store, on_progress=progress.append)
    assert (report.extracted, report.already_stored) == (2, 4)
    assert [(step.done, step.total) for step in progress] == [(0, 2), (1, 2), (2, 2)]
    assert_same(store, expected | {"new.mp4": expected["v01.mp4"], "v02.mp4": expected["v04.mp4"]})
    assert shard.stat().st_mtime_ns == before


def test_a_collection_that_moved_or_is_named_from_another_root_is_not_redone(videos, store, expected, loaded, tmp_path):
    assert extract(videos, store, root=tmp_path).already_stored == 5
    (tmp_path / "link").symlink_to(videos)
    assert extract(tmp_path / "link", store, root=tmp_path).already_stored == 5
    (tmp_path / "disk").mkdir()
    videos.rename(tmp_path / "disk/films")
    assert extract(tmp_path / "disk", store).already_stored == 5
    assert loaded == []
    assert open_store(store).record("v00").source == str(tmp_path / "disk/films/v00.mp4")
    assert_same(store, expected)


def test_another_file_never_silently_takes_an_id(videos, store, expected, tmp_path):
    (tmp_path / "other").mkdir()
    shutil.copy(videos / "v01.mp4", tmp_path / "other/v00.mp4")
    before = contents(store)
    with pytest.raises(FramesiftError, match=r"v00.mp4 is from .*videos/v00.mp4, not .*other/v00.mp4.*--replace"):
        extract(tmp_path / "other", store)
    assert contents(store) == before
    extract(tmp_path / "other", store, replace=True)
    assert_same(store, expected | {"v00.mp4": expected["v01.mp4"]})


def test_swapped_ids_in_a_table_are_not_passed_over(videos, store, expected, tmp_path):
    (tmp_path / "table.csv").write_text("id,path\nv00.mp4,videos/v01.mp4\nv01.mp4,videos/v00.mp4")
    with pytest.raises(FramesiftError, match="--replace"):
        extract(tmp_path / "table.csv", store)
    extract(tmp_path / "table.csv", store, replace=True)
    assert_same(store, expected | {"v00.mp4": expected["v01.mp4"], "v01.mp4": expected["v00.mp4"]})


def test_a_rejected_file_is_tried_again_when_it_changes_or_on_request(videos, store, expected, loaded):
    (videos / "bad.mp4").write_bytes(b"")
    assert "empty" in extract(videos, store).rejected["bad.mp4"]
    loaded.clear()
    assert list(extract(videos, store).rejected) == ["bad.mp4"] and not loaded
    assert list(extract(videos, store, retry_rejected=True).rejected) == ["bad.mp4"] and loaded
    shutil.copy(videos / "v00.mp4", videos / "bad.mp4")
    assert extract(videos, store).rejected == {}
    assert_same(store, expected | {"bad.mp4": expected["v00.mp4"]})


def test_another_recipe_is_refused_with_the_difference(videos, store):
    with pytest.raises(FramesiftError, match=r"sampler.samples: 4 → 6\n  streams.motion: resnet18-differences → none"):
        extract(videos, store, samples=6, motion="none")


def test_a_folder_that_is_not_a_store_is_left_alone(videos, tiny):
    before = contents(videos)
    for target in (videos, videos / "v00.mp4"):
        with pytest.raises(FramesiftError, match="not a framesift store"):
            extract(videos, target, recipe=tiny)
    assert contents(videos) == before


def test_a_crash_or_hang_costs_only_that_video(videos, store, expected, monkeypatch):
    monkeypatch.setattr(pool, "COMMAND", faults.COMMAND)
    monkeypatch.setattr(pool, "STALL_SECONDS", 1.5)
    for name in ("crash", "flaky", "hang", "innocent"):
        shutil.copy(videos / "v00.mp4", videos / f"{name}.mp4")
    rejected = extract(videos, store).rejected
    assert rejected.keys() == {"crash.mp4", "hang.mp4"}
    assert "crashed" in rejected["crash.mp4"] and "stalled" in rejected["hang.mp4"]
    assert_same(store, expected | dict.fromkeys(["flaky.mp4", "innocent.mp4"], expected["v00.mp4"]))


def test_a_failed_read_or_a_lack_of_memory_is_not_held_against_a_video(videos, store, monkeypatch):
    monkeypatch.setattr(pool, "COMMAND", faults.COMMAND)
    for name in ("greedy", "innocent"):
        shutil.copy(videos / "v00.mp4", videos / f"{name}.mp4")
    (videos / "link.mp4").symlink_to("nowhere")
    with pytest.raises(FramesiftError, match=r"(?s)2 of the videos.*greedy.mp4: .*memory.*link.mp4: the file is not"):
        extract(videos, store)
    facts = open_store(store).info()
    assert (facts["videos"], facts["pending"], facts["rejected"]) == (6, 2, [])
    monkeypatch.undo()
    (videos / "link.mp4").unlink()
    assert extract(videos, store).extracted == 1
    assert open_store(store).info()["pending"] == 0


def test_a_full_disk_fails_the_job_and_the_same_call_finishes_it(videos, expected, tiny, tmp_path, monkeypatch):
    put, room = folders._put_on_disk, iter(range(19))

    def put_while_there_is_room(path, data, exclusive):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(path, data, exclusive)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left") as caught:
        patch.setattr(folders, "_put_on_disk", put_while_there_is_room)
        extract(videos, tmp_path / "store", recipe=tiny, shard_size=2)
    assert caught.value.errno == errno.ENOSPC
    kept = len(open_store(tmp_path / "store"))
    assert 0 < kept < 5
    assert extract(videos, tmp_path / "store", recipe=tiny, shard_size=2).extracted == 5 - kept
    assert_same(tmp_path / "store", expected)


def test_slow_work_is_committed_before_its_shard_is_full(videos, expected, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "COMMIT_SECONDS", 0)
    extract(videos, tmp_path / "store", recipe=tiny)
    assert len(list((tmp_path / "store/log").glob("*-*-*"))) == 5
    assert_same(tmp_path / "store", expected)
    assert verify(tmp_path / "store").is_sound


def test_values_that_float16_cannot_hold_fail_the_job(videos, tiny, tmp_path):
    state = load_body("motion", resolve_recipe(tiny, {}).streams["motion"]).state_dict()
    state["layer4.1.bn2.bias"] += 1e6
    torch.save(state, tmp_path / "loud.pth")
    with pytest.raises(FramesiftError, match="motion network gives values that are not finite"):
        extract(videos, tmp_path / "store", recipe=tiny, motion_weights=tmp_path / "loud.pth")
    assert len(open_store(tmp_path / "store")) == 0


def test_repair_and_extract_mend_a_store(videos, store, expected):
    (store / "motion/c/1/0/0").unlink()
    assert verify(store, repair=True).damaged.keys() == {"v02.mp4", "v03.mp4"}
    assert open_store(store).info()["pending"] == 2
    assert extract(videos, store).extracted == 2
    assert verify(store).is_sound
    assert_same(store, expected)


class TestRegenerating:
    def test_only_the_changed_stream_is_computed(self, videos, store, expected, loaded, tiny, tmp_path, monkeypatch):
        before, places, read = contents(store), [], pool.DecoderPool.read
        monkeypatch.setattr(pool.DecoderPool, "read", lambda *call: places.append(call[2]) or read(*call))
        extract(None, tmp_path / "new", regenerate_from=store, grid=1)
        assert loaded == ["appearance"]
        assert [place.frames for place in places] == [24] * 5  # the points were given, not found again
        extract(videos, tmp_path / "fresh", recipe=tiny, grid=1)
        assert_same(tmp_path / "new", dict(open_store(tmp_path / "fresh")))
        assert contents(store) == before

    def test_dropping_a_stream_decodes_nothing(self, store, expected, loaded, tmp_path, monkeypatch):
        monkeypatch.delattr(extractor.DecoderPool, "read")
        extract(None, tmp_path / "new", regenerate_from=store, appearance="none")
        new = open_store(tmp_path / "new")
        assert loaded == [] and list(new.recipe.streams) == ["motion"]
        assert np.array_equal(new["v01"].motion, expected["v01.mp4"].motion)
        assert new.header.precision == open_store(store).header.precision

    def test_nothing_is_reused_for_changed_content_or_from_damage(self, videos, store, expected, tmp_path):
        original = (videos / "v00.mp4").stat()
        shutil.copy(videos / "v04.mp4", videos / "v00.mp4")
        os.utime(videos / "v00.mp4", ns=(original.st_atime_ns, original.st_mtime_ns))
        (store / "motion/c/1/0/0").unlink()
        extract(None, tmp_path / "new", regenerate_from=store)
        assert_same(tmp_path / "new", expected | {"v00.mp4": expected["v04.mp4"]})

    def test_another_sampler_redoes_everything_and_root_finds_moved_videos(self, videos, store, loaded, tmp_path):
        videos.rename(tmp_path / "moved")
        with pytest.raises(FramesiftError, match="--root"):
            extract(None, tmp_path / "new", regenerate_from=store, sampler="uniform")
        extract(None, tmp_path / "new", regenerate_from=store, sampler="uniform", root=tmp_path / "moved")
        assert loaded == ["appearance", "motion"]
        assert open_store(tmp_path / "new")["v02"].frame_index.tolist() == [3, 9, 15, 21]


def test_names_are_taken_literally(tiny, tmp_path):
    names = ["take1:a.mp4", "a::b [1].mp4", "new\nline.mp4", os.fsdecode(b"caf\xe9.mp4"), "sub/%03d?.MP4"]
    source = write_video(tmp_path / "a.mp4", footage(0))
    (tmp_path / "videos/sub").mkdir(parents=True)
    for name in names:
        shutil.copy(source, tmp_path / "videos" / name)
    assert extract(tmp_path / "videos", tmp_path / "videos/a::[1].zarr", recipe=tiny).extracted == 5
    store = open_store(tmp_path / "videos/a::[1].zarr")
    assert set(store) == {*names[:3], "caf\\xe9.mp4", names[4]}
    assert store.info()["bytes"] > 0 and store[names[1]].motion.any()
    assert extract(tmp_path / "videos", tmp_path / "videos/a::[1].zarr", root=tmp_path).already_stored == 5
    assert extract(None, tmp_path / "new", regenerate_from=tmp_path / "videos/a::[1].zarr").extracted == 5


def test_the_papers_recipe_runs_on_seeded_weights(tmp_path):
    write_collection(tmp_path / "videos", 1)
    extract(tmp_path / "videos", tmp_path / "store", samples=2, appearance_weights="random", motion_weights="random")
    video = open_store(tmp_path / "store")["v00"]
    assert (video.appearance.shape, video.motion.shape) == ((2, 4, 4, 2048), (2, 2048))
    assert np.ptp(video.appearance) > 0 and np.ptp(video.motion) > 0


def test_a_temporary_folder_that_cannot_be_written_is_named(videos, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(FramesiftError, match="temporary folder.*TMPDIR"):
        sample_video(videos / "v00.mp4")
