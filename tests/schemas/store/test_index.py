"""The index of a large store, made small: records in many pages, and commits in packs."""

import pickle
import tempfile
from unittest import mock

import pytest
from hypothesis import given, settings, strategies as st

from framesift.schemas import Record, open_store, verify
from framesift.schemas.io import Folder
from framesift.schemas.store import index, pages, records
from framesift.schemas.store.records import STATUSES
from framesift.schemas.store.writing import writer
from tests.schemas.store.test_reader import flip
from tests.stores import new_writer, random_streams, recipe_for, start_job, stored

SHAPES = {"motion": (2,)}


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    for module in (records, pages):
        monkeypatch.setattr(module, "PAGE_RECORDS", 3)
    monkeypatch.setattr(pages, "FEW_RECORDS", 2)
    monkeypatch.setattr(writer, "PACKED_COMMITS", 4)
    monkeypatch.setattr("framesift.schemas.store.names.FEW_LOOKUPS", 5)


def by_the_documented_rules(log):
    for video in sorted({record.id for record in log}):
        own = [record for record in log if record.id == video]
        hashes = {record.content_hash for record in own if record.status == "stored"}
        features = [record for record in own if record.status in ("stored", "damaged", "removed")][-1:]
        rejections = [record for record in own if record.status == "rejected" and record.content_hash not in hashes]
        yield from features
        yield from (record for record in rejections[-1:] if all(record.job > other.job for other in features))
        yield from own[-1:] if own[-1].status == "pending" else ()


facts = st.tuples(st.sampled_from(STATUSES), st.sampled_from("xy"), st.integers(0, 2))


@settings(max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from(["a", "a/b", "B", "é", "z"]), facts, min_size=1), max_size=6))
def test_the_fold_follows_the_rules(jobs):
    with tempfile.TemporaryDirectory() as location:
        folder, log = Folder(location), []
        for job, videos in enumerate(jobs, 1):
            new = [Record(i, s, "", 1, "", job, content_hash=h, patched_frames=n) for i, (s, h, n) in videos.items()]
            index.append(folder, index.plan_name(job), new)
            log += new
        assert index.read_index(folder).records() == list(by_the_documented_rules(log))
        index.write_snapshot(folder, index.read_index(folder), False)
        assert index.read_index(folder).records() == list(by_the_documented_rules(log))


def test_a_running_jobs_commits_are_read_from_packs_and_a_damaged_summary_costs_only_time(tmp_path):
    videos, store = (
        {f"v{n:02}": random_streams(n, SHAPES) for n in range(18)},
        new_writer(tmp_path, recipe_for(SHAPES), 2),
    )
    job, tasks = start_job(store, list(videos))
    for task, ids in tasks.items():
        store.commit(job, task, [stored(i, videos[i]) for i in ids])

    def assert_whole():
        opened = pickle.loads(pickle.dumps(open_store(tmp_path)))
        assert list(opened) == list(videos) and "v99" not in opened
        assert all((opened[i].motion == videos[i]["motion"]).all() and opened.record(i).id == i for i in videos)

    with mock.patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as read:
        open_store(tmp_path)
    assert [call.args[1] for call in read.call_args_list if call.args[1].startswith("log/000001-")] == [
        "log/000001-00000008-0.parquet"
    ]
    assert_whole()
    flip(tmp_path / "packs/000001-3.parquet", 0.01)
    assert_whole()
    store.publish()
    assert verify(tmp_path).is_sound and not store.folder.names("packs")
    flip(tmp_path / "index.parquet", 0.01)
    assert_whole()
