"""A run knows its videos by content, under any id."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from framesift.cli.commands.qa_text import describe_run
from framesift.models import compare, evaluate, open_run, train
from framesift.models.qa.scoring.cases import review
from framesift.pipeline.report.caveats import caveats
from framesift.schemas import FramesiftError, open_store
from tests import stores
from tests.models.qa.made_up import SHAPES, SMALL, assert_same_weights, make_questions, make_store

pytestmark = pytest.mark.usefixtures("brief_prior")

QUESTIONS, BRIEF = make_questions(), SMALL | {"epochs": 1}


def copy_of(source, path, name=lambda video: video, content=lambda video: video):
    """The same features with other ids or file hashes. A made-up store's hashes are its ids."""
    source = open_store(source)
    videos = {name(video): video for video in source}
    writer = stores.new_writer(path, source.recipe, shard_size=64)
    job, tasks = stores.start_job(writer, list(videos))
    for task, ids in tasks.items():
        outcomes = [stores.stored(i, source[videos[i]].streams) for i in ids]
        writer.commit(job, task, [with_hash(each, content(videos[each.record.id])) for each in outcomes])
    writer.publish()
    return path


def with_hash(outcome, content):
    return stores.Outcome(replace(outcome.record, content_hash=content), outcome.features)


def moved(video):
    return f"elsewhere/{video}"


def shifted(video):
    """Each video takes the next one's id."""
    return f"clips/v{(int(Path(video).stem[1:]) + 1) % 40}.mp4"


def other(video):
    return f"other than {video}"


def no_hash(video):
    return None


def counts(report):
    return report.questions, report.on_training_videos, report.on_validation_videos


def test_the_same_files_under_another_root_keep_their_splits(small_run, small_store, tmp_path):
    store = copy_of(small_store, tmp_path / "store", moved)
    assert counts(evaluate(small_run, store, QUESTIONS)) == counts(evaluate(small_run, store)) == (8, 0, 0)
    assert counts(evaluate(small_run, store, [replace(q, split="test") for q in QUESTIONS])) == (80, 64, 8)
    reviewed = review(small_run, open_store(store), QUESTIONS, split="train")
    assert [case.is_from_training for case in reviewed.right] == [True] * 4


def test_ids_that_are_reused_for_other_videos_are_not_confused(small_run, small_store, tmp_path):
    store = copy_of(small_store, tmp_path / "store", content=other)
    assert counts(evaluate(small_run, store, QUESTIONS)) == (80, 0, 0)
    with pytest.raises(FramesiftError, match="has another video by this name"):
        evaluate(small_run, store)


def test_a_runs_own_questions_follow_their_videos(small_run, small_store, tmp_path):
    store, own = copy_of(small_store, tmp_path / "store", shifted), f"{small_run.folder.url}/run_questions.jsonl"
    expected = [(shifted(p.video), p.prediction) for p in evaluate(small_run, small_store).predictions]
    reviewed = review(small_run, open_store(store), small_run.read_questions())
    for report in (evaluate(small_run, store), evaluate(small_run, store, own), reviewed.evaluation):
        assert [(p.video, p.prediction) for p in report.predictions] == expected


def test_imported_videos_are_known_by_their_features(small_store, tmp_path):
    run = train(copy_of(small_store, tmp_path / "a", content=no_hash), QUESTIONS, tmp_path / "run", **BRIEF)
    renamed = copy_of(small_store, tmp_path / "b", moved, no_hash)
    assert counts(evaluate(run, renamed, QUESTIONS, split="all")) == (80, 64, 8)
    swapped = copy_of(small_store, tmp_path / "c", shifted, no_hash)
    with pytest.raises(FramesiftError, match="other questions or videos"):
        train(swapped, QUESTIONS, tmp_path / "run", epochs=2)


def test_a_run_resumes_under_another_root(small_store, tmp_path):
    train(small_store, QUESTIONS, tmp_path / "run", **BRIEF)
    resumed = train(copy_of(small_store, tmp_path / "store", moved), QUESTIONS, tmp_path / "run", epochs=2)
    assert_same_weights(resumed, train(small_store, QUESTIONS, tmp_path / "unbroken", epochs=2, **SMALL))
    assert counts(evaluate(tmp_path / "run", small_store, split="all")) == (80, 64, 8)


