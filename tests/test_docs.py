"""The examples of the extraction pages, run as they are written. Only the `quick` recipe is made smaller."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from framesift.cli.main import main
from framesift.models.recipes import resolver
from tests.archives import files_in, write_archive, write_frames
from tests.hf_models import write_siglip
from tests.videos import footage, write_collection

DOCS = Path(__file__).parent.parent / "docs"
SMALL = {"network": "resnet18", "weights": "random", "size": 64}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    streams = {"appearance": SMALL, "motion": SMALL | {"network": "resnet18-differences"}}
    monkeypatch.setitem(resolver.RECIPES, "quick", {"streams": streams})
    monkeypatch.chdir(tmp_path)
    write_collection(tmp_path / "videos", 2)
    write_archive(tmp_path / "shards/shard-0.tar", files_in(tmp_path / "videos"))
    write_frames(tmp_path / "pictures/cat", footage(0, 12))


def blocks(page, language):
    found = re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text())
    assert found
    return found


def run_commands(monkeypatch, *pages):
    for line in "".join(block for page in pages for block in blocks(page, "sh")).splitlines():
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit, match="^0$"):
            main()


def test_commands(monkeypatch):
    run_commands(monkeypatch, "extracting.md", "exchange.md", "timelines.md")


def test_python(capsys, monkeypatch):
    def names_after(code):
        exec(code, names := {})
        return names

    run_commands(monkeypatch, "store.md")
    *_, with_xarray, with_framesift = map(names_after, blocks("python.md", "python") + blocks("store.md", "python"))
    assert np.array_equal(with_xarray["appearance"], with_framesift["store"]["v00.mp4"].appearance)
    assert "['v00.mp4' 'v01.mp4'] (2, 8, 4, 4, 512)" in capsys.readouterr().out


def test_searching(monkeypatch, tmp_path):
    monkeypatch.setitem(
        resolver.RECIPES, "siglip", {"streams": {"appearance": {"network": write_siglip(tmp_path / "m")}}}
    )
    run_commands(monkeypatch, "search.md")
    exec(blocks("search.md", "python")[0], names := {})
    assert names["similar"][0].id == "v00.mp4" and len(names["cars"]) == 2 and Path("hits.png").exists()


def test_looking_after_an_archive(capsys, monkeypatch):
    Path("wanted.txt").write_text("v01.mp4\n")
    run_commands(monkeypatch, "archive.md")
    exec(blocks("archive.md", "python")[0], {})
    output = capsys.readouterr().out
    assert "1 extracted, 1 already stored" in output and "{'v00.mp4': 'removed', 'v01.mp4': 'stored'}" in output


def test_the_recipe_file():
    Path("recipe.toml").write_text(blocks("recipes.md", "toml")[0])
    assert resolver.resolve_recipe("recipe.toml", {}).streams["appearance"].shape == (2, 2, 512)


def test_links_lead_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
