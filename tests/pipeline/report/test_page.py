import base64
import io
import logging
import re
import shutil
import socket
import time
from dataclasses import dataclass, field
from html.parser import HTMLParser

import av
import fsspec
import h5py
import msgspec
import numpy as np
import pytest
from PIL import Image

from framesift.models import answer, evaluate, train
from framesift.models.qa.scoring import cases
from framesift.pipeline import extract, import_features, write_report
from framesift.pipeline.decoding import pool
from framesift.pipeline.inputs import files
from framesift.pipeline.report import originals
from framesift.schemas import FramesiftError, Record, UsageError, open_store
from framesift.schemas.questions import Question, write_questions
from framesift.schemas.store.index import append, commit_name
from tests import faults
from tests.models.qa.made_up import SHAPES, SMALL, SMALL_TMCF, make_questions, make_store
from tests.servers import serving_files
from tests.stores import new_writer, random_streams, start_job, stored
from tests.videos import footage, write_video

HOSTILE = "<img src=x onerror=alert(1)> \"'{{ 7*7 }} $\\frac{$ 猫"
VIDEOS = {f"{HOSTILE}.mp4": 24, "crash.mp4": 50, "one frame.mp4": 1}  # and their frames, at 25 a second


@dataclass
class Node:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def all(self, tag=None, **attributes):
        found = []
        for child in (child for child in self.children if isinstance(child, Node)):
            if tag in (None, child.tag) and all(child.attributes.get(k.strip("_")) == v for k, v in attributes.items()):
                found.append(child)
            found += child.all(tag, **attributes)
        return found

    def __getitem__(self, section):
        return self.all(id=section)[0]

    @property
    def text(self):
        return " ".join("".join(child if isinstance(child, str) else child.text for child in self.children).split())

    def texts(self, tag, **attributes):
        return [node.text for node in self.all(tag, **attributes)]

    def facts(self):
        return dict(zip(self.texts("dt"), self.texts("dd"), strict=True))

    def rows(self):
        return [row.texts("th") + row.texts("td") for row in self.all("tr")]

    def pictures(self):
        files = (base64.b64decode(image.attributes["src"].partition(",")[2]) for image in self.all("img"))
        return [np.asarray(Image.open(io.BytesIO(file)), float) for file in files]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("", {})]

    def handle_starttag(self, tag, attributes):
        node = Node(tag, dict(attributes))
        self.open[-1].children.append(node)
        if tag not in ("meta", "link", "img"):
            self.open.append(node)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


@pytest.fixture
def report(tmp_path):
    """Every page is also checked to be well formed, and to load and run nothing."""

    def write(store, **options):
        write_report(store, tmp_path / "report.html", **options)
        parser, html = Parser(), (tmp_path / "report.html").read_text()
        parser.feed(html)
        [page] = parser.open
        assert not page.all("script") and not re.search(r"url\(|@import|secret", html)
        for name, value in (item for node in page.all() for item in node.attributes.items()):
            assert not name.startswith("on")
            assert value.startswith(("data:", "#")) if name in ("src", "href") else not re.search("nan|inf", value)
        return page

    return write