def test_validation_videos_that_the_table_gave_are_not_held_out(small_store, tmp_path):
    given = [replace(q, split="val" if number < 10 else "train") for number, q in enumerate(QUESTIONS)]
    run = train(small_store, given, tmp_path, **BRIEF)
    assert counts(evaluate(run, small_store, QUESTIONS)) == (8, 0, 0)
    report = evaluate(run, small_store, [replace(q, split="test") for q in QUESTIONS[:10]])
    assert "10 questions are about validation videos" in caveats(report)[0]


def test_copies_in_a_tables_training_and_validation_splits_are_named(small_store, tmp_path):
    store = copy_of(small_store, tmp_path / "store", content=lambda video: video.replace("v39", "v0"))
    given = [replace(q, split="val" if q.video == "v0" else "train") for q in QUESTIONS if q.video in ("v0", "v39")]
    given.append(replace(QUESTIONS[2], split="test"))
    assert "1 videos in both training and validation" in describe_run(train(store, given, tmp_path / "run", **BRIEF))


def test_a_comparison_finds_the_same_videos_in_each_store(small_store, tmp_path):
    variants = {"ours": {}, "renamed": {"store": copy_of(small_store, tmp_path / "renamed", shifted)}}
    comparison = compare(small_store, QUESTIONS, tmp_path / "runs", variants, seeds=1, **BRIEF)
    ours, renamed = (open_run(row.runs[0]).read_questions() for row in comparison.variants)
    assert renamed == [replace(q, video=shifted(q.video)) for q in ours]

    variants = {"ours": {}, "reused": {"store": copy_of(small_store, tmp_path / "reused", content=other)}}
    with pytest.raises(FramesiftError, match="has another video by this name"):
        compare(small_store, QUESTIONS, tmp_path / "runs", variants, seeds=1, **BRIEF)


class TestARunOfRelease020:
    """That release trained it for two epochs, on a store whose third stream its MSTR did not read."""

    questions = make_questions(videos=20)

    @pytest.fixture
    def store(self, tmp_path):
        return make_store(tmp_path / "trained on", 20, SHAPES | {"sound": (5,)}, samples=2)

    @pytest.fixture
    def run(self, tmp_path):
        return shutil.copytree(Path(__file__).with_name("run_0_2_0"), tmp_path / "run")

    def test_it_answers_and_resumes_as_it_did(self, run, store):
        expected = [json.loads(line) for line in (run / "predictions.jsonl").read_text().splitlines()]
        report = evaluate(run, store, device="cpu")
        assert counts(report) == (4, 0, 0)
        assert [p.probability for p in report.predictions] == pytest.approx([e["probability"] for e in expected], 1e-4)
        third = train(store, self.questions, run, epochs=3, device="cpu", precision="fp32").history[2]
        assert (third.train_loss, third.val_loss) == pytest.approx((1.594, 1.594), abs=0.01)  # as in 0.2.0

    def test_its_store_may_grow(self, run, tmp_path):
        grown = make_store(tmp_path / "grown", 25, SHAPES | {"sound": (5,)}, samples=2)
        assert counts(evaluate(run, grown, make_questions(videos=25))) == (4 + 10, 0, 0)
        assert len(train(grown, self.questions, run, epochs=3).history) == 3

    def test_its_digest_shows_its_videos_under_another_root(self, run, store, tmp_path):
        elsewhere = copy_of(store, tmp_path / "store", lambda video: video.replace("clips/", "films/"))
        assert counts(evaluate(run, elsewhere, self.questions, split="all")) == (40, 32, 4)
        assert len(train(elsewhere, self.questions, run, epochs=3).history) == 3

    def test_it_does_not_guess_at_other_videos_until_it_has_recorded_its_own(self, run, store, tmp_path):
        reused = copy_of(store, tmp_path / "store", content=other)
        with pytest.raises(FramesiftError, match="knows its videos only by id"):
            evaluate(run, reused, self.questions)
        report = evaluate(run, reused, [replace(q, split="test") for q in self.questions])
        assert counts(report) == (40, None, None)
        assert "may not be a held-out score" in caveats(report)[0]
        with pytest.raises(FramesiftError, match="other questions or videos"):
            train(reused, self.questions, run)

        train(store, self.questions, run)
        assert counts(evaluate(run, reused, self.questions)) == (40, 0, 0)
