import shutil

import numpy as np
import pytest

from framesift.pipeline import extract
from framesift.pipeline.worker import lanes
from framesift.schemas import open_store
from tests.videos import write_collection


@pytest.fixture(scope="session")
def _collection(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("collection")
    write_collection(folder / "videos", 5)
    extract(folder / "videos", folder / "store", recipe=tiny, shard_size=2)
    return folder


@pytest.fixture
def videos(_collection, tmp_path):
    """Five videos, v00.mp4 to v04.mp4."""
    return shutil.copytree(_collection / "videos", tmp_path / "videos")


@pytest.fixture
def store(_collection, videos, tiny, tmp_path):
    """A store of `videos`, in shards of two."""
    copy = shutil.copytree(_collection / "store", tmp_path / "store")
    assert extract(videos, copy).already_stored == 5  # notes where they are now
    return copy


@pytest.fixture(scope="session")
def expected(_collection):
    """The features of `videos` from an unbroken run."""
    return dict(open_store(_collection / "store"))


@pytest.fixture
def loaded(monkeypatch):
    """The streams whose networks get loaded."""
    names, load_body = [], lanes.load_body
    monkeypatch.setattr(lanes, "load_body", lambda name, stream: names.append(name) or load_body(name, stream))
    return names


def assert_same(location, expected):
    store = open_store(location)
    assert list(store) == sorted(expected)
    for video_id, video in store.items():
        for name, values in expected[video_id].arrays().items():
            assert np.array_equal(video.arrays()[name], values), (video_id, name)
