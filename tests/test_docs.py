"""The examples of the extraction pages, run as they are written. Only the networks are made smaller."""

import re
import shlex
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from torch import nn
from typer.main import get_command

from framesift.cli.demo.scenes import Scene, write_video
from framesift.cli.main import app, main
from framesift.models import register_backbone
from framesift.models.recipes import resolver
from framesift.models.recipes.drafts import StreamDraft
from framesift.schemas import Sampler, open_store
from tests.archives import files_in, write_archive, write_frames
from tests.hf_models import write_siglip
from tests.videos import footage, write_collection

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
STAND_INS = {r"hf:\S*xclip\S*|resnext101": "manual-clips", r"hf:\S+": "manual-pictures"}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    register_backbone("manual-pictures", nn.Conv2d(3, 32, 8, 8), size=56)
    register_backbone("manual-clips", nn.Conv3d(3, 32, (2, 8, 8), 8), size=32, frames=2)
    streams = {"appearance": {"network": "manual-pictures"}, "motion": {"network": "manual-clips"}}
    for name in ("mstr", "quick", "siglip"):
        monkeypatch.setitem(resolver.RECIPES, name, resolver.RECIPES[name] | {"streams": streams})
    monkeypatch.chdir(tmp_path)
    write_collection(tmp_path / "videos", 2)


@pytest.fixture
def balls():
    """The videos that the pages' outputs are from."""
    for video in Path("videos").iterdir():
        video.unlink()
    write_video(Path("videos/v00.mp4"), Scene("blue", "top right", "down", 2, 1).frames(120, range(84, 96)))
    write_video(Path("videos/v01.mp4"), Scene("red", "bottom left", "right", 3, 2).frames())


def blocks(page, language):
    found = re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text())
    assert found
    return found


def table(page, heading):
    """The cells of each row of the table whose first column has this heading."""
    found = re.search(rf"(?m)^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", (DOCS / page).read_text())
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in found[1].splitlines()]


def run_commands(monkeypatch, *pages, statuses="0"):
    script = "".join(block for page in pages for block in blocks(page, "sh"))
    for network, stand_in in STAND_INS.items():
        script = re.sub(network, stand_in, script)
    for words in filter(None, map(shlex.split, script.splitlines())):
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit, match=f"^({statuses})$"):
            main()


def run_python(*pages):
    """The names that each block leaves."""
    left = [(code, {}) for page in pages for code in blocks(page, "python")]
    for code, names in left:
        exec(code, names)
    return [names for _, names in left]


def assert_shown(page, printed, but=()):
    """Each line of output on the page was printed, apart from its numbers and whatever follows a "…"."""

    def form(text):
        return re.sub(r"[\d .,]*\d[\d .,]*| +", " ", text)

    for line in "".join(blocks(page, "text")).splitlines():
        assert line.startswith(but) or form(line.partition("…")[0]) in form(printed), line


def test_extracting(balls, monkeypatch, capsys):
    Path("videos/cut-short.mp4").write_bytes(Path("videos/v01.mp4").read_bytes()[:2000])
    run_commands(monkeypatch, "extracting.md", "exchange.md", statuses="0|3")
    assert_shown("extracting.md", "".join(capsys.readouterr()), but=("recipe", "appearance", "motion"))


def test_archives_and_frame_folders(monkeypatch, tmp_path):
    write_archive(tmp_path / "shards/shard-0.tar", files_in(tmp_path / "videos"))
    write_frames(tmp_path / "pictures/cat", footage(0, 12))
    run_commands(monkeypatch, "inputs.md")


def test_sampling_and_timelines(balls, monkeypatch, capsys):
    run_commands(monkeypatch, "sampling.md", "timelines.md")
    printed = capsys.readouterr().out
    assert_shown("sampling.md", printed)
    assert blocks("timelines.md", "text")[0] in printed