@pytest.fixture(scope="module")
def store(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("collection")
    for seed, (name, frames) in enumerate(VIDEOS.items()):
        write_video(folder / "videos" / name, footage(seed, frames))
    for name, content in {"<script>.mp4": "", "empty.mp4": "", "page.mp4": "<!DOCTYPE html><html>"}.items():
        (folder / "videos" / name).write_text(content)
    extract(folder / "videos", folder / "store.zarr", recipe=tiny)
    return folder / "store.zarr"


def store_of(path, *changes):
    """A store with a made-up video for each set of changes to its record."""
    writer = new_writer(path, shard_size=64)
    job, _ = start_job(writer, [f"v{number}" for number in range(len(changes))])
    outcomes = [stored(f"v{number}", random_streams(number)) for number in range(len(changes))]
    changed = [type(o)(msgspec.structs.replace(o.record, **c), o.features) for o, c in zip(outcomes, changes)]  # noqa: B905
    writer.commit(job, 0, changed)
    return path


def assert_shows(pictures, video, frame_index):
    with av.open(video) as container:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert [np.abs(frames - picture).mean((1, 2, 3)).argmin() for picture in pictures] == list(frame_index)


def test_timelines_show_the_samples_that_a_run_reads(store, tmp_path, report):
    extract(None, tmp_path / "store", regenerate_from=store, fps=10, motion="none")
    table = [
        Question(video, "What?", "this", split=split)
        for video, split in zip(VIDEOS, ("train", "test", "val"), strict=True)
    ]
    run = train(tmp_path / "store", table, tmp_path / "run", epochs=1, samples=5, **SMALL)
    page = report(tmp_path / "store", run=run)
    assert page["recipe"].facts().items() >= {"fps": "10", "samples in all": "31"}.items()
    assert page["recipe"].facts()["gives"].startswith("T×2×2×512")
    picked = open_store(tmp_path / "store").pick("crash", 5).frame_index
    assert_shows(page["sampling"].all("article")[1].pictures(), store.parent / "videos/crash.mp4", picked)
    assert_shows(page["right"].pictures()[:4], store.parent / "videos/crash.mp4", picked[:4])


def test_the_page_agrees_with_the_store_and_its_videos(store, report):
    videos, progress = open_store(store), []
    page = report(videos, on_progress=lambda *now: progress.append(now))
    assert progress == [(1, 3), (2, 3), (3, 3)]
    assert page["counts"].facts().items() >= {"videos stored": "3", "rejected": "3", "pending": "0"}.items()
    assert page["recipe"].all("article")[0].facts()["gives"] == "4×2×2×512 (sample, y, x, channel)"
    assert page["recipe"].facts()["weights"].startswith("random")
    rejects = [(group.texts("b"), group.texts("li")) for group in page["rejects"].all("details")]
    assert rejects == [(["2"], ["<script>.mp4", "empty.mp4"]), (["1"], ["page.mp4"])]
    assert "the file is empty" in page["rejects"].texts("summary")[0]
    assert page["lengths"].facts() == {"shortest": "0.04 s", "median": "0.96 s", "longest": "2 s", "in all": "3 s"}
    bars = [re.fullmatch(r"(.+) to (.+): 1 video", tip).groups() for tip in page["lengths"].texts("title")]
    assert all(float(a) <= frames / 25 <= float(b) for (a, b), frames in zip(bars, [1, 24, 50], strict=True))

    for card, stream in zip(page["features"].all("article"), ("appearance", "motion"), strict=True):
        values, shown = videos.read(videos, stream).astype(float), card.facts()
        figures = [float(shown[name]) for name in ("mean", "standard deviation", "least", "greatest")]
        assert figures == pytest.approx([values.mean(), values.std(), values.min(), values.max()], rel=0.006)
        assert shown["zeros"] == f"{(values == 0).mean():.1%}"
        assert shown["constant channels"] == f"{(np.ptp(values.reshape(-1, 512), axis=0) == 0).sum()} of 512"

    for card, (name, frames) in zip(page["sampling"].all("article"), VIDEOS.items(), strict=True):
        assert card.texts("bdi") == [name]
        assert card.texts("p", class_="axis") + card.texts("span", class_="upright") == ["frame", "change"]
        assert_shows(card.pictures(), store.parent / "videos" / name, videos[name].frame_index)
        marks = [float(mark.attributes["d"][1:].split()[0]) for mark in card.all("path", class_="mark")]
        assert marks == pytest.approx(100 * videos[name].frame_index / max(frames - 1, 1), abs=0.01)


def test_the_frames_are_the_stored_ones_where_sampling_again_would_pick_others(store, report, tmp_path):
    record = open_store(store).record("crash")
    facts = {name: getattr(record, name) for name in ("source", "size", "content_hash", "frames")}
    assert_shows(report(store_of(tmp_path / "store", facts)).pictures(), record.source, range(8))


def test_a_shown_file_is_hashed_once(store, report, monkeypatch):
    hashed, sha256_of = [], files.sha256_of
    monkeypatch.setattr(files, "sha256_of", lambda file: hashed.append(file) or sha256_of(file))
    assert report(store, videos=1).pictures() and len(hashed) == 1


def test_videos_that_are_gone_changed_or_crash_the_decoder_are_named_and_not_shown(
    store, report, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(pool, "COMMAND", faults.COMMAND)
    moved = shutil.copytree(store.parent / "videos", tmp_path / "moved")
    (moved / "one frame.mp4").unlink()
    changed = moved / f"{HOSTILE}.mp4"
    changed.write_bytes(changed.read_bytes().replace(b"x264", b"y264"))  # it has the same size, and still plays
    page = report(store, root=moved)
    first, second, third = page["sampling"].texts("p", class_="note")
    assert "has changed" in first and "the decoder crashed" in second and "was not found" in third
    assert not page.pictures()
    assert caplog.record_tuples == [("framesift", logging.WARNING, f"3 of 3 videos are shown without frames. {first}")]


def test_videos_on_servers_and_their_credentials(store, report, tmp_path, monkeypatch):
    monkeypatch.setattr(originals, "ANSWER_SECONDS", 0.7)
    record = open_store(store).record("one frame")
    facts = {name: getattr(record, name) for name in ("size", "content_hash", "frames")}
    with serving_files(store.parent / "videos") as address, socket.create_server(("127.0.0.1", 0)) as silent:
        quiet = {"source": f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}/v.mp4?key=secret"}
        served = facts | {"source": f"http://{address}/one frame.mp4"}
        started = time.monotonic()
        page = report(store_of(tmp_path / "store", served, *[quiet] * 30), videos=31)
        assert time.monotonic() - started < 30 * 0.7 / 3  # it waits for a server once, not for each file
    assert len(page.pictures()) == 8
    assert sum("out of reach" in note for note in page["sampling"].texts("p", class_="note")) == 30


def test_a_run_with_hostile_questions_and_its_attention(store, report, tmp_path):
    splits = dict(zip(VIDEOS, ("test", "train", "val"), strict=True))
    rows = [Question(video, f"{HOSTILE}?", "<b>", split=split, type="<i>") for video, split in splits.items()]
    rows.append(msgspec.structs.replace(rows[0], question="Is s3://me:secret@b \u202eon?", answer="</dd>", type="x"))
    write_questions(rows, table := tmp_path / "questions.parquet")
    run = train(store, table, tmp_path / "run", epochs=1, **SMALL)
    page = report(store, run=tmp_path / "run", questions=table, videos=1)

    scores = [row[:3] for row in page["scores"].rows()[1:]]
    assert scores == [["all", "2", "50.0%"], ["<i>", "1", "100.0%"], ["x", "1", "0.0%"]]
    assert page["right"].texts("h3") + page["wrong"].texts("h3") == [f"{HOSTILE}?", "Is s3://b \\u202eon?"]
    assert page["wrong"].facts().items() >= {"answered": "<b>", "expected": "</dd>"}.items()
    video = open_store(store)[rows[0].video]
    attention = answer(run, video, rows[0].question).attention
    weights = [[name, *(f"{w:.0%}" for w in attention[name].weights.tolist())] for name in ("appearance", "motion")]
    peaks = ["top cell", *(f"{cells.max():.0%}" for cells in attention["spatial"].weights.numpy())]
    moments = [f"{index} · {time:.1f} s" for index, time in zip(video.frame_index, video.timestamp, strict=True)]
    # The pictures are cells of the same table, so each weight stands under its frame.
    assert page["right"].rows() == [["frame", *moments], ["picked", *[""] * 4], ["spatial", *[""] * 4], peaks, *weights]
    frames, lit = page["right"].all(class_="pictures")
    assert_shows(frames.pictures(), store.parent / "videos" / video.id, video.frame_index)
    assert len(lit.pictures()) == 4 and "4 cells share 100%" in page["right"].text
    assert page["right"].all(class_="ranking")[0].texts("span") == ["<b> 100%"]  # one piece, which wraps as a whole

    bare = report(store, run=run, questions=rows, videos=0)
    assert not bare.pictures() and bare["right"].rows()[1:] == [peaks, *weights]


@pytest.mark.parametrize(
    ("task", "settings", "shapes", "samples"),
    [
        ("open", SMALL_TMCF, {"appearance": (8,), "motion": (6,)}, 30),
        ("choice", SMALL, {"appearance": (3, 8), "motion": (6,)}, 4),
        ("count", SMALL, {"motion": (6,)}, 1),
    ],
)
def test_each_task_model_and_shape_of_stream(report, tmp_path, task, settings, shapes, samples):
    store, table = make_store(tmp_path / "store", shapes=shapes, samples=samples), tmp_path / "questions.parquet"
    write_questions(make_questions(task), table)
    run = train(store, table, tmp_path / "run", epochs=2, **settings)
    page = report(store, run=tmp_path / "run")
    scored, style = evaluate(run, store, table), "{:.2f}" if task == "count" else "{:.1%}"
    expected = [("all", scored.questions, scored.figure, scored.prior)]
    expected += [(t, n, scored.by_type[t], scored.prior_by_type[t]) for t, n in scored.questions_by_type.items()]
    assert page["scores"].rows()[1:] == [[t, str(n), *map(style.format, both), ""] for t, n, *both in expected]
    assert "not held out" not in page["scores"].text
    assert ("every count of 0 taken as 1" in page["scores"].text) == (task == "count")
    for verdict in ("right", "wrong"):
        cards = page[verdict].all("article")
        assert len(cards) == min(4, sum(p.correct == (verdict == "right") for p in scored.predictions))
        for card in cards:
            assert (card.facts()["answered"] == card.facts()["expected"]) == (verdict == "right")
            columns = [{len(row) - 1 for row in block.rows()} for block in card.all("table")]
            assert sum(count for (count,) in columns) == min(samples, 24)
    dots = [dot.attributes["title"] for dot in page["training"].all("i", class_="dot faint")]
    assert dots == [f"{epoch.epoch}: {epoch.train_loss:.3g}" for epoch in run.history]


def test_what_a_score_is_of_is_said(report, tmp_path, monkeypatch, caplog):
    store, table = make_store(tmp_path / "store"), tmp_path / "questions.parquet"
    write_questions([*make_questions(), Question("ghost", "Who?", "me", split="train")], table)
    train(store, table, run := tmp_path / "run", epochs=1, skip_missing=True, **SMALL)
    (run / "run_questions.jsonl").unlink()  # as in the first release
    alone = report(store, run=run)
    assert "--questions" in alone["training"].text and alone["training"].all("svg") and not alone.all(id="scores")
    assert "no copy of its questions" in caplog.text

    monkeypatch.setattr(cases, "MOST_VIDEOS", 10)
    scores = report(store, run=run, questions=table, split="train")["scores"]
    assert scores.texts("h2") == ["Scores on the training questions: not held out"]
    for note in ("20 questions are about training videos", "sample of 10 of the 32 videos", "were skipped"):
        assert note in scores.text

    with pytest.raises(FramesiftError, match=r"(?s)another recipe.*samples: 4 → 5"):
        report(make_store(tmp_path / "other", 2, SHAPES, samples=5), run=run)
    with pytest.raises(UsageError, match="--run"):
        report(store, questions=table)
    with pytest.raises(UsageError, match="--videos"):
        report(store, videos=-1)


def test_an_empty_store_and_one_of_many_rejects(report, tmp_path):
    writer = new_writer(tmp_path / "store")
    assert report(tmp_path / "store")["counts"].facts()["videos stored"] == "0"

    reasons = [f"H.264 is damaged near frame {number}" for number in range(20_000)]
    reasons += [f"<u>{'x' * number}</u> at https://host/v?key=secret" for number in range(40)]
    rejects = [Record(f"v{number}", "rejected", "/v", 1, "v", 1, reason=text) for number, text in enumerate(reasons)]
    append(writer.folder, commit_name(1, 0, 0), rejects)
    page = report(tmp_path / "store")
    assert page["counts"].facts()["rejected"] == "20,040"
    assert page["rejects"].texts("summary")[:2] == [
        "20,000 H.264 is damaged near frame N",
        "1 <u></u> at https://host/v",
    ]
    assert "A sample of 20" in page["rejects"].text and "11 videos for 11 rarer reasons" in page["rejects"].text
    assert (tmp_path / "report.html").stat().st_size < 30_000


def test_a_larger_store_is_sampled_the_same_way_each_time(report, tmp_path):
    store = make_store(tmp_path / "store", videos=210, shapes={"motion": (6,)})
    page = report(store)
    assert "a sample of 200 of the 210 videos" in page["features"].text
    assert "A sample of 8 of the 210 videos" in page["sampling"].text
    assert report(store) == page


def test_lengths_far_apart_and_a_damaged_stream(report, tmp_path):
    store = store_of(tmp_path / "store", {"duration": 2}, {"duration": 3}, {"duration": 7200, "frames": 10**6})
    shutil.rmtree(store / "motion" / "c")
    page = report(store)
    assert "log scale" in page["lengths"].text and page["lengths"].facts()["longest"] == "2 h"
    assert len(page["lengths"].all("rect")) == 3
    appearance, motion = page["features"].all("article")
    assert "mean" in appearance.facts() and "The features of 3 videos, such as v0, are damaged" in motion.text
    assert "too long" in page["sampling"].all("article")[2].text


def test_imported_features(report, tmp_path):
    with h5py.File(tmp_path / "set_motion_feat.h5", "w") as file:
        file["resnext_features"], file["ids"] = np.full((2, 8, 16), -1.5, np.float32), [3, 5]
    import_features([tmp_path / "set_motion_feat.h5"], tmp_path / "store")
    page = report(tmp_path / "store")
    assert "imported" in page["sampling"].text and "Imported" in page["lengths"].text
    assert page["features"].facts().items() >= {"mean": "-1.5", "constant channels": "16 of 16"}.items()


def test_only_a_report_is_overwritten(tmp_path):
    store, mine, url = store_of(tmp_path / "store", {}), tmp_path / "mine.html", f"memory://{tmp_path.name}/r.html"
    for _ in range(2):
        write_report(store, url)
    assert b"videos stored" in fsspec.filesystem("memory").cat(url)

    mine.write_text("<html>mine")
    (tmp_path / "folder.html").mkdir()
    for arguments, error, message in [
        ((mine, store), UsageError, "store comes first"),
        ((store, store / "zarr.json"), UsageError, "must end in .html"),
        ((store, mine), FramesiftError, "not a framesift report"),
        ((store, tmp_path / "folder.html"), FramesiftError, "not a framesift report"),
        ((tmp_path / "nothing", tmp_path / "new.html"), FramesiftError, "no store"),
    ]:
        with pytest.raises(error, match=message):
            write_report(*arguments)
    assert mine.read_text() == "<html>mine" and len(open_store(store)) == 1 and not (tmp_path / "new.html").exists()
