"""A table of questions as a list of videos."""

import json
import shutil
import tarfile

import pandas
import pytest

from framesift.models import evaluate, train
from framesift.pipeline import ask, extract
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.report.page import write_report
from framesift.schemas import FramesiftError
from framesift.schemas.questions import import_questions
from tests.models.qa.made_up import SMALL
from tests.servers import serving_files

FILES = [f"v_clip{n:02}.mp4" for n in range(12)]
CLIPS = [f"{file}#t={span}" for file in FILES for span in ("0,1", "3,4")]


@pytest.fixture
def folder(reported, tmp_path, monkeypatch):
    """The working folder, with `videos` and the tables."""
    shutil.copytree(reported / "videos", tmp_path / "videos")
    for table in reported.folder.glob("qa_*"):
        shutil.copy(table, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ids(*inputs, **options):
    return list(dict(find_videos(inputs, **options)))


def table(folder, header, *rows):
    (folder / "asked.csv").write_text("\n".join([f"question,{header}", *(f"Why?,{row}" for row in rows)]))
    return folder / "asked.csv"


@pytest.mark.parametrize("root", [None, "videos"])
def test_each_reported_table_lists_its_videos(folder, root):
    assert ids("qa_segments.csv", root=root) == CLIPS
    for name in ("options_map.json", "lettered.json", "two_ids.json", "no_prefix.csv", "numbered.csv"):
        assert ids(f"qa_{name}", root=root) == FILES
    assert ids("qa_apart_a.json", "qa_apart_q.json", root=root) == FILES


def test_any_form_of_the_table_in_any_folder(folder):
    rows = pandas.read_csv("qa_segments.csv")
    rows = pandas.concat([rows, rows], ignore_index=True).reset_index(names="id").drop(columns="answer")
    (folder / "tables").mkdir()
    rows.to_json("tables/q.json", orient="records")
    rows.assign(video="videos\\" + rows.video + ".mp4").to_excel("tables/q.xlsx")
    import_questions(["qa_segments.csv"], "tables/q.parquet")
    assert ids("tables/q.json") == ids("tables/q.xlsx") == ids("tables/q.parquet") == CLIPS


@pytest.mark.parametrize("column", ["video", "Video ID", "youtube_id"])
def test_a_table_that_asks_nothing_may_give_names_too(folder, column):
    clips = folder / "clips.csv"
    clips.write_text(f"{column},start,end,label\nv_clip00,0,1,a\nclip00,3,4,b\nv_clip01,0,1,a\nv_clip00,0,1,c\n")
    assert ids(clips) == ids(clips, root="videos") == CLIPS[:3]
    clips.write_text(f"{column},id\nv_clip01,second\nv_clip00,first\n")
    assert {name: file.url[-6:] for name, file in find_videos([clips])} == {"first": "00.mp4", "second": "01.mp4"}
    clips.write_text(f"{column}\nv_clip00\ngone\n")
    with pytest.raises(FramesiftError, match=r"such as gone \(line 3\)"):
        ids(clips)


def test_a_shells_star_skips_json(folder):
    shutil.copy("qa_two_ids.json", "videos")
    (folder / "videos/v_clip11.mp4").unlink()
    (folder / "videos/notes.json").write_text(json.dumps({"title": "x"}))
    assert ids(*(folder / "videos").iterdir()) == FILES[:11]
    with pytest.raises(FramesiftError, match="Found no videos"):
        ids("videos/notes.json")


def test_a_missing_or_ambiguous_name_is_named(folder):
    with pytest.raises(FramesiftError, match=r"1 of its 2 videos are not in .*such as gone \(line 3\)"):
        ids(table(folder, "video", "v_clip00", "gone", "gone"))
    shutil.copytree("videos", "copies")
    with pytest.raises(FramesiftError, match=r"line 2: v_clip00 could be .*copies/v_clip00.mp4 or .*videos/v_clip00"):
        ids("qa_segments.csv")
    assert ids("qa_segments.csv", root="videos") == CLIPS
    assert ids(table(folder, "video", "copies/v_clip00", "./videos/v_clip00.mp4")) == [
        "copies/v_clip00.mp4",
        "videos/v_clip00.mp4",
    ]
    with pytest.raises(FramesiftError, match="line 3: its end"):
        ids(table(folder, "video,start,end", "v_clip00,0,1", "v_clip00,1,1"))


def test_a_video_id_beside_a_path_is_the_id(folder):
    assert ids(table(folder, "path,video_id", *["videos/v_clip00.mp4,first"] * 2)) == ["first"]
    assert ids(table(folder, "path,id", "videos/v_clip00.mp4,first")) == ["v_clip00.mp4"]


def test_an_address_is_used_unless_the_root_has_the_file(folder):
    with serving_files(folder / "videos") as address:
        asked = table(folder, "video_name,url,start,end", f"v_clip00,http://{address}/v_clip00.mp4,0,1")
        urls = [dict(find_videos([asked], root))["v_clip00.mp4#t=0,1"].url for root in (None, "videos")]
    assert urls == [f"{place}/v_clip00.mp4#t=0,1" for place in (f"http://{address}", folder / "videos")]


def test_names_of_archive_members_and_frame_folders(folder, reported):
    (folder / "packed").mkdir()
    with tarfile.open("packed/shard.tar", "w") as archive:
        archive.add("videos/v_clip00.mp4", "v_clip00.mp4")
    asked = table(folder, "video,start,end", "clip00,0,0.4")
    assert ids(asked, root="packed") == ["shard.tar/v_clip00.mp4#t=0,0.4"]
    assert ids(asked, root=reported / "frame_folders", rate=25) == ["v_clip00#t=0,0.4"]


def test_one_table_serves_from_extraction_to_the_report(folder, tiny, monkeypatch):
    monkeypatch.setattr("framesift.models.qa.training.trainer.draw_curves", lambda run: b"")
    rows = [
        f"videos/{file},{side},{span}" for file in FILES[:3] for side, span in (("left", "0,0.5"), ("right", "3.5,9"))
    ]
    asked = table(folder, "video,answer,start,end", *rows)
    assert extract(asked, "store", recipe=tiny).extracted == 6
    run = train("store", asked, "run", epochs=1, **SMALL)
    asked.write_text(asked.read_text().replace("3.5,9", "3.5,4"))  # the videos' true end
    last = evaluate(run, "store", asked).predictions[-1]
    assert last.video.endswith(".mp4#t=3.5,9")
    assert ask(run, f"videos/{last.video}", "Why?").top[0][1] == pytest.approx(last.probability, abs=0.02)
    with pytest.raises(FramesiftError, match="--store"):
        ask(run, last.video, "Why?")
    write_report("store", "report.html", run=run, videos=0)
    page = (folder / "report.html").read_text()
    assert last.video in page and "was not found" not in page
