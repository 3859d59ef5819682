"""The plan, commit and read cycle, under writers that die, repeat themselves and wake late."""

import errno
import os
import tempfile
import threading
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
import zarr
from hypothesis import given, settings, strategies as st

from framesift.schemas import open_store, verify
from framesift.schemas.io import folder as folders
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import redact
from framesift.schemas.io.threads import in_parallel
from framesift.schemas.store.writing.extent import grow
from framesift.schemas.store.writing.valid import write_valid
from tests.stores import new_writer, random_streams, recipe_for, rejected, start_job, stored

SHAPES = {"motion": (2,)}


class Killed(BaseException):
    pass


def dying_after(writes):
    put, left = folders._put_on_disk, iter(range(writes))

    def put_or_die(*arguments):
        if next(left, None) is None:
            raise Killed
        put(*arguments)

    return mock.patch.object(folders, "_put_on_disk", put_or_die)


def valid_ids(location):
    group = zarr.open_group(location, mode="r")
    return sorted(group["video_id"][:][group["valid"][:]])


plans = st.tuples(st.just("plan"), st.lists(st.sampled_from("abcde"), min_size=1, unique=True))
attempts = st.tuples(
    st.just("attempt"),
    st.integers(0, 20),  # which task, of any job so far
    st.lists(st.sampled_from(["stored", "stored", "rejected", "unfinished"]), min_size=2, max_size=2),
    st.one_of(st.just(99), st.integers(0, 14)),  # writes before it is killed
)
publications = st.tuples(st.just("publish"), st.one_of(st.just(99), st.integers(0, 3)))


@settings(max_examples=15)
@given(plans, st.lists(st.one_of(plans, attempts, attempts, attempts, publications), min_size=3, max_size=10))
def test_readers_see_the_first_commit_of_the_latest_job(first, steps):
    with tempfile.TemporaryDirectory() as location:
        writer, tasks = new_writer(location, recipe_for(SHAPES), shard_size=2), []
        truth = {}  # by id, then by job: the features that won, or None for a rejection
        for seed, (action, *details) in enumerate([first, *steps]):
            if action == "plan":
                job, planned = start_job(writer, details[0])
                tasks += [(job, shard, ids) for shard, ids in planned.items()]
            elif action == "publish":
                with dying_after(details[0]), suppress(Killed):
                    writer.publish()
            else:
                (job, shard, ids), fates = tasks[details[0] % len(tasks)], details[1]
                outcomes = [
                    stored(i, random_streams([seed, ord(i)], SHAPES), f"{job}")
                    if fate == "stored"
                    else rejected(i, "x")
                    for i, fate in zip(ids, fates, strict=False)
                    if fate != "unfinished"
                ]
                log = writer.folder.names("log")
                with dying_after(details[2]), suppress(Killed):
                    writer.commit(job, shard, outcomes)
                if writer.folder.names("log") != log:
                    for outcome in outcomes:
                        truth.setdefault(outcome.record.id, {}).setdefault(job, outcome.features)

            current = {i: by_job[max(by_job)] for i, by_job in truth.items() if by_job[max(by_job)]}
            store = open_store(location)
            assert list(store) == sorted(current)
            assert all(np.array_equal(store[i].motion, current[i].motion) for i in current)
            pending = {i for job, _, ids in tasks for i in ids if job > max(truth.get(i, [0]))}
            assert store.info()["pending"] == len(pending)
        writer.publish()
        assert valid_ids(location) == sorted(current)
        assert verify(location).is_sound


def test_simultaneous_attempts_leave_one_whole_result(tmp_path):
    writer, ids, barrier = new_writer(tmp_path), list("abcd"), threading.Barrier(6)
    job, (task,) = start_job(writer, ids)

    def attempt(seed):
        barrier.wait()
        return writer.commit(job, task, [stored(i, random_streams(seed)) for i in ids])

    (winner,) = (seed for seed, committed in enumerate(in_parallel(attempt, range(6))) if committed)
    writer.publish()
    for video in open_store(tmp_path).values():
        assert all(np.array_equal(video.streams[name], values) for name, values in random_streams(winner).items())
    assert valid_ids(tmp_path) == ids


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_bytes_that_one_job_stored_are_not_rejected_by_another(tmp_path, order):
    writer = new_writer(tmp_path)
    jobs = [(*start_job(writer, ["a"]), outcome) for outcome in (stored("a", random_streams(0)), rejected("a"))]
    for job, (task,), outcome in (jobs[number] for number in order):
        writer.commit(job, task, [outcome])
        writer.publish()
    facts = open_store(tmp_path).info()
    assert (facts["videos"], facts["rejected"], facts["pending"]) == (1, [], 0)


def test_a_late_publisher_does_not_bring_back_a_replaced_row(tmp_path):
    writer, indexes = new_writer(tmp_path), []
    for content in ("old", "new"):
        job, (task,) = start_job(writer, ["a"])
        writer.commit(job, task, [stored("a", random_streams(0), content, replaces=content == "new")])
        indexes.append(writer.publish())
    write_valid(writer, indexes[0], {0})
    assert valid_ids(tmp_path) == ["a"]


def test_arrays_never_shrink(tmp_path):
    stale, other = new_writer(tmp_path), new_writer(tmp_path)
    grow(other, 5)
    grow(stale, 2)
    assert zarr.open_array(tmp_path / "motion").shape[0] == 20


@pytest.mark.parametrize("has_links", [True, False])
def test_exclusive_create(tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=OSError(errno.EPERM, "as on exFAT")))
    folder = Folder(tmp_path)
    won = in_parallel(lambda number: folder.create("a/b", b"%d" % number), range(16))
    assert sum(won) == 1 and folder.read("a/b") == b"%d" % won.index(True)
    assert folder.names("a") == ["b"]


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("403 for https://me:p@ss@host/a@b.mp4?X-Signature=secret, url", "403 for https://host/a@b.mp4"),
        ("http://host:80/a@b/my clip.mp4?name=UTF-8''a b&token=secret", "http://host:80/a@b/my clip.mp4"),
        ("s3://KEY:sec/ret@bucket/why?.mp4", "s3://bucket/why?.mp4"),
        ("az://box/a.mp4?sig=secret", "az://box/a.mp4"),
        ("/local/a@b?c=d.mp4", "/local/a@b?c=d.mp4"),
    ],
)
def test_redaction(text, clean):
    assert redact(text) == clean


def test_deleting_a_damaged_commit_leaves_no_row_twice(tmp_path):
    writer = new_writer(tmp_path)
    for is_damaged in (True, False):
        job, (task,) = start_job(writer, ["a"])
        writer.commit(job, task, [stored("a", random_streams(0))])
        if is_damaged:
            next(tmp_path.glob("log/*-*")).unlink()
    writer.publish()
    assert valid_ids(tmp_path) == ["a"]
