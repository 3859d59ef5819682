import subprocess
import sys

import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import ConcatDataset, DataLoader, default_collate

from framesift.models import Dataset
from framesift.schemas import UnknownVideoError, UsageError
from tests.models.qa.made_up import make_store
from tests.stores import TIMELINE, random_streams, write_store


@pytest.fixture(scope="module")
def small_store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("small") / "store")


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_batches_hold_what_zarr_reads(small_store, start):
    dataset = Dataset(small_store)
    assert dataset[0]["motion"].dtype == torch.float32  # and the parent has an array open before any fork
    group = zarr.open_group(small_store, mode="r")
    expected = dict(zip(group["video_id"][:].tolist(), group["appearance"][:], strict=True))
    seen = []
    for batch in DataLoader(dataset, 16, shuffle=True, num_workers=int(bool(start)), multiprocessing_context=start):
        np.testing.assert_array_equal(batch["appearance"], [expected[video] for video in batch["id"]])
        seen += batch["id"]
    assert sorted(seen) == sorted(f"clips/v{number}.mp4" for number in range(40))


def test_some_videos_and_some_streams(small_store):
    dataset = Dataset(small_store, ["v3", "v3", "v1"], ["motion", "frame_index"], torch.float16)
    batch = next(iter(DataLoader(dataset, 3)))
    assert batch.keys() == {"id", "motion", "frame_index"}
    assert batch["id"] == ["clips/v3.mp4", "clips/v3.mp4", "clips/v1.mp4"]
    assert (batch["motion"].dtype, batch["frame_index"].dtype) == (torch.float16, torch.int32)
    with pytest.raises(UnknownVideoError):
        Dataset(small_store, ["ghost"])
    with pytest.raises(UsageError, match="no stream 'audio'"):
        Dataset(small_store, streams=["audio"])


def test_items_that_were_changed_or_reordered_are_batched_as_they_are(small_store):
    items = Dataset(small_store).__getitems__([0, 1, 2])
    items[1]["motion"] = items[1]["motion"] + 1
    for some in (items, items[::-1], items[:2]):
        batch = default_collate(some)
        for name in ("appearance", "motion"):
            assert torch.equal(batch[name], torch.stack([item[name] for item in some]))


def test_timelines_are_padded_and_masked(tmp_path):
    videos = {f"v{samples}": random_streams(samples, samples=samples) for samples in (2, 40, 5)}
    dataset = Dataset(write_store(tmp_path, videos, sampler=TIMELINE), videos)
    assert dataset[2]["motion"].shape == (5, 6) and dataset[2]["mask"].all()
    wrapped = DataLoader(ConcatDataset([dataset]), 3, collate_fn=Dataset.collate)
    for (batch,) in (DataLoader(dataset, 3, num_workers=1, multiprocessing_context="fork"), wrapped):
        assert batch["id"] == list(videos) and batch["mask"].sum(1).tolist() == [2, 40, 5]
        real = np.concatenate([video["appearance"] for video in videos.values()])
        assert np.array_equal(batch["appearance"][batch["mask"]], real)
        assert not batch["appearance"][~batch["mask"]].any()
    picked = Dataset(tmp_path, ["v2", "v40"], ["frame_index"], samples=4)
    assert [item["frame_index"].tolist() for item in picked] == [[0, 0, 1, 1], [5, 15, 25, 35]]


def test_the_package_loads_torch_late_and_beam_never():
    script = (
        "import sys, framesift.models, framesift.models.qa.settings, framesift.schemas.questions\n"
        "assert 'torch' not in sys.modules\n"
        "from framesift.models import *\n"
        "assert 'apache_beam' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
