"""`mstr` and `quick` mean `events` for a new store, and leave an older one its `saliency`."""

import json
from pathlib import Path

import apache_beam as beam
import pytest

from framesift.models import open_run, train
from framesift.models.recipes.resolver import RECIPES, resolve_recipe
from framesift.pipeline import ExtractToStore, extract
from framesift.schemas import FramesiftError, Sampler, open_store
from framesift.schemas.questions import Question
from tests.videos import write_collection


@pytest.fixture(autouse=True)
def _small_networks(monkeypatch):
    for name in ("mstr", "quick"):
        small = {"network": "resnet18", "weights": "random", "size": 32, "grid": 1}
        monkeypatch.setitem(RECIPES[name], "streams", {"appearance": small})


def sampler_and_format(store):
    attributes = json.loads(Path(store, "zarr.json").read_text())["attributes"]
    return attributes["recipe"]["sampler"]["kind"], attributes["framesift_format"]


@pytest.mark.parametrize("name", ["mstr", "quick", None])
def test_a_name_keeps_saliency_and_no_other_sampler(name):
    def kind(known, **changes):
        known = known and resolve_recipe(name, {"sampler": known})
        return resolve_recipe(name, changes, known).sampler.kind

    assert [kind(known) for known in (None, "events", "saliency")] == ["events", "events", "saliency"]
    assert kind("uniform") == ("events" if name else "uniform")
    assert kind("saliency", sampler="events") == "events"


def test_files_and_programs_that_name_no_kind_keep_saliency(tiny):
    assert resolve_recipe(tiny, {}).sampler == Sampler(samples=4) == Sampler("saliency", 4)


def test_the_command_that_made_a_saliency_store_goes_on_working(tmp_path):
    videos, old, new = (tmp_path / name for name in ("videos", "old", "new"))
    write_collection(videos, 1)
    extract(videos, old, recipe="quick", sampler="saliency")
    write_collection(videos, 1, first_seed=1)
    assert extract(videos, old, recipe="quick").extracted == 1
    write_collection(videos, 1, first_seed=2)
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([videos]) | ExtractToStore(old, recipe="quick")
    assert extract(None, new, regenerate_from=old, recipe="quick").extracted == len(open_store(old)) == 3
    assert sampler_and_format(old) == sampler_and_format(new) == ("saliency", 1)
    with pytest.raises(FramesiftError, match="sampler.kind: saliency → events"):
        extract(videos, old, recipe="quick", sampler="events")


@pytest.mark.parametrize(("asked", "kind", "version"), [(None, "events", 2), ("saliency", "saliency", 1)])
def test_only_events_need_format_2_in_a_store_and_its_runs(tmp_path, asked, kind, version, monkeypatch):
    monkeypatch.setattr("framesift.models.qa.training.trainer.draw_curves", lambda run: b"")
    paths = write_collection(tmp_path / "videos", 3)
    extract(tmp_path / "videos", tmp_path / "store", recipe="quick", sampler=asked)
    assert sampler_and_format(tmp_path / "store") == (kind, version)
    splits = ("train", "val", "test")
    questions = [Question(path.name, "Which?", "this", split=s) for path, s in zip(paths, splits, strict=True)]
    train(tmp_path / "store", questions, tmp_path / "run", word_vectors="none", epochs=1, options={"size": 8})
    assert json.loads((tmp_path / "run/run.json").read_text())["framesift_run_format"] == version
    assert open_run(tmp_path / "run").recipe.sampler.kind == kind
