from inspect import signature

import typer

from framesift.cli.main import app
from framesift.models import train
from framesift.pipeline import write_report
from framesift.schemas.questions import write_questions
from tests.models.qa.made_up import SMALL, make_questions, make_store


def test_the_command_writes_the_page_that_the_function_does(framesift, tmp_path):
    store = make_store(tmp_path / "store")
    train(store, make_questions(), "run", epochs=1, **SMALL)
    write_questions(make_questions()[::3], "some.parquet")
    options = {"run": "run", "questions": "some.parquet", "split": "all", "videos": 2, "root": "moved", "device": "cpu"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert framesift("report", store, "command.html", *flags)[:2] == (0, "command.html\n")
    write_report(store, "function.html", **options)
    assert (tmp_path / "command.html").read_text() == (tmp_path / "function.html").read_text()

    own = [parameter.name for parameter in typer.main.get_command(app).commands["report"].params]
    assert [*own, "on_progress"] == list(signature(write_report).parameters)
