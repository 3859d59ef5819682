import subprocess
import sys

import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import DataLoader

from framesift.models import Dataset
from framesift.schemas import UnknownVideoError, UsageError
from tests.models.qa.made_up import make_store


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


def test_the_package_loads_torch_late_and_beam_never():
    script = (
        "import sys, framesift.models, framesift.models.qa.settings, framesift.schemas.questions\n"
        "assert 'torch' not in sys.modules\n"
        "from framesift.models import *\n"
        "assert 'apache_beam' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
