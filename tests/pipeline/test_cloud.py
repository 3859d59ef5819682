from collections import Counter

import pytest

from framesift.pipeline import extract
from framesift.pipeline.listing import find_videos
from framesift.schemas import DamagedStoreError, FramesiftError, open_store, verify
from framesift.schemas.records import from_parquet
from framesift.schemas.storage import Folder
from tests.pipeline.conftest import assert_same
from tests.servers import cloud_storage, serving_files


@pytest.fixture(scope="module", params=["s3", "gs"])
def cloud(request):
    with pytest.MonkeyPatch.context() as monkeypatch, cloud_storage(request.param, monkeypatch) as cloud:
        yield cloud


def test_a_stores_whole_life_in_the_cloud_through_passing_errors(cloud, videos, expected, tiny, loaded):
    for path in videos.iterdir():
        cloud.filesystem.pipe_file(f"bucket/videos/{path.name}", path.read_bytes())
    cloud.filesystem.pipe_file("bucket/videos/.trash/old.mp4", b"x")
    store, seen, injected = f"{cloud.url}/store.zarr", Counter(), []

    def fault(method, path):
        seen[method] += 1
        if (method, seen[method]) in (("GET", 9), ("PUT", 12), ("POST", 12)):
            injected.append(path)
            return "before", 503
        if method == "PUT" and "/log/000001-" in path and "lost answer" not in injected:
            injected.append("lost answer")  # the commit lands, but the client is told that it failed
            return "after", 500
        return None

    cloud.fault = fault
    report = extract(f"{cloud.url}/videos", store, recipe=tiny, shard_size=2)
    assert (report.extracted, report.skipped, len(injected) >= 2) == (5, {"hidden": 1}, True)
    assert_same(store, expected)
    assert len(Folder(store).names("claims")) == 3

    loaded.clear()
    assert extract(f"{cloud.url}/videos/*.mp4", store).already_stored == 5 and not loaded
    assert list(find_videos([f"{cloud.url}/videos/v01.mp4"]).videos) == ["v01.mp4"]
    with pytest.raises(FramesiftError, match="does not exist"):
        find_videos([f"{cloud.url}/vidoes"])

    cloud.filesystem.rm_file("bucket/store.zarr/motion/c/2/0/0")
    with pytest.raises(DamagedStoreError):
        open_store(store)["v04"]
    assert list(verify(store, repair=True).damaged) == ["v04.mp4"]
    assert extract(f"{cloud.url}/videos", store).extracted == 1
    assert_same(store, expected)
    assert open_store(store).info()["bytes"] > 10_000


def test_a_create_is_exclusive(cloud):
    folder, requests = Folder(f"{cloud.url}/race"), []
    cloud.fault = lambda method, path: requests.append(path)
    assert folder.create("a", b"first")
    if cloud.url.startswith("gs"):  # the emulator ignores preconditions, so we can only see that one is sent
        assert "ifGenerationMatch=0" in requests[-1]
    else:
        assert not folder.create("a", b"second") and folder.read("a") == b"first"


def test_credentials_reach_neither_the_store_nor_a_message(videos, expected, tiny, tmp_path, capfd, caplog):
    with serving_files(videos) as address:
        urls = [f"http://me:SECRET@{address}/{name}?signature=SECRET" for name in expected]
        extract(urls, tmp_path / "store", recipe=tiny)
        with pytest.raises(FramesiftError, match="does not exist") as caught:
            extract(f"http://me:SECRET@{address}/gone.mp4?signature=SECRET", tmp_path / "store")
        assert extract([url.replace("SECRET", "RENEWED") for url in urls], tmp_path / "store").already_stored == 5
    assert_same(tmp_path / "store", expected)
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    texts = [from_parquet(f.read_bytes()).to_pylist() if f.suffix == ".parquet" else f.read_bytes() for f in files]
    assert "SECRET" not in f"{texts} {caught.value} {capfd.readouterr()} {caplog.text}"
