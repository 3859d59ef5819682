import io
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from framesift.schemas import Record
from framesift.schemas.store.records import RecordFile, from_table, to_parquet

RELEASED = Path(__file__).parents[2] / "fixtures/store-v1.zarr/index.parquet"


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1))))
def test_later_fields_are_kept_in_a_file_with_the_released_columns(fields):
    records = [Record("a", "stored", "", 1, "", patched_frames=count, decoding_version=n) for count, n in fields]
    data = to_parquet(records, has_timelines=False)
    assert list(from_table(RecordFile(data).read())) == records
    assert pq.read_schema(io.BytesIO(data)).equals(pq.read_schema(RELEASED))


def test_altered_fields_are_damage():
    table = pq.read_table(io.BytesIO(to_parquet([Record("a", "stored", "", 1, "", patched_frames=7)], False)))
    metadata = table.schema.metadata
    metadata[b"fields"] = metadata[b"fields"].replace(b"7", b"6")
    pq.write_table(table.replace_schema_metadata(metadata), file := io.BytesIO())
    with pytest.raises(ValueError, match="metadata"):
        RecordFile(file.getvalue())
