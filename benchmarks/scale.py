"""Times planning, opening and a rerun with nothing to do, as a store grows: python -m benchmarks.scale [SIZES...].

The videos are empty files, and the commits hold records but no features: none of these steps reads either.
"""

import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import FRAMESIFT, hardware, print_table, run
from framesift.pipeline.jobs import Request, finish_job, start_job
from framesift.pipeline.planning import read_tasks
from framesift.schemas import open_store, records
from framesift.schemas.index import LOG, commit_name
from framesift.schemas.storage import Folder


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(count, videos, store):
    for number in range(count):
        path = videos / f"{number // 1000:04d}" / f"video{number}.mp4"
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.touch()
    request = Request(Folder(store), "quick")
    start = time.perf_counter()
    job, _, _ = start_job(request, [videos], lambda settings, plan: "float32")
    planning = time.perf_counter() - start

    for task in read_tasks(job.store, job.number, {}):
        done = {"status": "stored", "shard": None, "frames": 250, "duration": 10.0, "precision": "float32"}
        facts = [
            replace(video, **done, row=row, content_hash=f"{row:064x}", checksums=[row] * 4)
            for row, video in enumerate(task.videos, task.shard * 64)
        ]
        (store / LOG / commit_name(job.number, task.shard, 0)).write_bytes(records.to_parquet(records.to_table(facts)))
    opening_midway = seconds(lambda: open_store(store).record("0000/video0.mp4"))
    finish_job(job)
    opening = seconds(lambda: open_store(store).record("0000/video0.mp4"))
    info, rerun = run(*FRAMESIFT, "info", store), run(*FRAMESIFT, "extract", videos, store)
    assert rerun.output.startswith(f"0 extracted, {count} already stored")
    return f"{count:,}", planning, opening, opening_midway, info.seconds, rerun.seconds, rerun.peak_gb


def main():
    rows = []
    for count in map(int, sys.argv[1:] or (10_000, 100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(count, Path(scratch, "videos"), Path(scratch, "store.zarr")))
    print(f"Seconds, on {hardware()}")
    print_table(["videos", "list and plan", "open", "open during a job", "`info`", "no-op `extract`", "its GB"], rows)


if __name__ == "__main__":
    main()
