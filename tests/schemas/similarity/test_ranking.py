import errno
import shutil

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from framesift.schemas import open_store, verify
from framesift.schemas.io import Folder
from framesift.schemas.similarity.ranking import best_matches
from framesift.schemas.store.header import SUMMARIES
from framesift.schemas.store.reader import Store
from tests.stores import TIMELINE, new_writer, start_job, stored, write_store


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr("framesift.schemas.store.reader.BLOCK_BYTES", 1024)
    monkeypatch.setattr("framesift.schemas.similarity.ranking.PARTS_A_PASS", 4)
    monkeypatch.setattr("framesift.schemas.similarity.summaries.FILE_BYTES", 4 * 8 * 4)
    monkeypatch.setattr("framesift.schemas.similarity.summaries.WORTH_KEEPING", 0)


def features(seed, samples=8, shape=(8,)):
    return {"appearance": np.random.default_rng(seed).standard_normal((samples, *shape)).astype(np.float16)}


def normalised(vector):
    return vector / np.linalg.norm(vector)


def one_by_one(store, query, top):
    found = []
    for video_id, video in store.items():
        samples = np.array([normalised(one.astype(float).reshape(-1, 8).mean(0)) for one in video.appearance])
        whole = samples if store.recipe.sampler.is_timeline else normalised(samples.mean(0))[None]
        best = np.argmax((samples @ query.T).max(1) if store.recipe.sampler.is_timeline else samples @ query.sum(0))
        found.append((video_id, sum(max(whole @ part) for part in query), video.timestamp[best], best))
    return sorted(found, key=lambda hit: -hit[1])[:top]


def check(location, top=100):
    store, rng = open_store(location), np.random.default_rng(1000)
    queries = [np.array([normalised(v) / parts for v in rng.standard_normal((parts, 8))], "f4") for parts in (1, 2, 1)]
    for query, hits in zip(queries, best_matches(store, "appearance", queries, top), strict=True):
        expected = one_by_one(store, query, top)
        assert [(hit.id, hit.timestamp, hit.frame_index) for hit in hits] == [(i, t, n) for i, _, t, n in expected]
        assert [hit.score for hit in hits] == pytest.approx([hit[1] for hit in expected], abs=1e-5)


def add(location, videos):
    store = open_store(location)
    writer = new_writer(location, store.recipe)
    job, tasks = start_job(writer, list(videos))
    for task, ids in tasks.items():
        writer.commit(job, task, [stored(i, videos[i], f"new {i}", replaces=i in store) for i in ids])
    writer.publish()


@pytest.fixture
def location(tmp_path):
    return write_store(tmp_path / "store", {f"v{n}": features(n) for n in range(10)}, shard_size=4)


@settings(max_examples=6)
@given(
    st.lists(st.integers(1, 50), min_size=1, max_size=7),
    st.booleans(),
    st.sampled_from([(8,), (2, 2, 8)]),
    st.integers(1, 8),
)
def test_hits_are_those_of_a_plain_loop(tmp_path_factory, lengths, is_timeline, shape, top):
    videos = {f"v{9 - n}": features(n, length if is_timeline else 3, shape) for n, length in enumerate(lengths)}
    check(write_store(tmp_path_factory.mktemp("store"), videos, 4, TIMELINE if is_timeline else None), top=top)


def test_a_brief_moment_of_a_long_timeline_is_found(tmp_path):
    query, long, similar = np.eye(8, dtype="f4")[:1], features(0, 500), features(1, 20)
    long["appearance"][321], similar["appearance"][:, 0] = query, 3
    store = open_store(write_store(tmp_path, {"long": long, "similar": similar}, sampler=TIMELINE))
    (best,) = best_matches(store, "appearance", [query], 1)[0]
    assert (best.id, best.timestamp, best.score) == ("long", 321 / 25, pytest.approx(1))


def test_equal_scores_go_by_id_and_blank_features_score_nothing(tmp_path):
    values = {"d": 1, "c": 0, "b": np.inf, "e": 1, "f": np.nan, "a": 1}
    videos = {name: {"appearance": np.full((1, 4), value)} for name, value in values.items()}
    (hits,) = best_matches(open_store(write_store(tmp_path, videos)), "appearance", [np.eye(4, dtype="f4")[:1]], 5)
    assert [(hit.id, hit.score) for hit in hits] == [("a", 0.5), ("d", 0.5), ("e", 0.5), ("b", 0), ("c", 0)]


def test_a_second_search_reads_only_its_hits_and_leaves_the_store_sound(location, monkeypatch):
    before = set(location.iterdir())
    check(location)
    assert set(location.iterdir()) - before == {location / SUMMARIES} and verify(location).is_sound
    read, blocks = [], Store.blocks
    monkeypatch.setattr(Store, "blocks", lambda self, name, ids: read.extend(ids) or blocks(self, name, ids))
    check(location, top=1)
    assert len(read) <= 3


def test_a_second_search_of_timelines_reads_only_those_that_could_be_hits(tmp_path, monkeypatch):
    check(write_store(tmp_path, {f"v{n}": features(n, 1 + n % 7) for n in range(40)}, sampler=TIMELINE))
    read, blocks = set(), Store.blocks
    monkeypatch.setattr(Store, "blocks", lambda self, name, ids: read.update(ids) or blocks(self, name, ids))
    check(tmp_path, top=1)
    assert len(read) <= 9
    add(tmp_path, {"v3": features(50, 9), "new": features(51, 40)})
    check(tmp_path, top=3)


def test_timelines_closer_than_their_outlines_can_tell_are_ranked_exactly(tmp_path):
    shared = features(0, 5)["appearance"]
    videos = {f"v{n}": {"appearance": shared + 0.01 * features(n, 5)["appearance"]} for n in range(1, 25)}
    check(write_store(tmp_path, videos, sampler=TIMELINE), top=2)


def test_summaries_follow_growth_replacement_and_repair(location):
    check(location)
    add(location, {"new": features(20), "v1": features(21)})
    check(location)
    (location / "appearance/c/1/0/0").unlink()
    assert len(verify(location, repair=True).damaged) == 4
    check(location)
    add(location, {"v5": features(22)})
    check(location)


def test_summaries_that_are_damaged_or_another_stores_are_made_again(location, tmp_path):
    other = write_store(tmp_path / "other", {f"v{n}": features(n + 50) for n in range(10)}, shard_size=4)
    check(other)
    shutil.copytree(other / SUMMARIES, location / SUMMARIES)
    check(location)
    files = sorted((location / SUMMARIES / "appearance").iterdir())
    sound = [file.read_bytes() for file in files]
    for file, data in zip(files, (b"", sound[1][:-9], sound[2][:40] + b"oops" + sound[2][44:]), strict=True):
        file.write_bytes(data)
    check(location)
    assert [file.read_bytes() for file in files] == sound


def test_a_video_that_leaves_during_a_search_is_in_no_summary(location):
    store = open_store(location)
    add(location, {"v1": features(21)})
    best_matches(store, "appearance", [np.ones((1, 8), "f4")], 1)
    assert sorted(file.name for file in (location / SUMMARIES / "appearance").iterdir()) == ["1", "2"]


def test_a_read_only_store_is_searched_all_the_same(location, monkeypatch, caplog):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Folder, "write", refuse)  # permissions don't bind root
    check(location)
    assert "Read-only file system" in caplog.text and not (location / SUMMARIES).exists()
