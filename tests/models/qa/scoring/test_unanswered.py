import csv
import json

import openpyxl
import pandas
import pytest

from framesift.models import answer, evaluate, predict, train
from framesift.pipeline import ask
from framesift.schemas import FramesiftError, UsageError, open_store
from tests.models.qa.made_up import COLOURS, SMALL, make_questions

HEADINGS = ["", "Video ID", "Question", "My note", "Score"]
ROWS = [
    ["007", "v2", "What colour is it?", "=1+1", "-1.5"],
    ["1e3", "clips/v0.mp4", "Which way does it go from here?", 'two\n"lines", é ', ""],
    ["007", "v2", "What colour is it?", "@me", "3"],
    ["", "v1", "What colour is it?", "", ""],
]
EXPECTED = ["blue", "left", "blue", "green"]


@pytest.fixture
def table(tmp_path):
    with (tmp_path / "q.csv").open("w", newline="", encoding="utf-16") as file:
        csv.writer(file, delimiter=";").writerows([["My questions"], HEADINGS, *ROWS])
    return tmp_path / "q.csv"


def test_each_format_keeps_the_rows_and_their_text(small_run, small_store, table, tmp_path):
    for name in ("out.csv", "out.xlsx", "out.jsonl", "out.parquet") * 2:
        rows = predict(small_run, small_store, table, tmp_path / name)
    expected = [[*row, colour] for row, colour in zip(ROWS, EXPECTED, strict=True)]
    for name, frame in {
        "returned": pandas.DataFrame(rows),
        "jsonl": pandas.read_json(tmp_path / "out.jsonl", lines=True, dtype=False),
        "parquet": pandas.read_parquet(tmp_path / "out.parquet"),
    }.items():
        assert (list(frame), frame.values[:, :6].tolist()) == ([*HEADINGS, "prediction", "probability"], expected), name
    cells = [row[:6] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2)]
    assert [[cell.value or "" for cell in row] for row in cells] == expected
    assert {cell.data_type for row in cells for cell in row if cell.value} == {"s"}
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1][:6] == ["007", "v2", "What colour is it?", "'=1+1", "-1.5", "blue"]
    alone = answer(small_run, open_store(small_store)["v2"], "What colour is it?")
    assert rows[0]["probability"] == pytest.approx(alone.top[0][1], abs=1e-4)


def test_nothing_but_predictions_is_overwritten(small_run, small_store, table, tmp_path):
    predict(small_run, small_store, table, out := tmp_path / "out.csv")
    (tmp_path / "link.csv").symlink_to(out)
    before = table.read_bytes(), out.read_bytes()
    for source, target in ((table, table), (out, out), (tmp_path / "link.csv", out), (out, table)):
        with pytest.raises(FramesiftError, match=r"is the table of questions|holds no predictions"):
            predict(small_run, small_store, source, target)
    assert (table.read_bytes(), out.read_bytes()) == before
    assert list(predict(small_run, small_store, out)[0])[-3:] == ["probability", "prediction_2", "probability_2"]


def test_rows_that_cannot_be_answered_keep_their_places(small_run, small_store, tmp_path):
    rows = [
        {"qid": 7, "video": "ghost", "question": "What colour is it?"},
        {"qid": 8, "video": "v0", "question": "What colour is it?", "choices": ["red", "blue"]},
        {"qid": 9, "video": "v0", "question": "What colour is it?"},
    ]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    with pytest.raises(FramesiftError, match=r"(?s)ghost.*--skip-missing"):
        predict(small_run, small_store, rows)
    answered = predict(small_run, small_store, tmp_path / "q.json", skip_missing=True)
    assert [(row["qid"], row["prediction"]) for row in answered] == [(7, None), (8, None), (9, "red")]
    with pytest.raises(FramesiftError, match="record 1: there is no column 'question'"):
        predict(small_run, small_store, ["v0"])


@pytest.mark.parametrize("task", ["choice", "count"])
def test_it_answers_as_evaluate_does(small_store, tmp_path, task):
    questions = make_questions(task)
    run = train(small_store, questions, tmp_path, epochs=2, **SMALL)
    frame = pandas.DataFrame(
        {"video": q.video, "question": q.question, "choices": "|".join(q.choices)} for q in questions
    )
    expected = [each.prediction for each in evaluate(run, small_store, questions, split="all").predictions]
    assert [row["prediction"] for row in predict(run, small_store, frame)] == expected


def test_a_table_of_labels_trains_a_classifier(small_store, tmp_path):
    (tmp_path / "labels.csv").write_text("Video,Label\n" + "".join(f"v{n},{COLOURS[n % 3]}\n" for n in range(39)))
    settings = SMALL | {"word_vectors": None, "batch_size": 4, "epochs": 8}
    run = train(small_store, tmp_path / "labels.csv", tmp_path / "run", **settings)
    assert run.settings.word_vectors == "none"
    assert evaluate(run, small_store, tmp_path / "labels.csv", split="all").by_type == dict.fromkeys(COLOURS, 1)
    (tmp_path / "new.txt").write_text("v39\n\nclips/v1.mp4\n")
    (tmp_path / "new.csv").write_text("path\nv39\nv1\n")
    for videos in (tmp_path / "new.txt", tmp_path / "new.csv", ["v39", "v1"], pandas.Series(["v39", "v1"])):
        assert [row["prediction"] for row in predict(run, small_store, videos)] == ["red", "green"]
    store = open_store(small_store)
    assert [row["video"] for row in predict(run, store, store)] == list(store)
    assert ask(run, "v2", store=small_store).answer == "blue"
    with pytest.raises(UsageError, match="takes no question"):
        ask(run, "v2", "How many?", store=small_store)
