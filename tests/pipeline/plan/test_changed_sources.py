"""A record, its features and its file agree, whatever happens to the file."""

import os
import shutil
from pathlib import Path

import pytest
import zarr

from framesift.pipeline import extract
from framesift.schemas import open_store, verify
from tests.pipeline.conftest import assert_same
from tests.videos import footage, write_video

RELEASED = Path(__file__).parents[2] / "fixtures/interrupted-0.2.0"


def test_a_source_gone_bad_is_reported_and_keeps_its_features(videos, store, expected, loaded, tmp_path):
    good = (videos / "v01.mp4").read_bytes()
    (videos / "v01.mp4").write_bytes(good[:-500])
    (videos / "v02.mp4").write_bytes(b"")
    for _ in range(2):
        loaded.clear()
        rejected = extract(videos, store).rejected
        assert list(rejected) == ["v01.mp4", "v02.mp4"] and "earlier features are kept" in rejected["v01.mp4"]
        assert_same(store, expected)
    assert not loaded and verify(store).is_sound
    assert zarr.open_group(store, mode="r")["valid"][:].sum() == 5
    (store / "index.parquet").unlink()
    assert_same(store, expected)

    (videos / "v01.mp4").write_bytes(good)
    shutil.copy(videos / "v04.mp4", videos / "v02.mp4")
    report = extract(videos, store)
    assert (report.extracted, report.rejected, open_store(store).info()["rejected"]) == (1, {}, [])
    assert_same(store, expected | {"v02.mp4": expected["v04.mp4"]})


def test_a_file_swapped_after_listing_and_put_back_gets_its_own_features(videos, expected, tiny, tmp_path):
    shutil.copy2(videos / "v00.mp4", tmp_path / "kept.mp4")

    def swap(progress):
        if not progress.done:
            shutil.copy2(videos / "v01.mp4", videos / "v00.mp4")

    extract(videos, tmp_path / "store", recipe=tiny, on_progress=swap)
    assert open_store(tmp_path / "store").record("v00").size == (videos / "v01.mp4").stat().st_size
    shutil.copy2(tmp_path / "kept.mp4", videos / "v00.mp4")
    assert extract(videos, tmp_path / "store").extracted == 1
    assert_same(tmp_path / "store", expected)


def test_new_content_with_the_old_size_and_time_is_noticed(videos, store, loaded):
    for seed in (1, 2):
        os.utime(write_video(videos / "raw.y4m", footage(seed, 2), "rawvideo"), (1, 1))
        assert extract(videos, store).extracted == 1
    loaded.clear()
    (videos / "raw.y4m").chmod(0o600)  # which costs a hash, and no more
    assert extract(videos, store).already_stored == 6 and not loaded


@pytest.mark.parametrize("lost", [["claims"], ["claims", "log", "index.parquet"]])
def test_no_shard_is_overwritten_when_a_copy_left_files_out(videos, store, expected, lost):
    for name in lost:
        (shutil.rmtree if (store / name).is_dir() else os.unlink)(store / name)
    shards = {
        path: path.read_bytes() for path in store.glob("*/c/**/0") if path.is_file() and "valid" not in path.parts
    }
    shutil.copy(videos / "v03.mp4", videos / "new.mp4")
    extract(videos / "new.mp4", store)
    assert shards == {path: path.read_bytes() for path in shards}
    verify(store, repair=True)
    assert_same(store, expected | {"new.mp4": expected["v03.mp4"]})


def test_a_store_that_0_2_0_left_unfinished_opens_resumes_and_grows(tmp_path):
    """Its job stored a and b, rejected `bad`, and was killed before c. Every release must pass with it unchanged."""
    store, videos = (shutil.copytree(RELEASED / name, tmp_path / name) for name in ("store.zarr", "videos"))
    before = dict(open_store(store))
    assert (list(before), open_store(store).info()["pending"]) == (["a.mp4", "b.mp4"], 1)
    shutil.copy(videos / "a.mp4", videos / "d.mp4")
    report = extract(videos, store)
    assert (report.extracted, report.already_stored, list(report.rejected)) == (2, 2, ["bad.mp4"])
    after = dict(open_store(store))
    assert_same(store, after | before)
    assert after["d.mp4"].appearance == pytest.approx(before["a.mp4"].appearance, rel=0.02, abs=0.02)
    assert verify(store).is_sound and open_store(store).info()["pending"] == 0
