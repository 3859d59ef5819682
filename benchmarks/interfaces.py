"""The paper's recipe through one Python interface: python -m benchmarks.interfaces NAME VIDEOS STORE.

The last line is videos a second, from when the networks are loaded.
"""

import sys
import time
from pathlib import Path

import apache_beam as beam

from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline import ExtractToStore, extract
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.extractor import Extractor

SEEDED = {"appearance_weights": "random", "motion_weights": "random"}


def python_call(paths, store):
    extract(paths, store, **SEEDED)


def users_pipeline(paths, store):
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(paths) | ExtractToStore(store, **SEEDED)


def bare_functions(paths, store):
    """No Beam and no store."""
    with Extractor(WorkerSettings(resolve_recipe("mstr", SEEDED))) as extractor:
        extractor.load_networks()
        for outcome in [extractor.submit_file(path) for path in paths]:
            outcome.result()


def main(name, videos, store):
    loaded, load_networks = [], Extractor.load_networks

    def load_and_note(extractor):
        precision = load_networks(extractor)
        loaded.append(time.perf_counter())
        return precision

    Extractor.load_networks = load_and_note
    paths = sorted(map(str, Path(videos).iterdir()))
    globals()[name](paths, store)
    print(len(paths) / (time.perf_counter() - loaded[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
