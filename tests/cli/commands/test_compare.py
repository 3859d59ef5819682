import json
import re

import pytest
from typer.testing import CliRunner

from framesift.cli.main import app
from framesift.schemas.questions import write_questions
from tests.cli.commands.test_qa import framesift
from tests.models.qa.made_up import make_questions, make_store


def test_the_table_and_the_json_agree(tmp_path):
    store, other = make_store(tmp_path / "store"), make_store(tmp_path / "Two: Samples", samples=2)
    write_questions(make_questions("count"), tmp_path / "q.parquet")
    variants = ["TMCF", "slc=false", f"N=2 | [/b]: store='{other}' model=tmcf fusion=ADD batch-size=8"]
    flags = ["--seeds", 2, "--epochs", 1, "--option", "size=16", "--word-vectors", "none"]
    command = ["compare", store, tmp_path / "q.parquet", tmp_path / "runs", *variants, *flags]

    printed = framesift(*command)
    assert "slc=false (mstr), seed 1, epoch 1/1" in printed.stderr
    again = framesift(*command, "--json")
    assert "epoch" not in again.stderr
    result = json.loads(again.stdout)
    first, second, third = result["variants"]
    assert (first["settings"]["model"], second["settings"]["slc"], third["store"]) == ("tmcf", False, str(other))
    assert third["settings"].items() >= {"fusion": "add", "batch_size": 8, "size": 16, "epochs": 1}.items()

    table = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:3]] for line in printed.stdout.splitlines()[:6]]
    assert table[0] == ["variant", "mse"]
    assert table[4] == [r"N=2 \| [/b]", "{mean:.2f} ± {std:.2f}".format(**third["figure"])]
    assert table[5] == ["without video", f"{result['prior']:.2f}"]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        (["a: slc"], "NAME=VALUE"),
        (["a:", "a: slc=false"], "two variants"),
        (["a: store='x"], "open quote"),
    ],
)
def test_a_variant_that_cannot_be_read(variants, message):
    result = framesift("compare", "store", "questions", "runs", *variants)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_name_that_is_no_models_says_that_it_changes_nothing():
    result = CliRunner().invoke(app, ["compare", "store", "questions", "runs", "tmfc"])
    assert "'tmfc' is not a model" in result.stderr
