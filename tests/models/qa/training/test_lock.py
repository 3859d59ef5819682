"""Two trainers and one run in a bucket."""

import pytest

from framesift.models import open_run, train
from framesift.models.qa.training import lock
from framesift.schemas import FramesiftError
from framesift.schemas.io.folder import Folder
from tests.models.qa.made_up import SMALL, make_questions

pytestmark = pytest.mark.usefixtures("brief_prior")

QUESTIONS = make_questions()


@pytest.fixture
def url(tmp_path):
    return f"memory://{tmp_path.name}/run"


def test_a_second_trainer_is_refused_until_the_first_has_ended(small_store, url, monkeypatch):
    monkeypatch.setattr(lock, "PULSE_SECONDS", 0.02)
    monkeypatch.setattr(lock, "SILENT_PULSES", 3000)
    refusals = []

    def intrude(now):
        if (now.epoch, now.step) == (1, 1):
            with pytest.raises(FramesiftError, match="Another process is training") as refusal:
                train(small_store, QUESTIONS, url, epochs=1, **SMALL)
            refusals.append(refusal)

    train(small_store, QUESTIONS, url, epochs=1, on_progress=intrude, **SMALL)
    assert len(refusals) == 1
    assert len(train(small_store, QUESTIONS, url, epochs=2).history) == 2


def test_a_silent_trainer_is_succeeded_and_overwrites_nothing_if_it_wakes(small_store, url, monkeypatch):
    monkeypatch.setattr(lock, "PULSE_SECONDS", 3600)

    def stall(now):
        if (now.epoch, now.step) == (1, 1):
            monkeypatch.setattr(lock, "SILENT_PULSES", 0)
            train(small_store, QUESTIONS, url, epochs=3, **SMALL)

    with pytest.raises(FramesiftError, match="took over"):
        train(small_store, QUESTIONS, url, epochs=1, on_progress=stall, **SMALL)
    run = open_run(url)
    assert len(run.history) == len(run.read_checkpoint("last.pt")["history"]) == 3


def test_a_killed_trainers_run_resumes(small_store, url, monkeypatch):
    monkeypatch.setattr(lock, "PULSE_SECONDS", 0.01)
    train(small_store, QUESTIONS, url, epochs=1, **SMALL)
    Folder(url).write(f"{lock.TURNS}/1", b"its last sign of life")
    assert len(train(small_store, QUESTIONS, url, epochs=2).history) == 2


def test_of_two_that_start_at_once_one_is_refused(url, monkeypatch):
    create = Folder.create

    def create_after_a_rival(folder, name, data):
        create(folder, name, b"the rival's")
        return create(folder, name, data)

    monkeypatch.setattr(Folder, "create", create_after_a_rival)
    with pytest.raises(FramesiftError, match="Another process is training"), lock.sole_writer(Folder(url)):
        pass


def test_storage_that_ignores_conditional_writes_is_refused(small_store, url, monkeypatch):
    monkeypatch.setattr(Folder, "create", lambda folder, name, data: folder.write(name, data) or True)
    with pytest.raises(FramesiftError, match="ignores conditional writes"):
        train(small_store, QUESTIONS, url, epochs=1, **SMALL)
