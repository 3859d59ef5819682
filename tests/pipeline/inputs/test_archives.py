import gzip
import hashlib
import os
import random
import re
import shutil
import struct
import subprocess
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from framesift.pipeline import export_features, extract, sample_video
from framesift.pipeline.inputs.archives import members, places, ranges
from framesift.pipeline.inputs.files import storable
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.sources import content_of, fetched
from framesift.pipeline.report.originals import Originals
from framesift.schemas import FramesiftError, open_store
from tests.archives import files_in, write_archive
from tests.pipeline.conftest import assert_same
from tests.servers import QuietFiles, serving, serving_files

both_formats = pytest.mark.parametrize("name", ["shard.tar", "shard.zip"])
A, B, C = (random.Random(seed).randbytes(40_000) for seed in range(3))


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ranges._read.retry, "sleep", lambda seconds: None)


def as_a_worker(source):
    """In another process, which has no listing: the member's bytes, or why it is refused."""
    members._slot_for.cache_clear()
    with fetched(source.url, source.version) as (footage, content):
        if footage.refusal:
            return footage.refusal
        data = Path(footage.path).read_bytes()
    assert (content.size, content.content_hash) == (len(data), hashlib.sha256(data).hexdigest())
    return data


def contents(*inputs):
    return {video_id: as_a_worker(source) for video_id, source in dict(find_videos(inputs)).items()}


def test_the_life_of_a_store_of_members(videos, expected, tiny, tmp_path, loaded, monkeypatch):
    files, shards, store = files_in(videos), tmp_path / "shards", tmp_path / "store"
    v00, v01, v02, v03, v04 = files.values()
    tar = write_archive(shards / "a.tar", {"./v00.mp4": v00, "v00.json": b"{}", "../../v01.mp4": v01})
    write_archive(shards / "b.zip", {"v02.mp4": v02, "bomb.mp4": bytes(2 * 2**20)})
    monkeypatch.setattr("framesift.pipeline.inputs.archives.zips.MAX_RATIO_FROM", 2**20)
    wanted = {"a.tar/v00.mp4": "v00.mp4", "a.tar/__/__/v01.mp4": "v01.mp4", "b.zip/v02.mp4": "v02.mp4"}
    report = extract(shards, store, recipe=tiny)
    assert report.skipped == {".json": 1} and "zip bomb" in report.rejected["b.zip/bomb.mp4"]
    assert_same(store, {member: expected[file] for member, file in wanted.items()})
    assert open_store(store).record("v00").content_hash == hashlib.sha256(v00).hexdigest()
    export_features(store, tmp_path / "out", format="npy")
    assert (tmp_path / "out/motion/a.tar/__/__/v01.npy").exists()

    loaded.clear()
    with monkeypatch.context() as patched:
        patched.setattr(members, "_copy", None)
        again = extract(shards, store)
    assert (again.already_stored, again.rejected, loaded) == (3, report.rejected, [])

    write_archive(tar, {"v03.mp4": v03, "v00.mp4": v04}, "a")
    (shards / "c.zip").write_bytes((shards / "b.zip").read_bytes()[:-30])
    report = extract(shards, store)
    assert (report.extracted, report.already_stored) == (2, 2) and "cut short" in report.rejected["c.zip"]
    assert open_store(store).index.rejections() == report.rejected
    wanted |= {"a.tar/v03.mp4": "v03.mp4", "a.tar/v00.mp4": "v04.mp4"}

    moved = shutil.move(shards, tmp_path / "moved")
    loaded.clear()
    extract(None, tmp_path / "new", regenerate_from=store, root=moved)
    assert_same(tmp_path / "new", {member: expected[file] for member, file in wanted.items()})
    assert extract(moved, store, root=tmp_path).already_stored == 4 and not loaded
    shown = Originals(open_store(store)).sampling("a.tar/v03.mp4", 1)
    assert np.array_equal(shown.frame_index, expected["v03.mp4"].frame_index)


def test_an_archive_is_rejected_for_as_long_as_it_is_damaged(videos, tiny):
    tar, store = write_archive(Path("s.tar"), {"a.mp4": (videos / "v00.mp4").read_bytes(), "b.json": A}), "store"
    whole = tar.read_bytes()
    for data, rejected in [(whole[:-20_000], ["s.tar"]), (whole, [])] * 2:
        tar.write_bytes(data)
        assert list(extract(tar, store, recipe=tiny, motion="none").rejected) == rejected
        Path(store, "index.parquet").unlink()
        assert list(open_store(store).index.rejections()) == rejected and list(open_store(store)) == ["s.tar/a.mp4"]
    log = os.listdir("store/log")
    assert extract(tar, store).already_stored == 1 and os.listdir("store/log") == log


