"""Planning, opening and listing as a store grows. Each step is a process of its own, to have its own peak of memory.

The videos are empty, and the commits hold records but no features: none of these steps reads either.
"""

import os
import re
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from benchmarks.harness import FRAMESIFT, Row, run
from framesift.schemas import open_store
from framesift.schemas.io import Folder, in_batches
from framesift.schemas.store.header import read_header
from framesift.schemas.store.index import PACKED_COMMITS, append, commit_name, plan_name, read_records, write_pack
from framesift.schemas.store.writing.writer import StoreWriter

MILLION = 1_000_000


def index(data, scratch):
    for count in (10_000, MILLION):
        for number in range(count):
            if number % 1000 == 0:
                Path(_path(scratch / str(count), number)).parent.mkdir(parents=True)
            os.mknod(_path(scratch / str(count), number))
        yield from _rows(count, scratch / str(count), {"plan": "1 GB", "open": "2 s"} if count == MILLION else {})


def ten_million(data, scratch):
    """Few disks have inodes for that many, so the listing is made up, and 256 commits share a file."""
    (scratch / "videos").mkdir()
    yield from _rows(10 * MILLION, scratch, {"plan": "8 GB", "open": "8 GB"})


def _rows(count, place, targets):
    def row(case, step):
        output = run(sys.executable, "-m", __name__, step, place, count).output
        seconds, peak_gb = map(float, output.split()[-2:])
        target = targets.get("open" if step == "open" else "plan", "")
        return Row(f"{count:,} videos: {case}", seconds, "s", target=target, peak_gb=peak_gb)

    yield row("list and plan", "plan")
    row("", "commit")
    yield row("open while a job runs", "open")
    yield row("publish", "publish")
    yield row("open", "open")
    if count > MILLION:
        yield row("`extract` with nothing to do", "rerun")
    for flags in ([], ["--recipe", "quick"]) if count <= MILLION else ():
        again = run(*FRAMESIFT, "extract", place / "videos", place / "store", *flags)
        case = f"{count:,} videos: `{' '.join(['extract', *flags])}` with nothing to do, whole command"
        yield Row(case, again.seconds, "s", target=targets.get("plan", "1 s"), peak_gb=again.peak_gb)
    listing = run("sh", "-c", '"$@" | wc -l', "sh", *FRAMESIFT, "ls", place / "store")
    assert listing.last_number == count
    yield Row(f"{count:,} videos: `ls`", listing.seconds, "s", peak_gb=listing.peak_gb)


def _path(place, number):
    return f"{place}/videos/{number // 1000:05d}/video{number}.mp4"


def _listing(place, count):
    def files_at(paths):
        for number in range(count):
            times = dict.fromkeys(("st_mtime_ns", "st_ctime_ns"), 1_700_000_000 * 10**9 + number * 7_654_321)
            yield _path(place, number), os.stat_result((0o100644, number, 0, 1, 0, 0, 10**6 + number, 0, 0, 0), times)

    return (
        mock.patch("framesift.pipeline.inputs.finding.search.files_at", files_at) if count > MILLION else nullcontext()
    )


def _commit(store, count):
    done = {"status": "stored", "shard": None, "frames": 250, "duration": 10.0, "precision": "float32"}
    tasks_a_file = PACKED_COMMITS if count > MILLION else 1
    for task, videos in enumerate(in_batches(read_records(store, [plan_name(1)]), 64 * tasks_a_file)):
        facts = (
            replace(video, **done, row=row, content_hash=os.urandom(32).hex(), checksums=[hash(video.id) % 2**32] * 4)
            for row, video in enumerate(videos, task * 64 * tasks_a_file)
        )
        append(store, commit_name(1, task, 0), facts)
        if (task + 1) % PACKED_COMMITS == 0 and tasks_a_file == 1:  # as the writer does
            write_pack(store, 1, task, False)


def _step(step, place, count):
    """Returns its seconds. Those of a job import all that the command does, which takes 0.6 GB."""
    store, options = Folder(place / "store"), {"recipe": "quick"}
    if step not in ("open", "commit"):
        from framesift.pipeline import extraction
        from framesift.pipeline.worker import extractor  # noqa: F401
    start = time.perf_counter()
    if step == "plan":
        with _listing(place, count):
            settings, plan = extraction.plan_work(store, [place / "videos"], options)
        extraction.start_job(store, plan, settings)
    elif step == "commit":
        with mock.patch("os.fsync"):
            _commit(store, count)
    elif step == "open":
        assert open_store(store.url).record("00000/video7.mp4").frames == 250
    elif step == "publish":
        assert StoreWriter(store, read_header(store)).publish().count("stored") == count
    else:
        with _listing(place, count):
            assert extraction.extract(place / "videos", store.url).already_stored == count
    return time.perf_counter() - start


if __name__ == "__main__":
    taken = _step(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # `getrusage` counts the parent's too
    print(taken, int(peak[1]) * 1024 / 1e9)
