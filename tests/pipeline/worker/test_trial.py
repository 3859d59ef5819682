import shutil

import pytest
from torch import nn

from framesift.models import register_backbone
from framesift.pipeline import extract
from framesift.pipeline.worker import trial
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import open_store
from tests.videos import footage, write_video

RECIPE = {"appearance": "wide", "motion": "none"}


@pytest.fixture(autouse=True)
def decoded(monkeypatch):
    """The seconds of each video that is decoded."""
    register_backbone("wide", nn.Sequential(nn.Conv2d(3, 512, 8, 8)), size=32)
    seconds, extract = [], Extractor.extract

    def noting(*arguments):
        seconds.append((outcome := extract(*arguments)).record.duration)
        return outcome

    monkeypatch.setattr(Extractor, "extract", noting)
    monkeypatch.setattr(trial, "LEAST_SECONDS", 0)
    monkeypatch.setattr("framesift.pipeline.worker.share.usable_cores", lambda: 1)
    return seconds


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_it_tries_a_few_videos_and_writes_nothing(videos, tmp_path, decoded):
    for number in range(25):
        shutil.copy(videos / f"v0{number % 5}.mp4", videos / f"copy{number}.mp4")
    cost = extract(videos, store := tmp_path / "new/store", dry_run=True, **RECIPE).estimate
    assert not store.parent.exists() and len(decoded) == 8
    extract(videos, store, **RECIPE)
    assert cost.videos == 30 and cost.seconds > 0
    assert cost.bytes == pytest.approx(open_store(store).info()["bytes"], rel=0.1)

    (videos / "v00.mp4").rename(videos / "copy0.mp4")
    shutil.copy(videos / "v01.mp4", videos / "more.mp4")
    before = files_in(store)
    report = extract(videos, store, dry_run=True, beam_args=["--runner=DaskRunner"])
    assert (report.estimate.videos, report.already_stored, report.extracted, report.submitted) == (1, 29, 0, 0)
    assert report.estimate.seconds is None and files_in(store) == before


def test_a_timeline_is_judged_by_the_start_of_each_video(tmp_path, decoded):
    long = write_video(tmp_path / "long.mp4", footage(0, 250))
    videos, options = [long, f"{long}#t=2,8", write_video(tmp_path / "short.mp4", footage(1))], RECIPE | {"fps": 10}
    cost = extract(videos, tmp_path / "store", dry_run=True, **options).estimate
    assert max(decoded) < 2
    extract(videos, tmp_path / "store", **options)
    assert cost.bytes == pytest.approx(open_store(tmp_path / "store").info()["bytes"], rel=0.15)