@both_formats
def test_every_way_to_name_members(name):
    write_archive(Path("top/set", name), {"a.mp4": A, "sub/b.MKV": B, "sub/odd.dat": C})
    a, b = {f"{name}/a.mp4": A}, {f"{name}/sub/b.MKV": B}
    Path("top/archives.txt").write_text(f"set/{name}")
    Path("top/members.txt").write_text(f"set/{name}/a.mp4 3\nset/{name}/sub/b.MKV 4")
    for named in (f"top/set/{name}", "top/set", "top/set/shard.*", "top/archives.txt", "top/members.txt"):
        assert contents(named) == a | b
    assert contents(f"top/set/{name}/sub/") == contents(f"top/set/{name}/*/*") == b
    assert contents(f"top/set/{name}/sub/odd.dat") == {f"{name}/sub/odd.dat": C}
    with pytest.raises(FramesiftError, match="has no video at gone.mp4"):
        contents(f"top/set/{name}/gone.mp4")
    Path("top/ids.csv").write_text(f"id,path\nx,set/{name}")
    with pytest.raises(FramesiftError, match="id to a whole archive"):
        contents("top/ids.csv")
    Path("top/ids.csv").write_text(f"id,path,start,end\nx,set/{name}/a.mp4,1,2")
    assert dict(find_videos(["top/ids.csv"]))["x"].url.endswith("/a.mp4#t=1,2")


def test_one_member_is_sampled_and_a_whole_archive_is_explained(videos):
    write_archive(Path("shard.zip"), files_in(videos))
    assert sample_video("shard.zip/v01.mp4#t=0.2,0.6", pictures=False).frames == 10
    with fetched(os.path.abspath("shard.zip")) as (footage, _):
        assert "name one video in it" in footage.refusal


@both_formats
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_names_stay_below_their_archive(name):
    long = "ü" * 90 + "/" + "x" * 200 + ".mp4"
    given = ["./a.mp4", "/etc//b.mp4", "../a.mp4", long, "__MACOSX/._a.mp4", "inner.zip", "twice.mp4"]
    write_archive(Path(name), [*((each, A) for each in given), ("twice.mp4", B)])
    taken = dict.fromkeys(["a.mp4", "etc/b.mp4", "__/a.mp4", long], A) | {"twice.mp4": B}
    assert contents(name) == {f"{name}/{member}": data for member, data in taken.items()}
    assert find_videos([name]).skipped == {"hidden": 1, "archives in an archive": 1, "replaced in their archive": 1}


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar program")
@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_what_the_tar_program_writes(format):
    (folder := Path("in")).mkdir()
    long, latin = "l" * 150 + ".mp4", os.fsdecode(b"caf\xe9.mp4")
    (folder / long).write_bytes(A), (folder / latin).write_bytes(B), Path("outside.mp4").write_bytes(C)
    os.link(folder / long, folder / "hard.mp4")
    (folder / "soft.mp4").symlink_to(Path("outside.mp4").absolute())
    subprocess.run(["tar", f"--format={format}", "-cf", "one.tar", "-C", folder, "."], check=True)
    Path("joined.tar").write_bytes(
        Path("one.tar").read_bytes() + write_archive(Path("2.tar"), {"c.mp4": C}).read_bytes()
    )
    wanted = {long: A, "hard.mp4": A, storable(latin): B, "c.mp4": C}
    assert contents("joined.tar") == {f"joined.tar/{name}": data for name, data in wanted.items()}


