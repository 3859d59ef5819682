import csv
import time
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from framesift.pipeline import export_features
from framesift.pipeline.exchange import file_names
from framesift.schemas import FramesiftError, open_store
from tests.pipeline.exchange.test_exchange import files_in
from tests.stores import TIMELINE, random_streams, write_store

VIDEOS = {f"{name}.mp4": random_streams(n, samples=n) for name, n in (("a/cat", 3), ("dog_6.0_21.0", 50))}
# As ActionFormer, Moment-DETR and FrozenBiLM open theirs.
READERS = {
    "npy": lambda out, stream, name: np.load(out / stream / f"{name}.npy"),
    "npz": lambda out, stream, name: np.load(out / stream / f"{name}.npz")["features"],
    "pth": lambda out, stream, name: torch.load(out / f"{stream}.pth", weights_only=True)[name].float().numpy(),
}


@pytest.fixture(scope="module")
def timelines(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("timelines"), VIDEOS, sampler=TIMELINE)


@pytest.mark.parametrize("format", READERS)
def test_each_video_is_samples_by_channels(timelines, tmp_path, monkeypatch, format):
    monkeypatch.setattr("framesift.schemas.features.BLOCK_BYTES", 700)
    counted = {"cow.avi": random_streams(0)}
    for store, videos, out, options in (
        (timelines, VIDEOS, tmp_path / "a", {}),
        (
            write_store(tmp_path / "counted", counted),
            counted,
            tmp_path / "b",
            {"cells": False} if format == "npy" else {},
        ),
    ):
        assert export_features(store, out, format, **options) == len(videos)
        for name, video in videos.items():
            assert np.array_equal(READERS[format](out, "motion", name[:-4]), video["motion"])
            averaged = video["appearance"].mean((1, 2), dtype="f8")
            np.testing.assert_allclose(READERS[format](out, "appearance", name[:-4]), averaged, rtol=1e-3)
    export_features(timelines, tmp_path / "grid", format, cells=True)
    assert np.array_equal(READERS[format](tmp_path / "grid", "appearance", "a/cat"), VIDEOS["a/cat.mp4"]["appearance"])

    before = files_in(tmp_path / "a")
    (tmp_path / "a" / min(before)).unlink()
    monkeypatch.setattr(time, "time", lambda: 2e9)  # a zip file has dates in it
    export_features(timelines, tmp_path / "a", format)
    with pytest.raises(FramesiftError, match="--overwrite"):
        export_features(timelines, tmp_path / "a", format, cells=True)
    assert files_in(tmp_path / "a") == before


@pytest.mark.parametrize("format", READERS)
def test_a_timeline_is_never_whole_in_memory(tmp_path, monkeypatch, format):
    monkeypatch.setattr("framesift.schemas.features.BLOCK_BYTES", 2**16)
    video = random_streams(0, {"motion": (2048,)}, samples=512)
    store = open_store(write_store(tmp_path / "store", {"long": video}, 1, TIMELINE))
    tracemalloc.start()
    try:
        export_features(store, tmp_path / "out", format)
        assert tracemalloc.get_traced_memory()[1] < video["motion"].nbytes
    finally:
        tracemalloc.stop()
    assert np.array_equal(READERS[format](tmp_path / "out", "motion", "long"), video["motion"])


def test_hcrns_files_say_why_they_take_no_timelines(timelines, tmp_path):
    with pytest.raises(FramesiftError, match="holds timelines.*--format npy"):
        export_features(timelines, tmp_path, ids="rows")


def test_every_id_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    usual = {"x.mp4#t=1,2": "x#t=1,2", "y_6.0": "y_6.0", "=1.MOV": "=1"}
    renamed = {"cat.mp4": "cat.mp4", "cat.avi": "cat.avi", "../x": "..%2Fx", "https://h/a.mp4": "https%3A%2F%2Fh%2Fa"}
    videos = {video: random_streams(seed) for seed, video in enumerate(usual | renamed)}
    export_features(write_store(tmp_path / "store", videos), tmp_path / "out", "npz")
    for video, name in (usual | renamed).items():
        assert np.array_equal(READERS["npz"](tmp_path / "out", "motion", name), videos[video]["motion"])
    assert len(list(tmp_path.rglob("*.npz"))) == 2 * len(videos)
    assert dict(csv.reader((tmp_path / "out/renamed.csv").read_text().splitlines()[1:])) == renamed


PIECES = ["a", "A", "é", "e\u0301", "/", ".", "..", ".mp4", ".avi", "%2F", "\0", "#t=1,2", "é" * 130]


@given(st.sets(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)))
def test_names_differ_even_where_case_does_not_count(ids):
    names = file_names.paths(ids | {"Cat.mp4", "cat.mp4"}, ignores_case=True).values()
    assert len({name.lower().replace("e\u0301", "é") for name in names}) == len(ids) + 2
    for part in (part for name in names for part in f"{name}.npy".split("/")):
        assert part not in ("", ".", "..") and "\0" not in part and len(part.encode()) <= 255