def test_clips_from_a_table(balls, monkeypatch, capsys):
    Path("clips.csv").write_text(blocks("clips.md", "csv")[0])
    run_commands(monkeypatch, "clips.md")
    (names,) = run_python("clips.md")
    assert names["clip"].timestamp == pytest.approx(6.5 + names["clip"].frame_index / 12)
    assert_shown("clips.md", capsys.readouterr().out)


def test_features_for_another_project(balls, monkeypatch, capsys):
    run_commands(monkeypatch, "other-projects.md")
    run_python("other-projects.md")
    assert blocks("other-projects.md", "text")[0].replace("2048", "32") in capsys.readouterr().out
    assert open_store("resnet.zarr").recipe.streams["appearance"].grid == 1
    assert Path("frozenbilm/appearance.pth").exists()
    assert np.load("moment_detr/appearance/v00.npz")["features"].shape == (5, 32)
    assert np.load("actionformer/motion/v00.npy").shape == (30, 32)


def test_backbones(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    Path("mine.py").write_text(blocks("backbones.md", "python")[0])
    run_commands(monkeypatch, "backbones.md")
    assert capsys.readouterr().out.count("2 extracted") == 3


def test_python(capsys, monkeypatch):
    run_commands(monkeypatch, "store.md")
    *_, with_xarray, with_framesift = run_python("python.md", "store.md")
    assert np.array_equal(with_xarray["appearance"], with_framesift["store"]["v00.mp4"].appearance)
    assert "['v00.mp4' 'v01.mp4'] (2, 8, 4, 4, 32)" in capsys.readouterr().out


def test_every_command_has_its_function_listed():
    rows = table("python.md", "Command")
    listed = {name.split()[0] for row in rows for name in re.findall("`(.*?)`", row[0])}
    assert listed == get_command(app).commands.keys() - {"demo", "backbones"}
    assert all(callable(resolve_name(name)) for row in rows for name in re.findall(r"`([\w.]+)", row[1]))


def test_searching(monkeypatch, tmp_path):
    monkeypatch.setitem(
        resolver.RECIPES, "siglip", {"streams": {"appearance": {"network": write_siglip(tmp_path / "m")}}}
    )
    run_commands(monkeypatch, "search.md")
    (names,) = run_python("search.md")
    assert names["similar"][0].id == "v00.mp4" and len(names["cars"]) == 2 and Path("hits.png").exists()


def test_looking_after_an_archive(capsys, monkeypatch):
    Path("wanted.txt").write_text("v01.mp4\n")
    run_commands(monkeypatch, "archive.md")
    run_python("archive.md")
    output = capsys.readouterr().out
    assert "1 extracted, 1 already stored" in output and "{'v00.mp4': 'removed', 'v01.mp4': 'stored'}" in output


def test_the_recipe_file(monkeypatch):
    recipe = blocks("recipes.md", "toml")[0]
    Path("recipe.toml").write_text(recipe)
    assert resolver.resolve_recipe("recipe.toml", {}).shape_of("appearance") == (12, 2, 2, 512)
    Path("recipe.toml").write_text(recipe.replace("= 12", "= 1").replace("size", 'weights = "random", size'))
    run_commands(monkeypatch, "recipes.md")


@pytest.mark.parametrize(("heading", "kind"), [("Key in `sampler`", Sampler), ("Key in a stream", StreamDraft)])
def test_every_key_of_a_recipe_file_is_listed(heading, kind):
    listed = re.findall(r"\w+", " ".join(row[0] for row in table("recipes.md", heading)))
    assert sorted(listed) == sorted(kind.__struct_fields__)


def test_every_flag_of_extract_is_explained():
    flags = {flag for each in get_command(app).commands["extract"].params for flag in each.opts if flag[0] == "-"}
    assert flags <= set(re.findall(r"--[a-z-]+", " ".join(page.read_text() for page in PAGES)))


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (page.name, anchor)
    assert sorted(re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text())) == [p.name for p in PAGES[1:]]
