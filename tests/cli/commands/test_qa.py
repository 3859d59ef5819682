import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from framesift.cli.main import app
from framesift.cli.plots.answer import draw_answer, plot_answer
from framesift.models import Answer, open_run
from framesift.models.qa.nets.model import Attention
from framesift.schemas import FramesiftError
from tests.models.qa.made_up import make_questions, make_store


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


def answer_with(attention, samples=2):
    return Answer("Who runs?", "$x_$", [("$x_$", 0.9)], [], list(range(samples)), [0.0] * samples, attention)


def test_the_plot_lights_the_attended_cell_and_names_each_row():
    cells = torch.tensor([[0.01, 0.97], [0.01, 0.01]]).expand(2, 2, 2)
    attention = {
        "spatial": Attention(("sample", "y", "x"), cells),
        "motion": Attention(("sample",), torch.tensor([0.2, 0.8])),
        "appearance": Attention(("word", "sample"), torch.eye(2)),
    }
    _, lit, rows = draw_answer(answer_with(attention), [np.full((30, 50, 3), 200, np.uint8)] * 2).subfigs
    picture = lit.axes[0].images[0].get_array()
    assert picture[:15, 25:].min() > 3 * max(picture[15:].max(), picture[:, :25].max())
    labels = [label.get_text() for label in rows.axes[0].get_yticklabels()]
    assert labels == ["motion", "appearance: who", "appearance: runs"]


def test_a_plot_needs_no_attention_but_a_known_format(tmp_path):
    answer, pictures = answer_with({}, samples=9), [np.zeros((40, 20, 3), np.uint8)] * 9
    plot_answer(answer, pictures, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(FramesiftError, match="Can't write the plot"):
        plot_answer(answer, pictures, tmp_path / "plot.docx")
