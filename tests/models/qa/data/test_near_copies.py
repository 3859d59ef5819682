import pytest
from msgspec.structs import replace

from framesift.models import evaluate, train
from framesift.schemas import FramesiftError
from framesift.schemas.questions import Question
from tests.models.qa.made_up import SMALL
from tests.stores import filmed, write_store

pytestmark = pytest.mark.usefixtures("brief_prior")

IDS = [f"v{action}-{encoding}" for action in range(12) for encoding in range(2)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    videos = {video: filmed(0, *map(int, video[1:].split("-"))) for video in IDS}
    return write_store(tmp_path_factory.mktemp("copies"), videos)


def asking(splits):
    return [Question(video, "Who?", "ab"[number % 2], split=splits.get(video)) for number, video in enumerate(IDS)]


def parted(run):
    splits = run.manifest.splits
    return [video for video in IDS[::2] if splits[video] != splits[video[:-1] + "1"]]


def test_made_splits_keep_them_together(store, tmp_path, caplog):
    run = train(store, asking({}), tmp_path, epochs=1, **SMALL)
    assert not parted(run) and set(run.manifest.splits.values()) == {"train", "val", "test"}
    assert "near copies" not in caplog.text
    with pytest.raises(FramesiftError, match="Too few.*Near copies"):
        train(store, asking({})[:4], tmp_path / "few", **SMALL)


def test_given_splits_are_kept_and_reported(store, tmp_path, caplog):
    given = dict.fromkeys(IDS, "train") | {"v3-1": "test", "v5-0": "val", "v5-1": "val"}
    run = train(store, asking(given), tmp_path, epochs=1, **SMALL)
    assert list(run.manifest.videos["test"]) == ["v3-1"] and "'v3-0' and 'v3-1'" in caplog.text
    assert "part: 1." in caplog.text


def test_a_later_near_copy_of_a_training_video_is_not_held_out(store, tmp_path):
    given = dict.fromkeys(IDS[:16:2], "train") | {"v8-0": "val", "v9-0": "test"}
    run = train(store, [row for row in asking(given) if row.split], tmp_path, epochs=1, **SMALL)
    later = [Question(video, "Who?", "a") for video in ("v3-1", "v10-0", "v10-1", "v11-0")]
    scores = evaluate(run, store, later)
    assert [one.video for one in scores.predictions] == ["v10-0", "v10-1", "v11-0"] and scores.groups == 2
    assert evaluate(run, store, [replace(row, split="test") for row in later]).in_seen_groups == 1


def test_a_run_that_began_without_them_keeps_its_splits(store, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("framesift.models.qa.training.plan.near_copies", lambda *arguments: [])
        first = train(store, asking({}), tmp_path, epochs=1, **SMALL)
    assert parted(first) and train(store, asking({}), tmp_path, epochs=2).manifest.splits == first.manifest.splits
