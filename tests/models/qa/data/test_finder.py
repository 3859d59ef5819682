"""From a table's names to a store's videos and clips, and what that means for splits."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from framesift.models import compare, evaluate, train
from framesift.models.qa.data.video_ids import in_store, with_store_ids
from framesift.pipeline.exchange.numbering import video_numbers
from framesift.schemas import FramesiftError, open_store
from framesift.schemas.clips import Span, split_clip
from framesift.schemas.questions import import_questions, read_questions
from framesift.schemas.questions.table import as_rows
from tests import stores
from tests.models.qa.made_up import SHAPES, SMALL, make_questions, make_store

pytestmark = pytest.mark.usefixtures("brief_prior")

BRIEF = SMALL | {"epochs": 1}
FILES = [f"v_clip{n:02}.mp4" for n in range(12)]
CLIPS = [f"{file}#t={span}" for file in FILES for span in ("0,1", "3,4")]


def store_of(path, sources):
    """Of files that last 4 s at 25 frames a second. `sources` are a list, or a dict by id."""
    sources = sources if isinstance(sources, dict) else dict(zip(sources, sources, strict=True))
    writer = stores.new_writer(path, shard_size=64)
    job, tasks = stores.start_job(writer, list(sources))

    def outcome(number, video):
        made, span = stores.stored(video, stores.random_streams(number)), split_clip(sources[video])[1] or Span()
        duration = min(span.end, 4) - span.start
        facts = {"source": f"/data/{sources[video]}", "content_hash": f"hash of {sources[video]}"}
        made.features.timestamp[:] += span.start
        return stores.Outcome(
            replace(made.record, duration=duration, frames=round(25 * duration), **facts), made.features
        )

    for task, ids in tasks.items():
        writer.commit(job, task, [outcome(*each) for each in enumerate(ids)])
    writer.publish()
    return open_store(path)


def found(store, rows):
    return [row.video for row in in_store(with_store_ids(as_rows(rows), store), store, skip_missing=False)]


def about(*videos, **columns):
    return [{"video": video, "question": "Why?", "answer": "so"} | columns for video in videos]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("whole") / "store", FILES)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("clips") / "store", CLIPS)


@pytest.mark.parametrize("name", ["qa_two_ids.json", "qa_apart_q.json", "qa_no_prefix.csv"])
def test_reported_names(reported, whole, name, tmp_path):
    import_questions([reported / name], tmp_path / "q.parquet")
    for table in (reported / name, tmp_path / "q.parquet"):
        assert list(dict.fromkeys(found(whole, table))) == FILES


def test_one_column_names_the_videos_of_all_rows(tmp_path):
    store = store_of(tmp_path / "store", ["1.mp4", "2.mp4", "a.mp4", "b.mp4", "v_a.mp4"])

    def rows(first, second, *pairs):
        return [{first: one, second: other, "id": 0, "question": "Why?", "answer": "so"} for one, other in pairs]

    assert found(store, rows("video_id", "video_name", (1, "a"), (7, "b"))) == ["a.mp4", "b.mp4"]
    assert found(store, rows("video", "video_id", ("a", 1), ("b", 2))) == ["a.mp4", "b.mp4"]
    assert found(store, rows("video_id", "path", ("a", "/data/a.mp4"))) == ["a.mp4"]
    with pytest.raises(FramesiftError, match="video_id and video_name name different videos"):
        found(store, rows("video_id", "video_name", (1, "a"), (2, "b")))


def test_a_clip_is_found_by_its_file_and_times(tmp_path):
    sources = {"intro": "x/a.mp4#t=0,1", "outro": "x/a.mp4#t=3,10", "b.mp4#t=3,4": "b.mp4#t=3,4", "b.mp4": "b.mp4"}
    store = store_of(tmp_path / "store", sources | {"c1": "x/c.mp4#t=0,1", "c2": "y/c.mp4#t=0,1"})
    expected = {
        **dict.fromkeys(["intro", "intro#t=0,1", "a#t=,1.0", "x\\a.mp4#t=0,1", "/data/x/a.mp4#t=0,1"], "intro"),
        **dict.fromkeys(["a#t=3,10", "a#t=3,4", "a#t=3,99", "a#t=3,"], "outro"),
        "b#t=3,9": "b.mp4#t=3,4",
        "b#t=0,4": "b.mp4",
        "y/c#t=0,1": "c2",
    }
    assert found(store, about(*expected)) == list(expected.values())
    for name in ("a#t=0,2", "a#t=3,3.9", "a#t=2.9,10", "b#t=0,3.9", "b#t=1,2", "intro#t=3,10"):
        with pytest.raises(FramesiftError, match="other clips of it"):
            found(store, about(name))
    for name, message in {"a": "only clips of it", "c#t=0,1": "could be", "z/a#t=0,1": "aren't in"}.items():
        with pytest.raises(FramesiftError, match=message):
            found(store, about(name))


def test_a_clip_is_not_answered_from_its_whole_video(reported, whole, tmp_path):
    with pytest.raises(FramesiftError, match=r"(?s)only the whole video.*framesift extract .*rename those columns"):
        train(whole, reported / "qa_segments.csv", tmp_path / "run", **BRIEF)


@pytest.fixture(scope="module")
def run(reported, clips, tmp_path_factory):
    return train(clips, reported / "qa_segments.csv", tmp_path_factory.mktemp("run") / "run", **BRIEF)


def test_clips_of_a_file_share_a_split_and_what_was_seen(reported, run, clips, tmp_path):
    splits = {(split_clip(row.video)[0], row.split) for row in run.read_questions()}
    assert len(splits) == 12 and {split for _, split in splits} == {"train", "val", "test"}
    report = evaluate(run, clips, reported / "qa_segments.csv")
    (tested,) = (file for file, split in splits if split == "test")
    assert [p.video for p in report.predictions] == [f"{tested}#t=0,1", f"{tested}#t=3,4"]
    assert (report.on_training_videos, report.on_validation_videos) == (0, 0)

    others = store_of(tmp_path / "store", FILES + [f"{file}#t=1,2" for file in FILES])
    assert {p.video for p in evaluate(run, others, about(*others)).predictions} == {tested, f"{tested}#t=1,2"}
    report = evaluate(run, others, about(*others, split="test"))
    assert (report.questions, report.on_training_videos, report.on_validation_videos) == (24, 20, 2)


def test_a_row_with_no_split_follows_its_file_where_the_run_never_met_it(run, tmp_path):
    store = store_of(tmp_path / "store", ["a.mp4#t=0,1", "a.mp4#t=1,2", "b.mp4#t=0,1"])
    rows = about("a#t=0,1", split="val") + about("a#t=1,2", "b#t=0,1")
    assert [p.video for p in evaluate(run, store, rows).predictions] == ["b.mp4#t=0,1"]


def test_a_comparison_finds_clips_under_other_ids_and_ends(reported, clips, tmp_path):
    other = store_of(tmp_path / "other", {f"part{n}": clip.replace("3,4", "3,9") for n, clip in enumerate(CLIPS)})
    variants = {"ours": {}, "theirs": {"store": other}}
    comparison = compare(clips, reported / "qa_segments.csv", tmp_path / "runs", variants, seeds=1, **BRIEF)
    assert (comparison.questions, comparison.skipped, comparison.on_training_videos) == (2, 0, 0)


def test_an_export_numbers_each_clip(clips, whole):
    rows = [about(clip.replace(".mp4", ""), video_number=n)[0] for n, clip in enumerate(CLIPS)]
    assert video_numbers(clips, rows, None) == {clip: n for n, clip in enumerate(CLIPS)}
    with pytest.raises(FramesiftError, match="each clip a video_number"):
        video_numbers(clips, about(*CLIPS[:2], video_number=1), None)
    with pytest.raises(FramesiftError, match="stores the clips"):
        video_numbers(whole, rows, None)


def test_a_run_of_0_2_0_keeps_to_the_whole_videos_that_it_began_with(tmp_path, caplog):
    store = make_store(tmp_path / "store", 20, SHAPES | {"sound": (5,)}, samples=2)
    run = shutil.copytree(Path(__file__).with_name("run_0_2_0"), tmp_path / "run")
    table = [
        about(q.video, question=q.question, answer=q.answer, type=q.type, start=1, end=2)[0]
        for q in make_questions(videos=20)
    ]
    assert len(train(store, table, run, epochs=3).history) == 3 and "keeps to them" in caplog.text
    assert len(train(store, run / "run_questions.jsonl", run, epochs=4).history) == 4
    assert evaluate(run, store).questions == 4
    with pytest.raises(FramesiftError, match="only the whole video"):
        evaluate(run, store, table)


def test_a_run_of_0_2_0_keeps_its_choices_letters(reported, whole, tmp_path):
    table, lettered = reported / "qa_lettered.json", ("A. left", "B. right", "C. above")
    train(whole, [replace(q, choices=lettered, answer="B. right") for q in read_questions(table)], tmp_path, **BRIEF)
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(
        json.dumps({k: v for k, v in manifest.items() if k not in ("videos", "all_streams")})
    )
    assert len(train(whole, table, tmp_path, epochs=2).history) == 2
    assert [p.answer for p in evaluate(tmp_path, whole, table).predictions] == ["B. right"]
