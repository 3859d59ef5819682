import numpy as np
import pytest
import zarr

from framesift.schemas import open_store
from framesift.schemas.store import shards
from framesift.schemas.store.arrays import layouts
from tests.stores import random_streams, write_store


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("bytes_a_thread", [1, 2000, 2**22])
def test_any_rows_in_any_order_are_what_zarr_reads(tmp_path, monkeypatch, protocol, bytes_a_thread):
    monkeypatch.setattr(shards, "BYTES_A_THREAD", bytes_a_thread)
    location = write_store(f"{protocol}{tmp_path}/store", {f"v{n}": random_streams(n) for n in range(11)}, shard_size=4)
    store, group = open_store(location), zarr.open_group(location, mode="r")
    for name in ("appearance", "motion", "timestamp"):
        for rows in ([], [10], list(range(11)), [9, 3, 4, 3, 0, 5, 10, 2]):
            np.testing.assert_array_equal(store.read([f"v{row}" for row in rows], name), group[name][:][rows])


def test_a_row_that_was_never_written_is_an_error(tmp_path):
    store = open_store(write_store(tmp_path / "store", {"only": random_streams(0)}, shard_size=4))
    with pytest.raises(shards.BadBytesError, match="lacks a chunk"):
        shards.ArrayReader(store.folder, "motion", layouts(store.header)["motion"]).read(np.array([0, 1]))
