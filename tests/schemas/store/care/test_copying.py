import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from framesift.schemas import DamagedStoreError, FramesiftError, UsageError, copy, ls, open_store, remove, verify
from framesift.schemas.store import arrays
from framesift.schemas.store.writing.writer import Outcome
from tests.schemas.store.care.traces import Killed, assert_holds_just, before_change, die, files_holding
from tests.schemas.store.test_reader import flip
from tests.stores import TIMELINE, new_writer, random_streams, rejected, start_job, stored, write_store

SHAPES = {"motion": (16,)}
VIDEOS = {f"{name}.mp4": random_streams(ord(name), SHAPES) for name in "abcde"}


def some(names):
    return {f"{name}.mp4": VIDEOS[f"{name}.mp4"] for name in names}


def facts_of(location):
    return [replace(record, job=0, row=None, shard=None) for record in open_store(location).index.records()]


@pytest.fixture
def varied(tmp_path):
    """With a record of every kind."""
    path = write_store(tmp_path / "varied", VIDEOS | {"b.mp4": random_streams(0, SHAPES)}, 3)
    writer = new_writer(path)
    job, tasks = start_job(writer, ["b.mp4", "c.mp4", "bad.mp4", "waiting.mp4"])
    new = stored("b.mp4", VIDEOS["b.mp4"], "new")
    new = Outcome(replace(new.record, precision="bfloat16", patched_frames=2, decoding_version=1), new.features)
    writer.commit(job, min(tasks), [new, rejected("c.mp4", "gone bad"), rejected("bad.mp4")])
    remove(path, "e.mp4")
    return path


def test_every_record_is_kept_and_the_same_call_finishes_after_a_kill_anywhere(varied, tmp_path):
    for number in itertools.count(0, 2):
        new = tmp_path / f"new{number}"
        with before_change(number, die) as happened, suppress(Killed):
            copy(varied, new)
        copy(varied, new)
        assert facts_of(new) == facts_of(varied) and verify(new).is_sound
        if not happened:
            break
    assert number > 20 and not files_holding(new, random_streams(0, SHAPES))
    assert_holds_just(new, some("abcd"))
    assert '"framesift_format": 2' in (new / "zarr.json").read_text()
    log = sorted(new.glob("log/*"))
    copy(varied, new)
    assert sorted(new.glob("log/*")) == log


@pytest.mark.parametrize("sampler", [None, TIMELINE], ids=["fixed", "timelines"])
@pytest.mark.parametrize("shard_size", [2, 8])
def test_stores_merge_whatever_their_shards(tmp_path, monkeypatch, sampler, shard_size):
    monkeypatch.setattr(arrays, "FILE_BYTES", 2**9)  # so that timelines take several files, and are cut otherwise
    videos = {name: random_streams(ord(name), SHAPES, 5 * ord(name) % 23 + 1 if sampler else 8) for name in "abcde"}
    first = write_store(tmp_path / "first", {name: videos[name] for name in "cab"}, 2, sampler)
    second = write_store(f"memory://{tmp_path}/second", {name: videos[name] for name in "ecd"}, shard_size, sampler)
    copy([first, second], new := f"memory://{tmp_path}/new")
    assert_holds_just(new, videos)


def test_a_version_1_store_stays_one(tmp_path):
    old = Path(__file__).parents[3] / "fixtures/store-v1.zarr"
    copy(old, tmp_path / "new")
    assert facts_of(tmp_path / "new") == facts_of(old)
    assert_holds_just(tmp_path / "new", {name: video.streams for name, video in open_store(old).items()})
    assert '"framesift_format": 1' in (tmp_path / "new/zarr.json").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "\ufeffa.mp4\r\n\r\nd\r\n"),
        ("bare.csv", "a.mp4\nd.mp4\n"),
        ("ids.csv", "ID;Label\na.mp4;1\nd.mp4;2\n"),
        ("questions.csv", "id,video,question\n1,a,What?\n2,d,Who?\n3,a,Why?\n"),
        ("ls.json", '[{"id": "a.mp4", "frames": null}, {"id": "d.mp4", "frames": 8}]'),
    ],
)
def test_a_subset_has_only_what_is_listed(varied, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert [entry.id for entry in ls(copy(varied, tmp_path / "new", only=tmp_path / name))] == ["a.mp4", "d.mp4"]


def test_refusals_come_before_any_write(varied, tmp_path):
    other_recipe = write_store(tmp_path / "wide", {"z": random_streams(0, {"motion": (3,)})})
    other_content = write_store(tmp_path / "other", some("ab"))
    for stores, options, problem in (
        ([varied, other_recipe], {}, "different recipes:\n  streams.motion.shape"),
        ([varied, other_content], {}, "1 of the ids stand for two different videos: b.mp4"),
        ([varied], {"only": ["a.mp4", "z.mp4"]}, "no video 'z.mp4'"),
    ):
        with pytest.raises(FramesiftError, match=problem):
            copy(stores, tmp_path / "new", **options)
        assert not (tmp_path / "new").exists()
    with pytest.raises(FramesiftError, match="a store already"):
        copy(varied, other_content)
    with pytest.raises(UsageError, match="outside"):
        copy(varied, varied / "inside")
    assert list(copy([varied, other_content], tmp_path / "new", only=["a"])) == ["a.mp4"]


def test_a_removal_holds_against_other_stores_and_is_never_made_by_a_copy(varied, tmp_path):
    stores = [write_store(tmp_path / "other", some("e")), varied]
    assert "e.mp4" not in copy(stores, tmp_path / "new") and not files_holding(tmp_path / "new", VIDEOS["e.mp4"])
    remove(varied, "a.mp4")
    with pytest.raises(FramesiftError, match="a.mp4 was removed .* after it was copied"):
        copy(stores, tmp_path / "new")


@pytest.mark.parametrize("sampler", [None, TIMELINE], ids=["fixed", "timelines"])
@pytest.mark.parametrize("harm", ["flipped", "swapped", "missing"])
def test_damage_is_not_copied(tmp_path, sampler, harm):
    path = write_store(tmp_path / "store", some("abcd"), 2, sampler)
    file, other = path / "motion/c/1/0/0", path / "motion/c/0/0/0"
    {"flipped": lambda: flip(file, 0.01), "swapped": lambda: shutil.copy(other, file), "missing": file.unlink}[harm]()
    with pytest.raises(DamagedStoreError, match="motion of c.mp4"):
        copy(path, tmp_path / "new")
    lost = verify(path, repair=True).damaged
    copy(path, tmp_path / "new")
    assert [entry.id for entry in ls(tmp_path / "new", "pending")] == list(lost)
    assert_holds_just(tmp_path / "new", {name: video for name, video in some("abcd").items() if name not in lost})
