import random
import resource
import signal

import numpy as np
import pytest

from framesift.schemas import FramesiftError, features
from framesift.schemas.features import LazyFeatures, Spool
from framesift.schemas.io import in_parallel

VALUES = np.random.default_rng(0).random((1000, 2, 5)).astype(np.float16)


@pytest.mark.parametrize("block_bytes", [1, 5000, 2**22])
def test_pieces_from_any_thread_in_any_order_make_one_timeline(monkeypatch, block_bytes):
    monkeypatch.setattr(features, "BLOCK_BYTES", block_bytes)
    spool, starts = Spool((2, 5)), random.Random(0).sample(range(0, 1000, 7), 143)
    in_parallel(lambda start: spool.put(start, VALUES[start : start + 7]), starts)
    for part in (slice(None), slice(13, 500), slice(990, 2000), slice(2000, 3000)):
        assert np.array_equal(Spool.copy_of(spool)[part], VALUES[part])
    video = LazyFeatures("a", {"motion": spool}, np.arange(1000), np.arange(1000.0)).load()
    assert type(video.motion) is np.ndarray and np.array_equal(video.motion, VALUES)
    assert repr(video) == "VideoFeatures('a', motion=(1000, 2, 5), frame_index=[0, 1, 2, ..., 997, 998, 999])"


def test_a_missing_piece_is_never_zeros():
    spool = Spool((2, 5))
    spool.put(7, VALUES[:7])
    with pytest.raises(RuntimeError, match="7 samples"):
        spool[:]


def test_a_full_disk_is_explained(monkeypatch):
    monkeypatch.setattr(features, "BLOCK_BYTES", 1)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, limits[1]))
    try:
        with pytest.raises(FramesiftError, match="TMPDIR"):
            Spool((2, 5)).put(2**30, VALUES[:1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
