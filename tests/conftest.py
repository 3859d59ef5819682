import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests import awkward_videos, reported_inputs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _no_pause_between_looks(monkeypatch):
    monkeypatch.setattr("framesift.schemas.store.care.verification.SECOND_LOOK_SECONDS", 0)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FRAMESIFT_DATA", "/nowhere"))
    if not folder.is_dir():
        pytest.skip("FRAMESIFT_DATA names no folder of real videos")
    return folder


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    awkward_videos.write_all(folder)
    return folder


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    return reported_inputs.Reported(tmp_path_factory.mktemp("reported"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A recipe file whose networks are real, but take milliseconds."""
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text("""
        sampler.samples = 4
        streams.appearance = { network = "resnet18", weights = "random", size = 64, grid = 2 }
        streams.motion = { network = "resnet18-differences", weights = "random", size = 32 }
    """)
    return path
