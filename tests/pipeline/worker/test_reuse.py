"""What a store says of blemishes, and what a new store takes from one that framesift 0.2.0 made."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from framesift.cli.main import app
from framesift.pipeline import extract, write_report
from framesift.pipeline.decoding import pool
from framesift.pipeline.decoding.corrections import versions
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import VideoFeatures, open_store, verify
from framesift.schemas.store.writing.writer import Outcome
from tests.pipeline.conftest import assert_same
from tests.reported_inputs import steady, write
from tests.stores import new_writer, start_job

CHANGED = ["clean_aperture.mov", "hdr_hlg.mov", "interlaced_wide.ts", "lost_key_frame.avi", "webcam_short_frame.avi"]
ORDINARY = ["hdr_reference.mp4", "webcam_stub.avi"]
PATCHED = {"lost_key_frame.avi": 1, "webcam_short_frame.avi": 1}


@pytest.fixture(scope="module")
def fresh(reported, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imperfect")
    extract([reported / name for name in CHANGED + ORDINARY], folder, recipe=tiny, motion="none", shard_size=4)
    return folder


def test_patched_frames_are_counted_wherever_a_store_is_described(fresh, tmp_path):
    assert [open_store(fresh).record(name).patched_frames for name in ("lost_key_frame", "webcam_stub")] == [1, 0]
    text, facts = (CliRunner().invoke(app, ["info", str(fresh), *flags]).stdout for flags in ([], ["--json"]))
    assert "patched     lost_key_frame.avi: 1 of its frames" in text
    assert json.loads(facts)["patched"] == [{"id": name, "patched_frames": count} for name, count in PATCHED.items()]
    write_report(fresh, tmp_path / "report.html", videos=0)
    assert "lost_key_frame.avi</bdi>: 1 patched frame<" in (tmp_path / "report.html").read_text()


def test_the_count_outlives_repairs_moves_and_regeneration(fresh, reported, tmp_path, monkeypatch):
    store = shutil.copytree(fresh, tmp_path / "store")
    (store / "appearance").rename(tmp_path / "away")
    assert verify(store, repair=True).damaged
    shutil.rmtree(store / "appearance")
    (tmp_path / "away").rename(store / "appearance")
    assert verify(store).restored
    max((store / "log").iterdir()).write_bytes(b"")
    assert verify(store, repair=True).damaged_files
    (store / "index.parquet").unlink()
    assert open_store(store).patched_frames() == PATCHED

    monkeypatch.delattr(pool.DecoderPool, "read")
    (tmp_path / "moved").mkdir()
    for name in CHANGED + ORDINARY:
        shutil.copy(reported / name, tmp_path / "moved")
    assert extract(tmp_path / "moved", store).already_stored == 7
    extract(None, tmp_path / "new", regenerate_from=store)
    assert open_store(tmp_path / "new").patched_frames() == PATCHED
    assert_same(tmp_path / "new", dict(open_store(fresh)))


def test_only_what_came_from_other_pictures_is_redone(fresh, tmp_path):
    right = open_store(fresh)
    zeros = {
        name: VideoFeatures(name, {"appearance": 0 * video.appearance}, 0 * video.frame_index, video.timestamp)
        for name, video in right.items()
    }
    writer = new_writer(tmp_path / "old", right.recipe, shard_size=8)
    job, (task,) = start_job(writer, list(right))
    writer.commit(job, task, [Outcome(replace(right.record(name), row=None), zeros[name]) for name in right])
    for file in (tmp_path / "old/log").iterdir():  # as 0.2.0 writes them
        pq.write_table(pq.read_table(file).replace_schema_metadata(), file)

    extract(None, tmp_path / "new", regenerate_from=tmp_path / "old")
    assert_same(tmp_path / "new", zeros | {name: right[name] for name in CHANGED})
    assert open_store(tmp_path / "new").patched_frames() == PATCHED
    assert np.any(right["hdr_reference"].appearance)


def test_a_broadcast_is_judged_by_its_key_frames(tmp_path):
    def check(name):
        versions.check_unchanged_since(0, Footage(str(tmp_path / name)), lambda: None)

    for name, flags in (("0.ts", "0"), ("1.ts", "+ildct+ilme")):
        write(tmp_path / name, steady(8), "mpeg2video", options={"flags": flags, "g": "4", "bf": "2"})
    (tmp_path / "joined.ts").write_bytes((tmp_path / "0.ts").read_bytes() + (tmp_path / "1.ts").read_bytes())
    check("0.ts")
    with pytest.raises(versions.OutdatedError):
        check("joined.ts")
