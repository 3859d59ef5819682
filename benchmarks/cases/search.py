"""`search` and `duplicates` on a large store with `siglip`'s shape."""

import json
import sys
from itertools import count

import numpy as np

from benchmarks.harness import FRAMESIFT, Row, run, seconds
from framesift.pipeline import search as search_store
from tests.stores import new_writer, recipe_for, start_job, stored

VIDEOS, CAMERAS, COPY_EVERY = 100_000, 1000, 100
PLAIN = """
import sys, time, numpy as np, zarr
start, array, scores = time.perf_counter(), zarr.open_group(sys.argv[1], mode="r")["appearance"], []
unit = lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)
whole = lambda x: unit(unit(x.astype("f4")).mean(-2))
query = whole(array[0])
for first in range(0, array.shape[0], 1024):
    scores.append(whole(array[first : first + 1024]) @ query)
print(np.argsort(-np.concatenate(scores))[:10], time.perf_counter() - start)
"""


def write_large_store(location, videos=VIDEOS):
    """A hundred clips from each fixed camera. Every hundredth is a noisy copy of the one before."""
    rng, writer = np.random.default_rng(0), new_writer(location, recipe_for({"appearance": (768,)}), 64)
    cameras, numbers = rng.standard_normal((CAMERAS, 1, 768), "f4"), count()
    job, tasks = start_job(writer, [f"{number:07d}.mp4" for number in range(videos)])
    values = None
    for task, ids in tasks.items():
        outcomes = []
        for video, number in zip(ids, numbers, strict=False):
            noise = rng.random((8, 768), "f4") - 0.5
            values = values + noise if number % COPY_EVERY == 1 else cameras[rng.integers(CAMERAS)] + noise
            outcomes.append(stored(video, {"appearance": values}))
        writer.commit(job, task, outcomes)
    writer.publish()
    return location


def search(data, scratch):
    store, reference = write_large_store(scratch / "store"), "plain zarr and NumPy"
    command, case = [*FRAMESIFT, "search", store, "--like", "0000000.mp4"], f"`search`, {VIDEOS:,} videos"
    plain, first, again = run(sys.executable, "-c", PLAIN, store), run(*command), run(*command)
    yield Row(f"{case}, first command", first.seconds, "s", reference, plain.seconds, "1×", first.peak_gb)
    yield Row(f"{case}, later command", again.seconds, "s", peak_gb=again.peak_gb)
    search_store(store, like="0000001.mp4")
    yield Row(f"{case}, open and search", seconds(lambda: search_store(store, like="0000000.mp4")), "s", target="1 s")

    found = run(*FRAMESIFT, "duplicates", store, "--json")
    groups = json.loads(found.output)
    copies = sum(group[0].endswith("00.mp4") and group[1].endswith("01.mp4") for group in groups)
    case = f"`duplicates`, {VIDEOS:,} videos: {copies} of {VIDEOS // COPY_EVERY} copies, {len(groups) - copies} false"
    yield Row(case, found.seconds, "s", peak_gb=found.peak_gb)
