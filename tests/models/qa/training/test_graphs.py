"""The trainer's CUDA graphs, on a stand-in for a GPU."""

import pytest
import torch

from framesift.models import train
from tests.hardware import PretendGpu
from tests.models.qa.made_up import SMALL, make_questions

SETTINGS = SMALL | {"epochs": 2, "options": SMALL["options"] | {"dropout": 0.0}, "precision": "fp32"}


@pytest.fixture(scope="module")
def plain_losses(small_store, tmp_path_factory):
    run = train(small_store, make_questions(), tmp_path_factory.mktemp("plain"), device="cpu", **SETTINGS)
    return [epoch.train_loss for epoch in run.history]


@pytest.mark.parametrize("fails", [{}, {"capture": 1}, {"replay": 3}], ids=str)
def test_training_is_the_same_whether_or_not_graphs_work(
    plain_losses, small_store, tmp_path, monkeypatch, caplog, fails
):
    gpu = PretendGpu(monkeypatch).with_real_numbers()
    gpu.fails = fails
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM has state that the stand-in can't replay
    run = train(small_store, make_questions(), tmp_path, device="cuda", **SETTINGS)
    assert [epoch.train_loss for epoch in run.history] == pytest.approx(plain_losses, rel=1e-3)
    assert caplog.text.count("without CUDA graphs") == 2 * len(fails)  # the blind prior, then the model
    assert gpu.counts["capture"] and bool(gpu.counts["replay"]) == ("capture" not in fails)
    assert gpu.generator.graphsafe_set_state.called == ("capture" in fails)
