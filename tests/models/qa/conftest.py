import pytest

from framesift.models import train
from framesift.models.qa.settings import resolve_settings
from tests.models.qa.made_up import SMALL, make_questions, make_store


@pytest.fixture(scope="module", autouse=True)
def without_curves():
    """Drawing them takes longer than these runs do. The test of the curves puts the drawing back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("framesift.models.qa.training.trainer.draw_curves", lambda run: b"")
        yield


@pytest.fixture
def brief_prior(monkeypatch):
    """For tests that don't look at the prior, which would take a fifth of their time."""
    settings = resolve_settings({"model": "blind", "epochs": 1})
    monkeypatch.setattr("framesift.models.qa.training.workbench.resolve_settings", lambda given: settings)


@pytest.fixture(scope="session")
def small_store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("small") / "store")


@pytest.fixture(scope="session")
def small_run(small_store, tmp_path_factory):
    """Has learned the open questions. Tests must not change it."""
    return train(
        small_store, make_questions(), tmp_path_factory.mktemp("small") / "run", epochs=12, **SMALL | {"batch_size": 4}
    )
