"""Stores made from given numbers, with no videos or networks."""

import numpy as np

from framesift.schemas import Recipe, Record, Sampler, Stream, VideoFeatures
from framesift.schemas.io.folder import Folder
from framesift.schemas.store.header import Header, create_header
from framesift.schemas.store.index import append, plan_name, read_index
from framesift.schemas.store.writing.extent import grow
from framesift.schemas.store.writing.writer import Outcome, StoreWriter

SHAPES = {"appearance": (2, 2, 8), "motion": (6,)}
DIMS = {1: ("channel",), 2: ("frame", "channel"), 3: ("y", "x", "channel")}


TIMELINE = Sampler("fps", fps=25)


def recipe_for(shapes=SHAPES, samples=8, sampler=None):
    streams = {name: Stream("made-up", "random", "random", (0,), 32, s, DIMS[len(s)]) for name, s in shapes.items()}
    return Recipe(sampler or Sampler(samples=samples), streams)


def new_writer(location, recipe=None, shard_size=4):
    folder = Folder(location)
    return StoreWriter(folder, create_header(folder, Header(recipe or recipe_for(), shard_size=shard_size)))


def random_streams(seed, shapes=SHAPES, samples=8):
    rng = np.random.default_rng(seed)
    return {name: rng.random((samples, *shape)).astype(np.float16) for name, shape in shapes.items()}


def stored(video_id, streams, content_hash=None, replaces=False):
    points = np.arange(len(next(iter(streams.values()))), dtype=np.int32)
    streams = {name: values.astype(np.float16) for name, values in streams.items()}
    record = Record(
        video_id, "stored", f"/videos/{video_id}", 1, "v",
        replaces=replaces, content_hash=content_hash or video_id, frames=8, duration=1.0, precision="float32",
    )  # fmt: skip
    return Outcome(record, VideoFeatures(video_id, streams, points, points / 25))


def rejected(video_id, content_hash=None):
    return Outcome(
        Record(video_id, "rejected", f"/videos/{video_id}", 1, "v", content_hash=content_hash or video_id, reason="bad")
    )


def start_job(writer, ids):
    """Plans the ids, and returns the job's number and its tasks as {shard: ids}."""
    index = read_index(writer.folder)
    job, size = index.next_job, writer.header.shard_size
    tasks = dict(zip(writer.free_shards(index), (ids[i : i + size] for i in range(0, len(ids), size)), strict=False))
    plan = [Record(i, "pending", f"/videos/{i}", 1, "v", job, shard) for shard, some in tasks.items() for i in some]
    assert append(writer.folder, plan_name(job), plan)
    grow(writer, max(tasks, default=-1) + 1)
    return job, tasks


def write_store(location, videos, shard_size=64, sampler=None):
    """`videos` maps each id to {stream: array of (sample, ...)}."""
    first = next(iter(videos.values()))
    samples = len(next(iter(first.values())))
    recipe = recipe_for({name: values.shape[1:] for name, values in first.items()}, samples, sampler)
    writer = new_writer(location, recipe, shard_size)
    job, tasks = start_job(writer, list(videos))
    for task, ids in tasks.items():
        writer.commit(job, task, [stored(i, videos[i]) for i in ids])
    writer.publish()
    return location


def filmed(scene, action, encoding=0, span=(0, 1), samples=8, shape=(2, 2, 192)):
    """Features of an action before a fixed camera. An encoding shifts them further than another action does."""
    times, size = np.interp((np.arange(samples) + 0.5) / samples, (0, 1), span), int(np.prod(shape))
    backdrop, poses, noise = (
        np.random.default_rng([kind, *seeds]).standard_normal((rows, size))
        for kind, (seeds, rows) in enumerate([([scene], 1), ([action], 17), ([action, encoding], samples + 1)])
    )
    moving = np.maximum(1 - np.abs(16 * times[:, None] - np.arange(17)) / 2, 0) @ poses
    return {"appearance": (backdrop + 0.2 * moving + 0.2 * noise[:1] + 0.1 * noise[1:]).reshape(samples, *shape)}
