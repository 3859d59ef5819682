import json

import numpy as np
import pytest
from typer.testing import CliRunner

from framesift.cli.main import app
from framesift.models import evaluate, open_run, train
from framesift.schemas import FramesiftError
from tests.models.qa.made_up import SMALL, make_questions, make_store


def framesift(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_from_a_spreadsheet_to_a_report(tmp_path):
    store, sheet, table, run = make_store(tmp_path / "store"), *(tmp_path / n for n in ("q.csv", "q.parquet", "run"))
    rows = [f"{q.video};{q.question};{q.answer};[bold]{q.task}" for q in make_questions("count")]
    sheet.write_text("\n".join(["Video;Question;Answer;Type", *rows, "ghost;How many?;1;"]))
    assert framesift("questions", "import", sheet, table).stdout.startswith("41 questions about 41 video names")

    small = ["--option", "size=16", "--option", "S-V2Q=false", "--word-vectors", "none", "--skip-missing"]
    trained = framesift("train", store, sheet, run, "--task", "count", "--epochs", 2, *small)
    assert "1 questions were skipped" in trained.stdout
    assert "epoch 2/2" in trained.stderr
    assert open_run(run).settings.options.items() >= {"size": 16, "s_v2q": False, "slc": True}.items()

    scored = framesift("evaluate", run, store, table, "--skip-missing", "--json", "--predictions", tmp_path / "p.jsonl")
    report = json.loads(scored.stdout)
    predictions = [json.loads(line) for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    assert report["mse"] == pytest.approx(
        np.mean([(int(p["answer"]) - int(p["prediction"])) ** 2 for p in predictions])
    )
    assert (report["questions"], report["skipped"], report["by_type"]) == (4, 1, {"[bold]count": report["mse"]})
    assert {"prior", "mse_zeros_raised"} <= report.keys()

    on_training = framesift("evaluate", run, store, table, "--split", "train").stdout
    assert "[bold]count" in on_training
    assert "32 questions are about training videos" in on_training


def test_an_option_needs_a_value():
    result = framesift("train", "store", "questions", "run", "--option", "slc")
    assert (result.exit_code, "NAME=VALUE" in result.stderr) == (2, True)


def test_predicting_asking_by_id_and_describing_a_run(tmp_path):
    store, run = make_store(tmp_path / "store"), tmp_path / "run"
    train(store, make_questions(), run, epochs=3, **SMALL)
    questions = ["What colour is it?", "Which way?"]
    (tmp_path / "new.csv").write_text("video,question\n" + "".join(f"v1,{text}\n" for text in questions))
    assert "2 rows" in framesift("predict", run, store, tmp_path / "new.csv", tmp_path / "out.jsonl").stdout
    predicted = [json.loads(line)["prediction"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    asked = json.loads(framesift("ask", run, "v1", *questions, "--store", store, "--json").stdout)
    assert [(each["question"], each["answer"]) for each in asked] == list(zip(questions, predicted, strict=True))
    assert framesift("ask", run, "v1", questions[0], "--store", store).stdout.startswith(f"{predicted[0]}\n")
    assert framesift("ask", run, "v1", *questions[0].split(), "--store", store).exit_code == 2
    with pytest.raises(FramesiftError, match="did you mean clips/v1.mp4"):
        framesift("ask", run, "V1", questions[0], "--store", store)

    facts = json.loads(framesift("info", run, "--json").stdout)
    assert (facts["model"], facts["epochs"], facts["finished"], facts["questions"]["test"]) == ("mstr", 3, True, 8)
    assert facts["best"]["val_figure"] == evaluate(run, store, split="val").figure
    assert "3 of 3" in framesift("info", run).stdout
