import shutil
from functools import partial

import pytest

from framesift.pipeline import extract
from framesift.schemas import open_store
from tests.clusters import DaskCluster
from tests.pipeline.beam.cluster.watched import RECIPE, Journal, register, watch


@pytest.fixture(scope="package")
def _cluster(tmp_path_factory):
    register()
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.journal = Journal(cluster.folder)
        cluster.add_watched = partial(cluster.add_workers, prepare=partial(watch, cluster.journal))
        yield cluster


@pytest.fixture
def cluster(_cluster):
    """With two workers of one thread each."""
    _cluster.add_watched(2 - len(_cluster.workers))
    usual = set(_cluster.workers)
    _cluster.log.write_text("")
    yield _cluster
    _cluster.journal.clear()
    _cluster.kill(*_cluster.workers.keys() - usual)


@pytest.fixture(scope="package")
def twelve(_collection, _cluster, tmp_path_factory):
    """A folder of 00.mp4 to 11.mp4, and the features that a local run gives them."""
    folder = tmp_path_factory.mktemp("twelve")
    (folder / "videos").mkdir()
    for number in range(12):
        shutil.copy(_collection / f"videos/v{number % 5:02d}.mp4", folder / f"videos/{number:02d}.mp4")
    extract(folder / "videos", folder / "store", **RECIPE)
    return folder / "videos", dict(open_store(folder / "store"))
