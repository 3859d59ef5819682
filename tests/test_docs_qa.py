"""The examples of the question-answering pages, run as they are written, but with tiny networks, models and data."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from typer.main import get_command

from framesift.cli.demo.scenes import random_scenes, write_video
from framesift.cli.main import app, main
from framesift.models import register_backbone
from framesift.models.qa import settings
from framesift.models.qa.training import plan
from framesift.models.recipes import resolver
from framesift.pipeline import extract
from framesift.schemas.questions import read_questions
from tests.archives import files_in, write_archive
from tests.hf_models import write_siglip
from tests.test_docs import DOCS, blocks, table

SPLITS = ("train", "train", "val", "test")  # of the four videos
CHOICES = {f"a{number}": text for number, text in enumerate(["sit", "run", "hop", "nod", "eat"], 1)}


def small_settings(given, saved):
    options = {**(given.get("options") or {}), "size": 8}
    return settings.resolve_settings({**given, "epochs": 1, "word_vectors": "none", "options": options}, saved)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    register_backbone("docs-pictures", torch.nn.Conv2d(3, 4, 8, 8), size=56)
    register_backbone("docs-clips", torch.nn.Conv3d(3, 4, (2, 8, 8), 8), size=32, frames=2)
    streams = {"appearance": {"network": "docs-pictures"}, "motion": {"network": "docs-clips"}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(resolver.RECIPES, "mstr", {"streams": streams})
        patch.setattr(plan, "resolve_settings", small_settings)
        patch.chdir(tmp_path_factory.mktemp("docs"))
        write_data()
        yield


def write_data():
    for number, scene in enumerate(random_scenes(len(SPLITS))):
        write_video(video := Path(f"YouTubeClips/video{number}.mp4"), scene.frames(4))
        for folder in ("gifs", "TestVideo" if SPLITS[number] == "test" else "TrainValVideo"):
            Path(folder).mkdir(exist_ok=True)
            shutil.copy(video, folder)
    shutil.copy(video, "new.mp4")
    extract("YouTubeClips", "store.zarr")
    shutil.copytree("store.zarr", "vgg.zarr")
    Path("questions.csv").write_text("video,question,answer\n" + "".join(f"video{n},Who?,a{n}\n" for n in range(4)))
    Path("labels.csv").write_text("video,label\n" + "".join(f"video{n},a{n}\n" for n in range(4)))
    Path("new_questions.csv").write_text("video,question\nvideo0,Who?\n")
    Path("new_videos.txt").write_text("video0\n")

    for folder in ("msvd-qa", "msrvtt-qa", "tgif-qa"):
        Path(folder).mkdir()
    Path("msvd-qa/youtube_mapping.txt").write_text("".join(f"video{n} vid{n}\n" for n in range(4)))
    for split in set(SPLITS):
        rows = [{"id": n, "video_id": n, "question": "who?", "answer": "man"} for n in range(4) if SPLITS[n] == split]
        for folder in ("msvd-qa", "msrvtt-qa"):
            Path(folder, f"{split}_qa.json").write_text(json.dumps(rows))
    for task, columns in {"action": CHOICES, "transition": CHOICES, "frameqa": {"type": "1"}, "count": {}}.items():
        for split, videos in (("Train", range(3)), ("Test", [3])):
            rows = [["gif_name", "question", "answer", *columns]]
            rows += [[f"video{n}", "what?", str(n), *columns.values()] for n in videos]
            Path(f"tgif-qa/{split}_{task}_question.csv").write_text("\n".join(map("\t".join, rows)))


def run_commands(page, monkeypatch):
    """Bash expands the loops, braces and globs. The commands then run in this process, which has torch loaded."""
    script = "framesift() { printf '%s\\0' framesift \"$@\"; echo; }\n" + "".join(blocks(page, "sh"))
    script = script.replace("resnet50-differences", "docs-clips")
    for line in subprocess.run(["bash", "-euc", script], capture_output=True, check=True).stdout.splitlines():
        command = os.fsdecode(line).split("\0")[:-1]
        monkeypatch.setattr(sys, "argv", command + ["--seeds", "1"] * (command[1] == "compare"))
        with pytest.raises(SystemExit, match="^0$"):
            main()


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    monkeypatch.setattr("framesift.models.qa.training.trainer.draw_curves", lambda run: b"")


@pytest.fixture
def siglip(monkeypatch, tmp_path):
    streams = {"appearance": {"network": write_siglip(tmp_path / "model")}}
    monkeypatch.setitem(resolver.RECIPES, "siglip", {"streams": streams})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))  # where the texts' vectors are kept


def test_the_readme_and_the_report_page(workplace, siglip, monkeypatch, tmp_path, capsys):
    shutil.copytree("YouTubeClips", tmp_path / "videos")
    for name in ("new.mp4", "questions.csv"):
        shutil.copy(name, tmp_path)
    shutil.copy("new.mp4", tmp_path / "videos/v00.mp4")
    monkeypatch.chdir(tmp_path)
    run_commands("../README.md", monkeypatch)
    shutil.copytree("archive.zarr", "store.zarr")
    run_commands("report.md", monkeypatch)
    assert "Scores on the test questions" in " ".join(Path("report.html").read_text().split())
    Path("report.html").unlink()
    exec(blocks("report.md", "python")[0], {})
    assert capsys.readouterr().out.endswith("4 4\n") and Path("report.html").exists()
    exec(blocks("../README.md", "python")[0], {})
    assert capsys.readouterr().out.endswith("(8, 32)\n")


def test_a_benchmark_from_download_to_score(workplace, monkeypatch, tmp_path, capsys):
    write_archive(
        tmp_path / "YouTubeClips.tar", {f"YouTubeClips/{n}": data for n, data in files_in(Path("YouTubeClips")).items()}
    )
    shutil.copytree("msvd-qa", tmp_path / "msvd-qa")
    monkeypatch.chdir(tmp_path)
    run_commands("benchmark.md", monkeypatch)
    assert re.search(r"all \(test\) +1 +100.0%", capsys.readouterr().out)


def test_the_training_commands(workplace, monkeypatch):
    run_commands("training.md", monkeypatch)
    run_commands("models.md", monkeypatch)
    assert Path("answer.png").read_bytes().startswith(b"\x89PNG")
    files = re.findall(r"`(\w+\.\w+)`", " ".join(row[0] for row in table("training.md", "File in the run")))
    assert sorted(files) == sorted(path.name for path in Path("runs/first").glob("[!.]*"))


def test_the_papers_data_sets_and_their_ablation_tables(workplace, siglip, monkeypatch, capsys):
    run_commands("questions.md", monkeypatch)
    assert capsys.readouterr().out.count("all (test)") == 6
    run_commands("comparing.md", monkeypatch)
    assert capsys.readouterr().out.count("| without video") == 5
    shutil.copytree("YouTubeClips", "videos")
    run_commands("aligned.md", monkeypatch)
    assert capsys.readouterr().out.count("| without video") == 6


def test_python(workplace, capsys):
    for page in ("training.md", "comparing.md", "questions.md"):
        for code in blocks(page, "python"):
            exec(code, {})
    assert "torch.Size([4, 8, 4, 4, 4]) torch.Size([4, 8, 4])" in capsys.readouterr().out
    assert read_questions("questions.parquet")[-1].question == "What barks?"


def test_the_example_table(tmp_path):
    (tmp_path / "questions.csv").write_text(blocks("questions.md", "csv")[0])
    assert [question.answer for question in read_questions(tmp_path / "questions.csv")] == ["cat", "man"]


def test_every_flag_of_train_is_listed():
    listed = re.findall(r"--[a-z-]+", " ".join(row[0] for row in table("training.md", "Flag")))
    flags = [flag for each in get_command(app).commands["train"].params for flag in each.opts if flag.startswith("--")]
    assert sorted(listed) == sorted(flags)


@pytest.mark.parametrize(("paper", "last"), [("MSTR", 19), ("TMCF", 17)])
def test_each_equation_has_one_row_whose_code_exists(paper, last):
    numbers = []
    for _, equations, code, _ in (row for row in table("models.md", "Paper") if row[0] == paper):
        if span := re.fullmatch(r"(\d+) to (\d+)", equations):
            numbers += range(int(span[1]), int(span[2]) + 1)
        elif equations[0].isdigit():
            numbers += map(int, equations.split(", "))
        names = re.findall(r"`(.*?)`", code)
        assert names
        for name in names:
            if name.endswith(".py"):
                assert (DOCS.parent / ("" if "/" in name else "models/qa") / name).is_file()
            else:
                assert resolve_name(f"framesift.models.qa.{name}")
    assert sorted(numbers) == list(range(1, last + 1))
