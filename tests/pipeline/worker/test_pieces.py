"""A timeline that goes through in many pieces has the features of one that goes through whole."""

import dataclasses
import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline.decoding import pool
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker import lanes, pieces
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import FramesiftError
from framesift.schemas.store.writing.writer import Outcome
from tests.reported_inputs import write
from tests.stores import new_writer, start_job
from tests.videos import footage

SCENE = footage(2, 160, 48, 32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    options = {"g": "60", "sc_threshold": "0"}
    write(folder / "clean.mp4", SCENE, options=options)
    write(folder / "damaged.mp4", SCENE, options=options, edit=lambda n, data: data[:-60] if n == 120 else data)
    return folder


@pytest.fixture(scope="module")
def extractor(tiny):
    with Extractor(WorkerSettings(resolve_recipe(tiny, {"stride": 12}), "cpu", "float32")) as extractor:
        yield extractor


def outcome(extractor, path, piece):
    extractor.piece = piece
    return extractor.submit_file(path).result()


def assert_same(ours, theirs):
    np.testing.assert_equal(ours.load().arrays(), theirs.load().arrays())


@pytest.mark.parametrize("name", ["clean.mp4", "damaged.mp4"])
def test_pieces_are_small_and_damage_in_any_is_counted(name, folder, extractor, monkeypatch):
    whole, sizes, run = outcome(extractor, folder / name, 99), [], lanes.Inference.run
    monkeypatch.setattr(lanes.Inference, "run", lambda *call: sizes.extend(map(len, call[1].values())) or run(*call))
    pieced = outcome(extractor, folder / name, 2)
    assert pieced.record == whole.record and pieced.record.patched_frames == (name == "damaged.mp4")
    assert pieced.features.frame_index.tolist() == list(range(8, 153, 12)) and max(sizes) == 2
    assert_same(pieced.features, whole.features)


def test_a_decoder_that_dies_between_pieces_costs_nothing(folder, extractor, monkeypatch):
    whole, ask, count = outcome(extractor, folder / "damaged.mp4", 99), pool.Decoder.ask, itertools.count()

    def die_once(decoder, request):
        if request is None and next(count) == 1:
            decoder.kill()
        ask(decoder, request)

    monkeypatch.setattr(pool.Decoder, "ask", die_once)
    assert_same(outcome(extractor, folder / "damaged.mp4", 2).features, whole.features)
    assert next(count) > 2


def test_a_failure_in_one_piece_leaves_no_pixels_for_the_next_video(folder, extractor, monkeypatch):
    whole, run, count = outcome(extractor, folder / "clean.mp4", 99), lanes.Inference.run, itertools.count()

    def fail_once(inference, pixels):
        if next(count) == 0:
            raise FramesiftError("no good")
        return run(inference, pixels)

    monkeypatch.setattr(lanes.Inference, "run", fail_once)
    with pytest.raises(FramesiftError, match="no good"):
        outcome(extractor, folder / "clean.mp4", 2)
    assert_same(outcome(extractor, folder / "clean.mp4", 2).features, whole.features)


def test_from_keeps_a_strides_points_only_while_the_window_stays(folder, extractor, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_SAMPLES", 4)
    narrower = resolve_recipe(tiny, {"stride": 12, "motion": "none"})
    assert not narrower.samples_like(extractor.recipe)
    whole, recipe = outcome(extractor, folder / "clean.mp4", 99), extractor.recipe
    old = new_writer(tmp_path / "old", replace(recipe, streams={"motion": recipe.streams["motion"]}))
    job, (task,) = start_job(old, [whole.record.id])
    zeros = {"motion": 0 * whole.features.load().motion}  # which shows that they are taken over
    old.commit(job, task, [Outcome(whole.record, dataclasses.replace(whole.features, streams=zeros))])
    with Extractor(WorkerSettings(recipe, "cpu", "float32", earlier_store=str(tmp_path / "old"))) as again:
        features = again.submit_file(folder / "clean.mp4").result().features
    assert_same(features, dataclasses.replace(whole.features, streams={**whole.features.streams, **zeros}))
