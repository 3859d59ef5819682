"""Everything that reads a store, beside plain scripts; and the index as a store grows."""

import sys

import numpy as np
import zarr
from msgspec.structs import replace

from benchmarks.harness import FRAMESIFT, Row, run, seconds
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.plan.jobs import finish_job, read_tasks, start_job
from framesift.pipeline.plan.settings import settings_for
from framesift.pipeline.plan.work import make_plan
from framesift.schemas import open_store
from framesift.schemas.io.folder import Folder
from framesift.schemas.store import records
from framesift.schemas.store.index import LOG, commit_name
from tests.stores import TIMELINE, write_store

VIDEOS = 2000
OPENING = """
import sys, zarr, numpy as np
from pathlib import Path
source, out = sys.argv[1:]
Path(out).mkdir()
"""
EACH_VIDEO = """
group = zarr.open_group(source, mode="r")
rows, arrays = np.flatnonzero(group["valid"][:]), {name: group[name] for name in ("appearance", "motion")}
"""
# What a user would write with zarr and h5py: a video at a time, or a shard at a time when writing shards.
PLAIN = {
    "verify": EACH_VIDEO + "assert all(np.isfinite(array[row]).all() for row in rows for array in arrays.values())",
    "npy": EACH_VIDEO + "[np.save(f'{out}/{n}{row}', a[row].astype('f4')) for row in rows for n, a in arrays.items()]",
    "hcrn": EACH_VIDEO
    + """
import h5py
for name, array in arrays.items():
    with h5py.File(f"{out}/{name}.h5", "w") as file:
        values = file.create_dataset("features", (len(rows), *array.shape[1:]), "f4")
        for number, row in enumerate(rows):
            values[number] = array[row].astype("f4")
""",
    "import": """
import h5py
for name, key in (("appearance", "resnet_features"), ("motion", "resnext_features")):
    values = h5py.File(f"{source}/{name}_feat.h5")[key]
    shape = values.shape[1:]
    array = zarr.create_array(f"{out}/{name}", shape=values.shape, dtype="f2", chunks=(1, *shape), shards=(64, *shape))
    for start in range(0, len(values), 64):
        array[start : start + 64] = values[start : start + 64].astype("f2")
""",
}


def reading(data, scratch):
    rng, store = np.random.default_rng(0), scratch / "store"
    shapes = {"appearance": (8, 4, 4, 2048), "motion": (8, 2048)}  # with 81% zeros, like real features
    some = [{k: (rng.random(s) * (rng.random(s) > 0.81)).astype("f2") for k, s in shapes.items()} for _ in range(16)]
    write_store(store, {f"{number:05d}.mp4": some[number % 16] for number in range(VIDEOS)})

    exported = [scratch / f"hcrn/{name}_feat.h5" for name in shapes]
    for name, case, source, command in (
        ("verify", "`verify`", store, ["verify", store]),
        ("npy", "`export --format npy`", store, ["export", store, scratch / "npy", "--format", "npy"]),
        ("hcrn", "`export --format hcrn`", store, ["export", store, scratch / "hcrn", "--ids", "rows"]),
        ("import", "`import`", scratch / "hcrn", ["import", *exported, scratch / "imported"]),
    ):
        theirs = run(sys.executable, "-c", OPENING + PLAIN[name], source, scratch / f"plain-{name}")
        ours = run(*FRAMESIFT, *command)
        yield Row(f"{case}, {VIDEOS:,} videos", ours.seconds, "s", "plain script", theirs.seconds, "1×", ours.peak_gb)

    opened, plain = open_store(store), zarr.open_group(store, mode="r")
    ids, arrays, rows = list(opened), [plain[name] for name in shapes], rng.permutation(VIDEOS)[:640]
    theirs = seconds(lambda: [array[row] for row in rows for array in arrays])
    ours = seconds(lambda: [opened.read([ids[r] for r in batch], k) for batch in rows.reshape(-1, 32) for k in shapes])
    yield Row("random reads, 32 at a time", len(rows) / ours, "videos/s", "plain zarr", len(rows) / theirs)


def timelines(data, scratch):
    """Twenty hours at one 768-wide sample a second, though the made-up store counts 25 of them to a second."""
    rng = np.random.default_rng(0)
    hour = rng.standard_normal((3600, 768), "f4").astype("f2")
    ids = [f"{number:02d}.mp4" for number in range(20)]
    store = open_store(write_store(scratch / "timelines", {video: {"appearance": hour} for video in ids}, 64, TIMELINE))
    group = zarr.open_group(scratch / "timelines", mode="r")
    plain, times = group["appearance"], group["timestamp"]
    spans = list(zip(rng.integers(20, size=200).tolist(), rng.integers(3540, size=200).tolist(), strict=True))

    def plain_minute(row, first):
        start, end = np.searchsorted(times[row, :3600], [first / 25, (first + 60) / 25])
        return plain[row, start:end]

    theirs = seconds(lambda: [plain_minute(*span) for span in spans])
    ours = seconds(lambda: [store.between(ids[row], first / 25, (first + 60) / 25) for row, first in spans])
    yield Row("a minute of an hour's timeline", len(spans) / ours, "reads/s", "plain zarr", len(spans) / theirs, "1×")
    theirs = seconds(lambda: [len(plain[row, :3600]) for row in range(20)])
    ours = seconds(lambda: [len(block.values) for block in store.blocks("appearance")])
    yield Row("every sample of 20 timelines", 72_000 / ours, "samples/s", "plain zarr", 72_000 / theirs, "1×")


def index(data, scratch):
    """The videos are empty files, and the commits hold records but no features: none of these steps reads either."""
    for count in (10_000, 100_000, 1_000_000):
        videos, store = scratch / f"videos{count}", scratch / f"store{count}"
        for number in range(count):
            if number % 1000 == 0:
                (folder := videos / f"{number // 1000:04d}").mkdir(parents=True)
            (folder / f"video{number}.mp4").touch()
        yield from _index_rows(count, videos, store)


def _index_rows(count, videos, store):
    folder, options, started = Folder(store), {"recipe": "quick"}, []

    def plan():
        work = make_plan(find_videos([videos]), folder, options)
        started.extend(start_job(folder, work, settings_for(folder, options), "float32", None))

    planning = seconds(plan)
    job, done = started[0], {"status": "stored", "shard": None, "frames": 250, "duration": 10.0, "precision": "float32"}
    started.clear()
    for task in read_tasks(job.store, job.number, {}):
        numbered = enumerate(task.videos, task.shard * 64)
        facts = [replace(v, **done, row=row, content_hash=f"{row:064x}", checksums=[row] * 4) for row, v in numbered]
        (store / LOG / commit_name(job.number, task.shard, 0)).write_bytes(records.to_parquet(records.to_table(facts)))
    midway = seconds(lambda: open_store(store).record("0000/video0.mp4"))
    finish_job(job)
    opening = seconds(lambda: open_store(store).record("0000/video0.mp4"))
    rerun = run(*FRAMESIFT, "extract", videos, store)
    assert rerun.output.startswith(f"0 extracted, {count} already stored")
    target = "2 s" if count == 100_000 else ""
    yield Row(f"{count:,} videos: list and plan", planning, "s")
    yield Row(f"{count:,} videos: open", opening, "s", target=target)
    yield Row(f"{count:,} videos: open while a job runs", midway, "s", target=target)
    yield Row(f"{count:,} videos: `extract` with nothing to do", rerun.seconds, "s", peak_gb=rerun.peak_gb)
