"""Clips of an hour of video, beside decoding all of it and beside files of the same frames."""

import random
from contextlib import closing

from benchmarks.bare_decode import decode
from benchmarks.cases.extraction import SMALL
from benchmarks.cases.sampling import NEEDS
from benchmarks.harness import FRAMESIFT, Row, run, seconds
from benchmarks.videos import PART_SECONDS, linked, made_from, speed_set
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas.clips import Span
from framesift.schemas.recipe import DEFAULT_SAMPLER

HOUR, COUNT = 3600, 100


def clips(data, scratch):
    # A key frame only every ten seconds, as x264 has it by default, is the hard case.
    hour = made_from(speed_set(data)[1], scratch / "hour.mp4", 240, HOUR, sc_threshold="0")
    rng = random.Random(0)
    spans = [Span(start, start + 2) for start in (rng.uniform(0, HOUR - 2) for _ in range(COUNT))]
    with closing(DecoderPool(1, FRAME_BUDGET)) as pool:
        pool.read(Footage(str(hour), Span(0, 2)), DEFAULT_SAMPLER, NEEDS)  # starts the process, as for all sampling
        ours = seconds(lambda: [pool.read(Footage(str(hour), span), DEFAULT_SAMPLER, NEEDS) for span in spans])
    whole = seconds(lambda: decode(hour))
    yield Row(f"sampling {COUNT} clips of 2 s from an hour", ours, "s", "bare decoding of the hour", whole, "4×")

    (recipe := scratch / "small.toml").write_text(SMALL)
    files = linked([hour.with_suffix(".part.mp4")], COUNT, scratch / "files")
    rows = (f"{hour},{start},{start + PART_SECONDS}\n" for start in range(0, HOUR, 3 * PART_SECONDS)[:COUNT])
    (table := scratch / "clips.csv").write_text("".join(["path,start,end\n", *rows]))
    plain, cut = (run(*FRAMESIFT, "extract", v, scratch / f"{v.stem}.zarr", "--recipe", recipe) for v in (files, table))
    case = f"`extract`, small networks, {COUNT} clips of 10 s from an hour"
    yield Row(case, cut.rate, "videos/s", "files of the same frames", plain.rate, "0.85×", cut.peak_gb)
