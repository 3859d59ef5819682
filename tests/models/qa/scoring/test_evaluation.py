import csv
import json

import pandas
import pytest
from msgspec.structs import replace

from framesift.models import answer, evaluate, train
from framesift.models.qa.tasks import UNKNOWN_ANSWER, fit_task
from framesift.schemas import FramesiftError, UsageError, open_store
from framesift.schemas.questions import Question, read_questions
from tests import stores
from tests.models.qa.made_up import SMALL, make_questions, make_store, real_data

QUESTIONS = make_questions()


def test_figures_agree_with_a_count_by_hand(small_run, small_store):
    """The run has learned that v0 is red and goes left, and that v1 is green."""
    questions = [
        Question("v0", "What colour is it?", "RED", split="test", type="colour"),
        Question("v1", "What colour is it?", "blue", split="test", type="colour"),
        Question("v1", "What colour is it?", "mauve", split="test", type="colour"),
        Question("v0", "Which way does it go from here?", "left", split="test", type="way"),
        Question("ghost", "What colour is it?", "red", split="test", type="colour"),
    ]
    with pytest.raises(FramesiftError, match="ghost"):
        evaluate(small_run, small_store, questions)
    summary = evaluate(small_run, small_store, questions, skip_missing=True).summary()
    assert (summary["accuracy"], summary["by_type"]) == (0.5, {"colour": 1 / 3, "way": 1})
    assert (summary["questions"], summary["skipped"], summary["unknown_answers"]) == (4, 1, 1)


def test_made_splits_are_kept_and_training_videos_are_labelled(small_run, small_store):
    reports = {s: evaluate(small_run, small_store, QUESTIONS[::-1], split=s) for s in ("train", "val", "test", "all")}
    assert [(r.questions, r.on_training_videos) for r in reports.values()] == [(64, 64), (8, 0), (8, 0), (80, 64)]
    relabelled = [replace(question, split="test") for question in QUESTIONS]
    assert evaluate(small_run, small_store, relabelled).on_training_videos == 64
    with pytest.raises(FramesiftError, match="no val questions, only test"):
        evaluate(small_run, small_store, relabelled, split="val")


def test_videos_that_the_run_never_met_are_test_videos(small_run, tmp_path):
    report = evaluate(small_run, make_store(tmp_path / "grown", videos=50), make_questions(videos=50))
    assert (report.questions, report.on_training_videos) == (8 + 20, 0)


def test_a_store_of_another_recipe_is_refused(small_run, tmp_path):
    with pytest.raises(FramesiftError, match=r"(?s)another recipe.*samples: 4 → 3"):
        evaluate(small_run, make_store(tmp_path / "other", samples=3), QUESTIONS)


def test_predictions_keep_text_as_text(small_run, small_store, tmp_path):
    report = evaluate(small_run, small_store, [Question("v0", '=HYPERLINK("x")', "@red", split="test")])
    for name in ("out.csv", "out.jsonl", "out.xlsx", "out.parquet") * 2:
        report.write_predictions(tmp_path / name)
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (row["question"], row["answer"], row["correct"]) == ('\'=HYPERLINK("x")', "'@red", "False")
    assert json.loads((tmp_path / "out.jsonl").read_text())["question"] == '=HYPERLINK("x")'

    (tmp_path / "own.csv").write_text("video,question,answer\n")
    with pytest.raises(FramesiftError, match="holds no predictions"):
        report.write_predictions(tmp_path / "own.csv")


def test_one_answer_agrees_with_the_evaluation(small_run, small_store):
    store = open_store(small_store)
    for predicted in evaluate(small_run, store, QUESTIONS).predictions:
        given = answer(small_run, store[predicted.video], predicted.question)
        assert given.top[0] == (predicted.prediction, pytest.approx(predicted.probability, abs=1e-4))
        assert sum(probability for _, probability in given.top) == pytest.approx(1)
    assert answer(small_run, store["v0"], "What hue is it?").unknown_words == ["hue"]
    shapes = {name: tuple(weights.shape) for name, (_, weights) in given.attention.items()}
    assert shapes == {"spatial": (4, 2, 2), "appearance": (4,), "motion": (4,)}


def test_choices_go_with_a_multiple_choice_run_only(small_run, small_store, tmp_path):
    video = open_store(small_store)["v0"]
    run = train(small_store, make_questions("choice"), tmp_path, epochs=1, **SMALL)
    assert {text for text, _ in answer(run, video, "What?", "red | a new one").top} == {"red", "a new one"}
    with pytest.raises(UsageError, match="Add --choices"):
        answer(run, video, "What?")
    with pytest.raises(UsageError, match="takes no --choices"):
        answer(small_run, video, "What?", ["red", "blue"])
    with pytest.raises(UsageError, match="no words"):
        answer(small_run, video, " ")


def prior_of(folder, train_file, test_file):
    training, test = (read_questions(real_data(f"annotations/{folder}/{name}")) for name in (train_file, test_file))
    task = fit_task(training, 4000)
    guesses = [task.guess(question) for question in test]
    return task, test, guesses, task.figure(guesses, test)


def test_the_prior_and_unknown_answers_of_msvd_qa():
    task, test, _, prior = prior_of("msvd-qa", "train_qa.json", "test_qa.json")
    assert prior == pytest.approx(0.189, abs=0.0005)
    assert (len(task.answers), task.targets(test).count(UNKNOWN_ANSWER)) == (1852, 779)


def test_the_priors_of_tgif_qa():
    *_, prior = prior_of("tgif-qa", "Train_action_question.csv", "Test_action_question.csv")
    assert prior == pytest.approx(0.391, abs=0.0005)
    task, test, guesses, prior = prior_of("tgif-qa", "Train_count_question.csv", "Test_count_question.csv")
    assert prior == pytest.approx(6.92, abs=0.005)
    assert task.other_figures(guesses, test, guesses)["prior_zeros_raised"] == pytest.approx(5.63, abs=0.005)


def test_a_copy_of_a_training_video_is_not_held_out(tmp_path, monkeypatch):
    stored = stores.stored
    monkeypatch.setattr(stores, "stored", lambda video, streams: stored(video, streams, video.replace("v3", "v0")))
    splits = ("train", "val", "test", "test")
    questions = [{"Video": f"v{n}", "Question": "Who?", "Answer": n, "Split": split} for n, split in enumerate(splits)]
    run = train(store := make_store(tmp_path / "store", 4), questions, tmp_path / "run", epochs=1, **SMALL)
    report = evaluate(run, store)
    assert (report.questions, report.on_training_videos) == (2, 1)
    assert evaluate(run, store, pandas.DataFrame(questions)) == report


def test_a_name_that_is_nearly_an_id_gets_a_suggestion(small_run, small_store):
    with pytest.raises(FramesiftError, match=r"other/V1.avi \(did you mean clips/v1.mp4\?\)"):
        evaluate(small_run, small_store, [Question("other/V1.avi", "Who?", "me")])
