import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorstore
import xarray
import zarr

from framesift.schemas import DamagedStoreError, FramesiftError, open_store, verify
from tests.stores import new_writer, random_streams, rejected, start_job, stored, write_store

VIDEOS = {name: random_streams(seed) for seed, name in enumerate(["a/cat.mp4", "a/dog.mp4", "b/dog.avi", *"uvwxyz"])}
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def path(tmp_path):
    return write_store(tmp_path / "store", VIDEOS, shard_size=4)


def flip(file, fraction):
    data = bytearray(file.read_bytes())
    data[int(len(data) * fraction)] ^= 4
    file.write_bytes(data)


def test_it_is_a_mapping(path):
    store = pickle.loads(pickle.dumps(open_store(path)))
    assert list(store) == sorted(VIDEOS)
    for name in ("a/cat.mp4", "a/cat", "cat.mp4", "cat"):
        assert np.array_equal(store[name].appearance, VIDEOS["a/cat.mp4"]["appearance"])
    assert "dog" not in store and store.get("bird") is None
    with pytest.raises(KeyError, match="could be a/dog.mp4 or b/dog.avi"):
        store["dog"]
    order = ["z", "cat", "z", "u", "v"]
    assert np.array_equal(store.read(order, "motion"), [VIDEOS[store.resolve(name)]["motion"] for name in order])


def test_a_rejected_video_is_not_mistaken_for_its_namesake(path):
    writer = new_writer(path)
    job, (task,) = start_job(writer, ["cat.mp4"])
    writer.commit(job, task, [rejected("cat.mp4")])
    for name in ("cat.mp4", "cat"):
        with pytest.raises(KeyError, match="cat.mp4 is rejected: bad"):
            open_store(path)[name]
    job, (task,) = start_job(writer, ["u.avi"])
    writer.commit(job, task, [rejected("u.avi")])
    assert open_store(path)["u"].id == "u"


def test_plain_readers_open_it_and_drop_replaced_rows_in_one_line(path):
    writer, current = new_writer(path), VIDEOS | {"v": random_streams(99)}
    job, (task,) = start_job(writer, ["v"])
    writer.commit(job, task, [stored("v", current["v"], "changed", replaces=True)])
    writer.publish()

    with warnings.catch_warnings(action="error"):
        group, dataset = zarr.open_group(path, mode="r"), xarray.open_zarr(path, chunks=None)
        assert len(dict(group.members())) == 6
        dataset = dataset.isel(video=dataset.valid)
    assert dataset.appearance.dims == ("video", "sample", "y", "x", "channel")
    assert sorted(dataset.video_id.values) == sorted(current)
    for video_id, motion in zip(dataset.video_id.values, dataset.motion.values, strict=True):
        assert np.array_equal(motion, current[video_id]["motion"])
    assert (group["appearance"].chunks[0], group["appearance"].shards[0]) == (1, 4)
    assert np.isnan(group["appearance"][11]).all()

    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path / "appearance")}}
    appearance = tensorstore.open(spec).result()
    for video in pq.read_table(path / "index.parquet", filters=[("status", "=", "stored")]).to_pylist():
        assert np.array_equal(appearance[video["row"]].read().result(), current[video["id"]]["appearance"])


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda file: flip(file, 0.01), ["v"]),
        (lambda file: flip(file, 0.999), list("vwxy")),
        (lambda file: file.write_bytes(file.read_bytes()[:-200]), list("vwxy")),
        (lambda file: file.write_bytes(b""), list("vwxy")),
        (Path.unlink, list("vwxy")),
        (lambda file: shutil.copy(file.parents[4] / "0/0/0/0/0", file), list("vwxy")),
    ],
    ids=["flipped bit", "flipped bit in the shard's index", "cut", "emptied", "missing", "another shard"],
)
def test_damage_is_raised_named_and_marked(path, harm, lost):
    harm(path / "appearance/c/1/0/0/0/0")
    store = open_store(path)
    for name in lost:
        with pytest.raises(DamagedStoreError, match=f"appearance of {name} "):
            store[name]
    assert list(verify(path).damaged) == lost and len(open_store(path)) == len(VIDEOS)

    verify(path, repair=True)
    store = open_store(path)
    assert set(store) == VIDEOS.keys() - set(lost) and store.info()["pending"] == len(lost)
    assert all(np.array_equal(store[name].appearance, VIDEOS[name]["appearance"]) for name in store)
    assert list(verify(path).damaged) == lost  # until they are extracted again
    group = zarr.open_group(path, mode="r")
    assert np.isfinite(group["appearance"][:][group["valid"][:]]).all()


def test_a_flipped_bit_in_any_file_is_found_and_never_read_as_good(path, tmp_path):
    files = [file.relative_to(path) for file in path.rglob("*") if file.is_file() and file.parent.name != "claims"]
    for number, file in enumerate(sorted(set(files) - {Path("zarr.json")})):
        copy = shutil.copytree(path, tmp_path / str(number))
        flip(copy / file, 0.01)
        found = verify(copy, repair=True)
        assert not found.is_sound, file
        assert verify(copy).damaged_files == [], file
        store = open_store(copy)
        assert set(store) | found.damaged.keys() == VIDEOS.keys()
        assert np.array_equal(store.read(store, "motion"), [VIDEOS[name]["motion"] for name in store])


def test_an_edited_recipe_and_a_newer_format_are_refused(path):
    text = (path / "zarr.json").read_text()
    (path / "zarr.json").write_text(text.replace('"window": 16', '"window": 17'))
    with pytest.raises(DamagedStoreError, match="fingerprint"):
        open_store(path)
    (path / "zarr.json").write_text(text.replace('"framesift_format": 1', '"framesift_format": 99'))
    with pytest.raises(FramesiftError, match="Upgrade framesift"):
        open_store(path)


def test_a_version_1_store_opens_whole():
    """Every release must pass this with the fixture unchanged. It holds a replaced, a rejected and a pending video."""
    store, expected = open_store(FIXTURES / "store-v1.zarr"), json.loads((FIXTURES / "store-v1.json").read_text())
    facts = store.info()
    assert {key: facts[key] for key in expected["info"]} == expected["info"]
    sums = {i: {name: float(row.sum(dtype="f8")) for name, row in v.arrays().items()} for i, v in store.items()}
    assert sums == expected["sums"]
    assert verify(FIXTURES / "store-v1.zarr").is_sound
