import hashlib
import os
import re
from collections import Counter

import numpy as np
import pytest
import torch

from framesift.pipeline import export_features, extract, search
from framesift.pipeline.inputs.archives.members import _slot_for
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.sources import content_of
from framesift.schemas import DamagedStoreError, FramesiftError, copy, open_store, remove, verify
from framesift.schemas.io.files import locate
from framesift.schemas.io.folder import Folder
from framesift.schemas.store.header import SUMMARIES
from framesift.schemas.store.records import RecordFile
from framesift.schemas.store.writing.writer import StoreWriter
from tests.archives import files_in, write_archive, write_frames
from tests.pipeline.conftest import assert_same
from tests.schemas.store.care.traces import files_holding
from tests.servers import cloud_storage, serving_files
from tests.stores import TIMELINE, new_writer, random_streams, start_job, stored, write_store
from tests.videos import footage


@pytest.fixture(scope="module", params=["s3", "gs", "minio"])
def cloud(request):
    with pytest.MonkeyPatch.context() as monkeypatch, cloud_storage(request.param, monkeypatch) as cloud:
        yield cloud


def test_members_and_frame_folders_cost_one_request_each(cloud, tmp_path):
    members = {f"{number}.mp4": os.urandom(30_000) for number in range(3)}
    frames = files_in(write_frames(tmp_path / "cat", footage(0, 3)))
    for name in ("a.tar", "b.zip"):
        cloud.filesystem.pipe_file(f"bucket/sets/{name}", write_archive(tmp_path / name, members).read_bytes())
    cloud.filesystem.pipe({f"bucket/sets/cat/{name}": data for name, data in frames.items()})
    reads = Counter()

    def count(method, path):
        if method == "GET" and ("alt=media" in path or cloud.url.startswith("s3")):
            reads.update(re.findall(r"\.(tar|zip|png)(?:$|\?)", path))

    cloud.fault = count
    found = dict(find_videos([f"{cloud.url}/sets/*"], rate=5))
    assert len(found) == 7 and reads == {"tar": 5, "zip": 3}  # a header each, and the end; the index
    reads.clear()
    _slot_for.cache_clear()
    contents = {video_id: content_of(file.url, file.version) for video_id, file in found.items()}
    cloud.fault = lambda method, path: None
    assert reads == {"tar": 3, "zip": 3, "png": 3}
    assert contents.pop("cat").content_hash == content_of(f"{tmp_path}/cat#fps=5").content_hash
    for video_id, content in contents.items():
        data = members[video_id.partition("/")[2]]
        assert content == (len(data), found[video_id].version, hashlib.sha256(data).hexdigest())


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
    cloud.fault = lambda method, path: None

    loaded.clear()
    assert extract(f"{cloud.url}/videos/*.mp4", store).already_stored == 5 and not loaded
    assert list(dict(find_videos([f"{cloud.url}/videos/v01.mp4"]))) == ["v01.mp4"]
    with pytest.raises(FramesiftError, match="does not exist"):
        find_videos([f"{cloud.url}/vidoes"])

    cloud.filesystem.rm_file("bucket/store.zarr/motion/c/2/0/0")
    with pytest.raises(DamagedStoreError):
        open_store(store)["v04"]
    assert list(verify(store, repair=True).damaged) == ["v04.mp4"]
    assert extract(f"{cloud.url}/videos", store).extracted == 1
    assert_same(store, expected)
    assert open_store(store).info()["bytes"] > 10_000


def test_timelines_are_read_in_parts_and_mended(cloud):
    videos = {"long": random_streams(0, samples=1100), "short": random_streams(1, samples=3)}
    location = write_store(f"{cloud.url}/timelines", videos, sampler=TIMELINE)
    assert np.array_equal(open_store(location).between("long", 40, 42).motion, videos["long"]["motion"][1000:1050])
    cloud.filesystem.rm_file("bucket/timelines/motion/c/0/1/0")
    with pytest.raises(DamagedStoreError):
        open_store(location)["long"]
    assert list(verify(location, repair=True).damaged) == ["long"]
    assert np.array_equal(open_store(location)["short"].motion, videos["short"]["motion"])


def test_a_search_keeps_summaries_where_it_may(cloud, monkeypatch):
    monkeypatch.setattr("framesift.schemas.similarity.summaries.WORTH_KEEPING", 0)
    location = write_store(f"{cloud.url}/searched", {f"v{n}": random_streams(n) for n in range(3)})
    with monkeypatch.context() as read_only:
        read_only.setattr("time.sleep", lambda seconds: None)
        read_only.setattr(cloud, "fault", lambda method, path: ("before", 403) if method in ("PUT", "POST") else None)
        hits = search(location, like="v1")
    assert hits[0].id == "v1" and not Folder(location).names(SUMMARIES)
    assert search(location, like="v1") == hits == search(location, like="v1") and Folder(location).names(SUMMARIES)


def test_a_create_is_exclusive(cloud):
    folder = Folder(f"{cloud.url}/race")
    assert folder.create("a", b"first")
    assert not folder.create("a", b"second") and folder.read("a") == b"first"