def test_zips_as_other_programs_write_them(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    link = zipfile.ZipInfo("link.mp4")
    link.external_attr = 0o120777 << 16
    entries = [("caf__.mp4", A), ("na_ve.mp4", B), ("dir\\c.mp4", C), (link, b"/etc/passwd")]
    data = write_archive(Path("s.zip"), entries, compression=zipfile.ZIP_STORED).read_bytes()
    assert b"PK\6\6" in data
    data = data.replace(b"caf__", "café".encode()).replace(b"na_ve", "naïve".encode("cp437"))
    Path("s.zip").write_bytes(b"a self-extractor's code" + data)
    assert contents("s.zip") == {"s.zip/café.mp4": A, "s.zip/naïve.mp4": B, "s.zip/dir/c.mp4": C}


@pytest.mark.parametrize(
    ("offset", "value", "reason"),  # in the first entry of the index
    [
        (8, b"\1\0", "encrypted"),
        (10, b"\x0c\0", "another method"),
        (16, b"\0\0\0\0", "damaged"),
        (20, struct.pack("<I", 60_000), "shares its bytes"),
        (24, struct.pack("<I", 2**31), "zip bomb"),
        (24, struct.pack("<I", 100), "damaged"),
        (24, struct.pack("<I", 50_000), "damaged"),
    ],
)
def test_a_bad_member_of_a_zip_costs_only_itself(offset, value, reason):
    data = bytearray(write_archive(Path("s.zip"), {"a.mp4": A, "b.mp4": B}).read_bytes())
    at = data.index(b"PK\1\2") + offset
    data[at : at + len(value)] = value
    Path("s.zip").write_bytes(data)
    found = contents("s.zip")
    assert reason in found["s.zip/a.mp4"] and found["s.zip/b.mp4"] == B


def test_a_member_past_the_limit_is_refused_unread():
    huge = tarfile.TarInfo("huge.mp4")
    huge.size = places.MAX_MEMBER_BYTES + 512
    with open("s.tar", "wb") as file:
        file.write(huge.tobuf())
        file.seek(huge.size, os.SEEK_CUR)  # a hole, which takes no room
        file.write(write_archive(Path("rest.tar"), {"b.mp4": B}).read_bytes())
    found = contents("s.tar")
    assert "over 8 GiB" in found["s.tar/huge.mp4"] and found["s.tar/b.mp4"] == B


SECOND = 512 + 40_448  # where the second member's header is


@pytest.mark.parametrize(
    ("harm", "second"),
    [
        (lambda data: data[:SECOND], None),
        (lambda data: data[: SECOND + 100], None),
        (lambda data: data[: SECOND + 5000], "cut short inside it"),
        (lambda data: data[:SECOND] + b"?" + data[SECOND + 1 :], None),
        (lambda data: data[:SECOND] + bytes(512) + data[SECOND + 512 :], None),
        (lambda data: data[:SECOND] + bytes(3 * 2**20), None),
    ],
)
def test_a_cut_or_damaged_tar_gives_what_it_has_and_is_reported(harm, second):
    tar = write_archive(Path("s.tar"), {"a.mp4": A, "b.mp4": B, "c.mp4": C})
    tar.write_bytes(harm(tar.read_bytes()))
    found = contents(tar)
    assert "cut short or damaged" in found.pop("s.tar")
    assert found.pop("s.tar/a.mp4") == A and [second in reason for reason in found.values()] == [True] * bool(second)
    assert "cut short or damaged" in contents("s.tar/c.mp4")["s.tar/c.mp4"]


@both_formats
def test_no_damage_to_the_headers_crashes_or_gives_other_bytes(name):
    whole = write_archive(Path(name), {"a" * 120 + ".mp4": A[:50], "b.mp4": B[:50]}).read_bytes()[:4096]
    chance = random.Random(0)
    for _ in range(60):
        data = bytearray(whole)
        at = chance.choice([at for at, byte in enumerate(whole) if byte and whole[at : at + 2] not in A[:51] + B[:51]])
        data[at] = chance.choice([0, 255, ord("9"), ord("-")])
        Path(name).write_bytes(data)
        try:
            found = contents(name)
        except FramesiftError:
            continue
        assert all(isinstance(each, str) or each[:49] in (A[:49], B[:49]) for each in found.values())


@pytest.mark.parametrize(
    ("name", "message"),
    [("s.tar.gz", "decompress a tar"), ("s.tar", "compressed as a whole"), ("s.zip", "not a zip file")],
)
def test_an_archive_that_cannot_be_read_in_place_says_so(name, message):
    Path(name).write_bytes(gzip.compress(write_archive(Path("plain.tar"), {"a.mp4": A}).read_bytes()))
    with pytest.raises(FramesiftError, match=message):
        find_videos([name])


def test_archives_beside_videos_that_are_not_theirs_change_nothing(caplog):
    write_archive(Path("top/labels.zip"), {"labels.json": b"{}"})
    write_archive(Path("top/code.zip"), {"index.ts": b"let a", "go.mod": b"go 1", "logo.gif": b"GIF89a"})
    write_archive(Path("top/download.zip"), {"set/a.mp4": A})
    write_archive(Path("elsewhere/notes.tar"), {"notes.txt": b"x"})
    for name in ("a.mp4", "broken.zip", "broken.tar", "old.tgz", "unpacked.tar/b.mp4"):
        Path("top", name).parent.mkdir(exist_ok=True)
        Path("top", name).write_bytes(A)
    found = find_videos(["top", "top/broken.zip", "elsewhere/notes.tar"])
    assert found.skipped == {".zip": 4, ".tar": 2, ".tgz": 1}
    assert contents("top") == {"a.mp4": A, "unpacked.tar/b.mp4": A} and "there unpacked" in caplog.text
    assert contents("top/unpacked.tar/b.mp4") == {"b.mp4": A}
    assert "download.zip/set/a.mp4" in contents("top", "top/download.zip")


@both_formats
def test_an_archive_that_is_rewritten_after_listing_gives_each_name_its_own_bytes(name):
    write_archive(Path(name), {"a.mp4": A, "b.mp4": B, "c.mp4": C})
    a, b, c = dict(find_videos([name])).values()
    write_archive(Path(name), {"b.mp4": B, "a.mp4": C})
    assert (as_a_worker(a), as_a_worker(b)) == (C, B)
    with pytest.raises(FileNotFoundError):
        as_a_worker(c)


@both_formats
@pytest.mark.parametrize("fault", ["error", "short", "rewritten"])
def test_a_failed_read_is_never_held_against_an_archive_or_a_member(name, fault, monkeypatch):
    cat_file, calls = LocalFileSystem.cat_file, []

    def failing(self, path, start, end):
        calls.append(path)
        if len(calls) <= good_calls:
            return cat_file(self, path, start, end)
        if fault == "error":
            raise OSError(5, "Input/output error")
        if fault == "rewritten":
            os.utime(path, ns=(len(calls), len(calls)))
        return bytes(end - start) if fault == "rewritten" else cat_file(self, path, start, end)[:-1]

    monkeypatch.setattr(LocalFileSystem, "cat_file", failing)
    for good_calls in range(20):  # noqa: B007
        write_archive(Path(name), {"a.mp4": A})
        members._slot_for.cache_clear(), calls.clear()
        try:
            assert contents(name) == {f"{name}/a.mp4": A}
            return
        except OSError:
            continue
    pytest.fail("it never got through")


class Ranges(QuietFiles):
    """Wants its key, and has a new tag for each answer, as servers behind a load balancer may."""

    sent = 0

    def do_HEAD(self, with_body=False):
        path, _, query = self.path.partition("?")
        if query != "key=SECRET" or not (file := Path(self.translate_path(path))).is_file():
            return self.send_error(403)
        data, asked = file.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        data = data[int(asked[1]) : int(asked[2]) + 1] if asked else data
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(data))
        self.send_header("ETag", os.urandom(4).hex())
        self.end_headers()
        Ranges.sent += self.wfile.write(data if with_body else b"")
        return None

    def do_GET(self):
        self.do_HEAD(with_body=True)


