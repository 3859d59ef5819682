"""Sampling alone: from a file to the paper's frames and clips, on one core, beside bare decoding."""

import sys
import time
from contextlib import closing
from functools import partial
from importlib.util import find_spec

from benchmarks.bare_decode import decode
from benchmarks.harness import FRAMESIFT, Row, run, seconds
from benchmarks.videos import clips_in, made_from, speed_set
from framesift.models.backbones.spec import CLIP
from framesift.pipeline.decoding.gallery import Gallery
from framesift.pipeline.decoding.passes.scanning import scan_video
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET, read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import Sampler

NEEDS = {"appearance": Need((0,), 224), "motion": Need(CLIP, 112)}
UNIT = "ms a video"


def sampling(data, scratch):
    clip = speed_set(data)[1]
    short = {
        "27 MSVD clips": speed_set(data),
        "8 GIFs": clips_in(data / "videos/tgif") * 5,
        "270 clips of 2 s": clips_in(data / "videos/fight"),
    }
    for case, paths in short.items():
        yield from _rows(case, paths, "0.8×")
        yield Row(f"resizing alone, {case}", 1000 * sum(map(_resizing_seconds, paths)) / len(paths), UNIT)
        yield _cost_of_events(case, paths)
    yield from _rows("360p, 10 s", [made_from(clip, scratch / "360.mp4", 360, 10)] * 10, "0.8×")
    yield from _rows("1080p, 10 s", [made_from(clip, scratch / "1080.mp4", 1080, 10)] * 3, "0.8×")
    long = [made_from(clip, scratch / "long.mp4", 360, 600)]
    yield from _rows("360p, 10 minutes", long, "0.71×")
    yield from _rows("360p, 10 minutes", long, "0.71×", "uniform")


def _rows(case, paths, target, kind="events"):
    ours = bare = 0
    with closing(DecoderPool(1, FRAME_BUDGET)) as pool:
        pool.read(Footage(str(paths[0])), Sampler(), NEEDS)  # starts the process, and gets it memory to reuse
        for path in paths:
            ours += 1000 * pool.read(Footage(str(path)), Sampler(kind), NEEDS)[1] / len(paths)
            bare += 1000 * seconds(partial(decode, path)) / len(paths)
    yield Row(f"{kind} sampling, {case}", ours, UNIT, "bare decoding", bare, target)
    if find_spec("torchcodec"):
        peer = run(sys.executable, "-m", "benchmarks.peer_sampling", kind, *paths).last_number
        yield Row(f"{kind} sampling, {case}", ours, UNIT, "torchcodec", peer)


def _cost_of_events(case, paths):
    """In CPU time, with the samplers taking turns to go first."""
    spent = {"events": 0, "saliency": 0}
    for number, path in enumerate(paths):
        for kind in sorted(spent, reverse=number % 2):
            start = time.process_time()
            read_video(Footage(str(path)), Sampler(kind), NEEDS)
            spent[kind] += 1000 * (time.process_time() - start) / len(paths)
    return Row(f"events sampling, CPU time, {case}", spent["events"], UNIT, "saliency", spent["saliency"], "0.91×")


def _resizing_seconds(path):
    scan = scan_video(Footage(str(path)), FRAME_BUDGET, lambda: None)
    points = read_video(Footage(str(path)), Sampler(), {}).points
    gallery = Gallery(points.frame_index, points.frames, NEEDS, scan.outline.orientation, [slice(0, 8)])
    return seconds(lambda: next(gallery.fill((number, scan.kept[number]) for number in gallery.numbers)))


def long_video(data, scratch):
    (scratch / "videos").mkdir()
    path = made_from(speed_set(data)[1], scratch / "hour.mp4", 720, 3600).rename(scratch / "videos/hour.mp4")
    ours = run(*FRAMESIFT, "sample", path, "--frames", scratch / "frames")
    bare = run(sys.executable, "-m", "benchmarks.bare_decode", scratch / "videos")
    yield Row(
        "`sample`, an hour of 720p", ours.seconds, "s", "bare decoding", bare.seconds, "0.71×, 1.5 GB", ours.peak_gb
    )