def test_a_server_that_ignores_conditions_is_refused(cloud, videos, tiny, monkeypatch, request):
    if request.node.callspec.id == "minio":
        pytest.skip("it checks signatures, so a header can't be dropped on the way")
    monkeypatch.setattr(cloud, "dropped", {"Expect", "If-None-Match", "ifGenerationMatch"})
    with pytest.raises(FramesiftError, match="ignores conditional writes"):
        extract(videos, f"{cloud.url}/careless", recipe=tiny)
    assert cloud.filesystem.find("bucket/careless") == []


def test_later_commits_of_a_task_list_nothing_and_write_no_object_twice(cloud, monkeypatch):
    ids, requests, written = list("abcdef"), [], Counter()
    writer = new_writer(location := f"{cloud.url}/parts", shard_size=3)
    job, tasks = start_job(writer, ids)
    with monkeypatch.context() as patch:
        patch.setattr(cloud, "fault", lambda method, path: requests.append(path))
        patch.setattr(
            Folder, "_put", lambda *call, put=Folder._put, **how: written.update([call[1]]) or put(*call, **how)
        )
        for task, some in tasks.items():
            for video in some:
                StoreWriter(writer.folder, writer.header).commit(job, task, [stored(video, random_streams(ord(video)))])
    assert set(written.values()) == {1} and not [name for name in written if name.endswith("zarr.json")]
    assert requests and not [path for path in requests if "prefix=" in path]
    writer.publish()
    store = open_store(location)
    assert all(np.array_equal(store[video].motion, random_streams(ord(video))["motion"]) for video in ids)
    assert verify(location).is_sound


def test_an_export_to_a_bucket_resumes_and_replaces_nothing(cloud, tmp_path):
    store, out = write_store(tmp_path, {"a": random_streams(0, samples=3)}, sampler=TIMELINE), f"{cloud.url}/arrays"
    assert export_features(store, out, "npy") == export_features(store, out, "npy") == 1
    assert np.array_equal(np.load(cloud.filesystem.open("bucket/arrays/motion/a.npy")), open_store(store)["a"].motion)
    assert not Folder(out).create("motion/a.npy", lambda file: file.write(b"another"))


def test_forked_loaders_read_a_bucket(cloud):
    location = write_store(f"{cloud.url}/forked", {name: random_streams(ord(name)) for name in "ab"})
    store = open_store(location)
    assert store["a"].motion.any()  # so that the parent has a client already
    loader = torch.utils.data.DataLoader(
        list(store), None, collate_fn=lambda name: store[name].motion, num_workers=1, timeout=60,
        multiprocessing_context="fork",
    )  # fmt: skip
    assert np.array_equal(list(loader), [random_streams(ord(name))["motion"] for name in "ab"])
    # gcsfs's default class hangs on gRPC here, but not with an emulator, for which it skips that call.
    assert type(locate(location)[0]).__module__ in ("gcsfs.core", "s3fs.core")


def test_a_download_that_fails_is_not_called_a_missing_file(cloud, videos, tiny, tmp_path, monkeypatch):
    cloud.filesystem.pipe_file("bucket/closed/a.mp4", (videos / "v00.mp4").read_bytes())

    def refuse_downloads(method, path):
        is_download = method == "GET" and ("alt=media" in path or path.endswith("/closed/a.mp4"))
        return ("before", 403) if is_download else None

    monkeypatch.setattr(cloud, "fault", refuse_downloads)
    with pytest.raises(FramesiftError, match="closed/a.mp4: .*(Forbidden|Permission)"):
        extract(f"{cloud.url}/closed", tmp_path / "store", recipe=tiny)


def test_credentials_reach_neither_the_store_nor_a_message(videos, expected, tiny, tmp_path, capfd, caplog):
    with serving_files(videos) as address:
        urls = [f"http://me:SECRET@{address}/{name}?signature=SECRET" for name in expected]
        extract(urls, tmp_path / "store", recipe=tiny)
        with pytest.raises(FramesiftError, match="does not exist") as caught:
            extract(f"http://me:SECRET@{address}/gone.mp4?signature=SECRET", tmp_path / "store")
        assert extract([url.replace("SECRET", "RENEWED") for url in urls], tmp_path / "store").already_stored == 5
    assert_same(tmp_path / "store", expected)
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    texts = [RecordFile(f.read_bytes()).read().to_pylist() if f.suffix == ".parquet" else f.read_bytes() for f in files]
    assert "SECRET" not in f"{texts} {caught.value} {capfd.readouterr()} {caplog.text}"


@pytest.mark.parametrize("sampler", [None, TIMELINE], ids=["fixed", "timelines"])
def test_a_store_is_copied_to_a_bucket_and_a_video_is_removed_there(cloud, tmp_path, sampler):
    videos, url = {name: random_streams(ord(name), {"motion": (16,)}) for name in "abc"}, f"{cloud.url}/{tmp_path.name}"
    opened = copy(write_store(tmp_path / "store", videos, 2, sampler), url)
    opened.folder.write("set-aside/motion/c/0/0/0/earlier", opened.folder.read("motion/c/0/0/0"))
    assert len(files_holding(url, videos["a"])) == 2
    remove(url, ["a", "c"])
    assert not files_holding(url, videos["a"], videos["c"]) and verify(url).is_sound
    assert np.array_equal(opened["b"].motion, videos["b"]["motion"])
    assert list(copy(url, tmp_path / "back")) == ["b"]
