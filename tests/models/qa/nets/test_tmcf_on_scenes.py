"""TMCF learns the generated questions from real videos, through ResNet-18 on small pictures."""

import pytest

from framesift.cli.demo.scenes import write_collection
from framesift.models import evaluate, train
from framesift.pipeline import ask, extract
from framesift.schemas import FramesiftError
from tests.splits import with_splits, with_videos_shuffled

RECIPE = """
sampler = { kind = "uniform", samples = 2 }
streams.appearance = { network = "resnet18", size = 128 }
streams.motion = { network = "resnet18-differences", size = 64 }
"""
SETTINGS = {"model": "tmcf", "options": {"size": 128}, "batch_size": 16, "word_vectors": "none", "device": "cpu"}
SETTINGS["length_buckets"] = 1  # with only three wordings, a bucket would hold one type of question


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    (folder / "recipe.toml").write_text(RECIPE)
    questions = with_splits(write_collection(folder / "videos", 128), test=32, val=12)
    try:
        extract(folder / "videos", folder / "store", recipe=folder / "recipe.toml")
    except FramesiftError as error:
        if "download" not in str(error):
            raise
        pytest.skip("needs ResNet-18's weights")
    return folder, questions


def held_out(folder, questions, name, task, epochs):
    run = train(folder / "store", questions, folder / name, task=task, epochs=epochs, **SETTINGS)
    return evaluate(run, folder / "store", questions)


def test_colour_and_direction_are_learned_from_the_video(scenes):
    folder, questions = scenes
    report = held_out(folder, questions, "open", "open", epochs=7)
    print(f"Held out: {report.by_type}")  # place is only reported, since TMCF pools the grid
    assert min(report.by_type["colour"], report.by_type["direction"]) >= 0.85
    assert evaluate(folder / "open", folder / "store", with_videos_shuffled(questions)).figure < 0.4

    stored = report.predictions[0]
    assert ask(folder / "open", folder / "videos" / stored.video, stored.question).answer == stored.prediction


def test_multiple_choice_is_learned_from_the_video(scenes):
    report = held_out(*scenes, "choice", "choice", epochs=5)
    assert report.figure >= 0.85 > 0.4 > report.prior
