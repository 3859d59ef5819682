import sys

import pytest

from framesift.models import train
from framesift.schemas import FramesiftError
from tests.models.qa.made_up import make_questions

pytestmark = pytest.mark.usefixtures("brief_prior")


def test_each_epoch_is_one_point_however_the_run_was_resumed(small_store, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(small_store, make_questions(), tmp_path, model="blind", epochs=1)
    assert not (tmp_path / "tensorboard").exists()
    watching = events.EventAccumulator(str(tmp_path / "tensorboard"))
    for epochs in (2, 2, 11):
        run = train(small_store, make_questions(), tmp_path, epochs=epochs, tensorboard=True)
        watching.Reload()
    for tag, field in (("loss/training", "train_loss"), ("accuracy/validation", "val_figure")):
        assert [point.step for point in watching.Scalars(tag)] == list(range(1, 12))
        assert [point.value for point in watching.Scalars(tag)] == pytest.approx(
            [getattr(e, field) for e in run.history]
        )


def test_a_missing_extra_is_named_before_training(small_store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(FramesiftError, match=r"framesift\[tensorboard\]"):
        train(small_store, make_questions(), tmp_path / "run", model="blind", tensorboard=True)
    assert not (tmp_path / "run").exists()
