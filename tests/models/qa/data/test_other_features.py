"""Training on HCRN's shapes, and on features that other code made."""

import json

import h5py
import numpy as np
import pytest
from msgspec.structs import replace

from framesift.models import answer, compare, evaluate, train
from framesift.pipeline import ask, import_features
from framesift.schemas import FramesiftError, UsageError, open_store
from tests.models.qa.made_up import SMALL, SMALL_TMCF, assert_same_weights, make_questions, make_store
from tests.stores import TIMELINE, random_streams, write_store

pytestmark = pytest.mark.usefixtures("brief_prior")

HCRN, AMU = {"appearance": (16, 8), "motion": (6,)}, {"appearance": (8,), "motion": (6,)}
MSTR, TMCF = SMALL | {"epochs": 10, "batch_size": 4, "learning_rate": 0.005}, SMALL_TMCF | {"epochs": 6}

# Six videos in a row have every colour and way, so no answer can be wrong unnoticed when the best epoch is picked.
SPLITS = ["val"] * 6 + ["test"] * 6 + ["train"] * 28
QUESTIONS = [replace(question, split=SPLITS[int(question.video[1:])]) for question in make_questions()]


@pytest.mark.parametrize(
    ("shapes", "samples", "keys", "settings"),
    [
        pytest.param(HCRN, 8, ("resnet_features", "resnext_features"), MSTR, id="mstr on hcrn"),
        pytest.param(AMU, 20, ("vgg", "c3d"), MSTR | {"seed": 1}, id="mstr on amu"),
        pytest.param(AMU, 20, ("vgg", "c3d"), TMCF, id="tmcf on amu"),
    ],
)
def test_imported_features_train_but_cannot_be_made_for_a_new_video(tmp_path, shapes, samples, keys, settings):
    made = open_store(make_store(tmp_path / "made", shapes=shapes, samples=samples))
    for stream, key in zip(shapes, keys, strict=True):
        with h5py.File(tmp_path / (f"{stream}.h5" if shapes is HCRN else "both.h5"), "a") as file:
            file[key] = made.read([f"v{number}" for number in range(40)], stream).astype(np.float32)
            if shapes is HCRN:
                file["ids"] = np.arange(40)
    questions = [replace(question, video_number=int(question.video[1:])) for question in QUESTIONS]
    store = import_features(tmp_path.glob("*.h5"), tmp_path / "store", questions=questions, first_number=0)

    run = train(store, questions, tmp_path / "run", **settings)
    assert evaluate(run, store, questions).figure == 1
    given = answer(run, store["v1"], "What colour is it?")
    assert given.answer == "green"
    if shapes is HCRN:  # MSTR attends over the frames of its clips
        dims, weights = given.attention["spatial"]
        assert (dims, weights.shape) == (("sample", "frame"), (8, 16))
    with pytest.raises(FramesiftError, match="trained on imported features.*--store"):
        ask(run, tmp_path / "new.mp4", "What colour is it?")


@pytest.mark.parametrize(("place", "samples", "of_store", "flag"), [("memory", 5, 5, None), ("stream", 3, 8, 3)])
def test_timelines_train_as_their_evenly_picked_samples_do(tmp_path, place, samples, of_store, flag):
    videos = {f"v{number}": random_streams(number, samples=1 + 3 * number) for number in range(40)}
    middles = (np.arange(samples) + 0.5) / samples
    picks = {
        v: {name: each[(middles * len(each) + 1e-9).astype(int)] for name, each in videos[v].items()} for v in videos
    }
    long = open_store(write_store(tmp_path / "long", videos, sampler=replace(TIMELINE, samples=of_store)))
    short, settings = (
        open_store(write_store(tmp_path / "short", picks)),
        SMALL | {"epochs": 1, "features": place, "samples": flag},
    )
    ours, theirs = (train(store, QUESTIONS, f"{store.folder}-run", **settings) for store in (long, short))
    assert_same_weights(ours, theirs)
    assert evaluate(ours, long).figure == evaluate(theirs, short).figure
    expected = answer(theirs, short["v9"], "Which way?").top
    assert answer(ours, long["v9"], "Which way?").top == ask(ours, "v9", "Which way?", store=long).top == expected
    assert train(long, QUESTIONS, ours.folder.url, epochs=2).settings.samples == samples
    with pytest.raises(FramesiftError, match=f"samples: {samples} → 2"):
        train(long, QUESTIONS, ours.folder.url, samples=2)
    with pytest.raises(UsageError, match="picks from a timeline.*--from"):
        train(short, QUESTIONS, tmp_path / "other", **SMALL, samples=2)
    assert "samples" not in json.loads(theirs.folder.read("run.json"))["settings"]  # which 0.2.0 would refuse


def test_variants_may_differ_in_their_samples_and_list_what_a_timeline_takes(tmp_path):
    videos = {f"v{number}": random_streams(number, samples=1 + number) for number in range(40)}
    store, variants = write_store(tmp_path / "store", videos, sampler=TIMELINE), {"few": {"samples": 2}, "usual": {}}
    few, usual = compare(store, QUESTIONS, tmp_path / "runs", variants, seeds=1, epochs=1, **SMALL).variants
    assert (few.settings["samples"], usual.settings["samples"]) == (2, 8) and few.parameters < usual.parameters
    assert few.bytes_per_video == 2 * sum(each.size for streams in videos.values() for each in streams.values()) / 40


@pytest.mark.parametrize("settings", [MSTR, TMCF], ids=["mstr", "tmcf"])
def test_a_third_stream_is_used_whatever_its_name(tmp_path, settings):
    """Only that stream tells the way."""
    made = open_store(make_store(tmp_path / "made"))
    videos = {v: {"appearance": made[v].appearance, "motion": np.zeros((4, 6)), "type": made[v].motion} for v in made}
    store = open_store(write_store(tmp_path / "store", videos))
    questions = [question for question in QUESTIONS if question.type == "way"]
    run = train(store, questions, tmp_path / "run", **settings)
    assert evaluate(run, store, questions, split="all").figure == 1
    assert "type" in answer(run, store["v1"], "Which way?").attention