@both_formats
def test_on_a_web_server_each_byte_is_sent_once(name, tmp_path):
    archive = write_archive(Path(name), {"a.mp4": A, "watch?v=b.mp4": B, "c.mp4": C})
    with serving(partial(Ranges, directory=tmp_path)) as address:
        Ranges.sent = 0
        found = contents(f"http://{address}/{name}?key=SECRET")
        assert found == {f"{name}/a.mp4": A, f"{name}/watch%3Fv=b.mp4": B, f"{name}/c.mp4": C}
        assert Ranges.sent < 1.1 * archive.stat().st_size
        assert contents(f"http://{address}/{name}/c.mp4?key=SECRET") == {f"{name}/c.mp4": C}
        assert content_of(f"http://{address}/{name}/c.mp4?key=SECRET").version == ""


def test_a_web_server_with_no_ranges_serves_only_folders_with_an_archives_name(tmp_path):
    write_archive(Path("s.tar"), {"a.mp4": A})
    Path("unpacked.zip").mkdir()
    Path("unpacked.zip/b.mp4").write_bytes(B)
    with serving_files(tmp_path) as address:
        assert contents(f"http://{address}/unpacked.zip/b.mp4") == {"b.mp4": B}
        with pytest.raises(FramesiftError, match="Download the archive"):
            find_videos([f"http://{address}/s.tar"])
