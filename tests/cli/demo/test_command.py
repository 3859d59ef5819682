"""The whole story on generated videos, with ResNet-18 in the place of ResNet-50 to save time."""

import json
import re

import pytest
from msgspec.structs import replace
from PIL import Image
from typer.testing import CliRunner

from framesift.cli.demo import command as demo
from framesift.cli.main import app
from framesift.models import evaluate, train
from framesift.pipeline import ask
from framesift.schemas import FramesiftError
from framesift.schemas.questions import read_questions
from tests.splits import with_splits, with_videos_shuffled

RECIPE = """
sampler = { kind = "events", samples = 3 }
streams.appearance = { network = "resnet18" }  # at half the size, the squares are too small to count
streams.motion = { network = "resnet18-differences", size = 64 }
"""


def framesift(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (recipe := tmp_path_factory.mktemp("recipe") / "small.toml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "EXTRACTION", {"recipe": recipe})
        try:
            (folder / "printed.txt").write_text(framesift("demo", folder))
        except FramesiftError as error:
            if "download" not in str(error):
                raise
            pytest.skip("needs ResNet-18's weights")
        yield folder


def test_the_demo_ends_with_right_answers_and_pictures_and_runs_twice(folder):
    printed = (folder / "printed.txt").read_text()
    assert re.findall(r"\? ([a-z ]+) \(\d+%\): correct", printed) == ["blue", "top right", "down"]
    for picture in ("answer.png", "sampling.png", "run/curves.png"):
        assert Image.open(folder / picture).width > 500
    assert "What colour is the ball?" in (folder / "report.html").read_text()
    assert framesift("demo", folder) == printed


def test_the_demo_shows_a_rejected_file_and_a_brief_event(folder):
    printed = (folder / "printed.txt").read_text()
    assert re.findall(r"Rejected (\S+):", printed) == ["cut-short.mp4"]
    by_events, evenly = map(int, re.findall(r"(\d) with the ball", printed))
    assert by_events > evenly == 0


def test_the_wrong_answers_shown_are_the_models_own(folder):
    run, store, questions = folder / "run", folder / "store.zarr", read_questions(folder / "questions.parquet")
    scores = evaluate(run, store)
    assert demo.describe_mistakes(scores) in (folder / "printed.txt").read_text()
    right = {(one.video, one.question) for one in scores.predictions if one.correct}
    first, *others = (row for row in questions if (row.video, row.question) in right)
    assert "no wrong answer" in demo.describe_mistakes(evaluate(run, store, others))
    heading, mistake = demo.describe_mistakes(evaluate(run, store, [replace(first, answer="x"), *others])).splitlines()
    assert f"1 of {len(right)} " in heading
    assert re.fullmatch(rf"  {first.video}: .*\? {first.answer} \(\d+%\), but it is x", mistake)


def test_the_demo_keeps_out_of_a_folder_in_use(tmp_path):
    (tmp_path / "questions.parquet").write_text("mine")
    with pytest.raises(FramesiftError, match="not the demo's"):
        framesift("demo", tmp_path)
    with pytest.raises(FramesiftError, match="not the demo's"):
        framesift("demo", tmp_path / "questions.parquet")


def held_out(folder, run_dir, task):
    """The scores on unseen videos, and on the same questions about the wrong videos."""
    store, questions = folder / "store.zarr", with_splits(read_questions(folder / "questions.parquet"), test=32, val=12)
    schedule = {"epochs": 16, "halve_every": 10, "learning_rate": 5e-4}
    settings = demo.TRAINING | schedule | {"task": task, "word_vectors": "none", "device": "cpu"}
    run = train(store, questions, run_dir, **settings)
    return evaluate(run, store, questions), evaluate(run, store, with_videos_shuffled(questions))


def test_colour_place_and_direction_are_learned_from_the_video(folder, tmp_path):
    report, shuffled = held_out(folder, tmp_path, "open")
    assert report.by_type.keys() == {"colour", "place", "direction"}
    assert min(report.by_type.values()) >= 0.9
    assert max(shuffled.by_type.values()) < 0.5  # chance is 0.25, give or take 0.08 on 32 videos
    assert max(shuffled.figure, report.prior) < 0.4


def test_multiple_choice_is_learned_from_the_video(folder, tmp_path):
    report, shuffled = held_out(folder, tmp_path, "choice")
    assert report.figure > 0.75 > 0.4 > report.prior
    assert shuffled.figure < 0.5


def test_counting_is_learned_from_the_video(folder, tmp_path):
    report, shuffled = held_out(folder, tmp_path, "count")
    assert report.figure < report.prior / 3
    assert shuffled.figure > 0.8 * report.prior


def test_asking_about_a_file_agrees_with_the_store(folder, tmp_path):
    stored = evaluate(folder / "run", folder / "store.zarr", folder / "questions.parquet").predictions[0]
    video = folder / "videos" / stored.video
    best, probability = ask(folder / "run", video, stored.question).top[0]
    assert (best, probability) == (stored.prediction, pytest.approx(stored.probability, abs=0.05))

    question = r"What colour is the ball $\frac{$?"
    printed = framesift("ask", folder / "run", video, question, "--json", "--top", 2, "--plot", tmp_path / "plot.png")
    assert [top["answer"] for top in json.loads(printed)["top"]][:-1] == [json.loads(printed)["answer"]]
    assert json.loads(printed)["unknown_words"] == ["frac"]
    assert Image.open(tmp_path / "plot.png").width > 500
