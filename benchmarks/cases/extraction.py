"""`extract`, through each interface and with each recipe."""

import os
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.harness import FRAMESIFT, SEEDED, Row, run
from benchmarks.videos import clips_in, linked, made_from, speed_set
from framesift.models.backbones.weights import load_body
from framesift.models.hardware import has_fast_bfloat16, resolve_devices
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.fidelity import features
from framesift.models.runtime.tuning import fastest_precision, tuned_network
from framesift.schemas import open_store
from tests.servers import cloud_storage

HAS_GPU = torch.cuda.is_available()
BASELINE = "loader script" if HAS_GPU else "plain loop"
TARGET = "2.2×" if HAS_GPU else "3.5×" if has_fast_bfloat16(torch.device("cpu")) else "1.7×"
SMALL = """
streams.appearance = { network = "resnet18", weights = "random", size = 64 }
streams.motion = { network = "resnet18-differences", weights = "random", size = 32 }
"""


def baseline(videos, out, *flags):
    loader = ["--workers", len(os.sched_getaffinity(0)), "--batch", 4, "--autocast"] if HAS_GPU else []
    return run(sys.executable, "-m", "benchmarks.plain_extract", videos, out, *loader, *flags).last_number


def interfaces(data, scratch):
    count = 27 * (40 if HAS_GPU else 1)
    videos = linked(speed_set(data), count, scratch / "videos")
    theirs = baseline(videos, scratch / "plain", *SEEDED)
    command = run(*FRAMESIFT, "extract", videos, scratch / "store", *SEEDED)
    job = f"`extract`, `mstr`, {count} MSVD clips"
    yield Row(job, command.rate, "videos/s", BASELINE, theirs, TARGET, command.peak_gb)
    if HAS_GPU:
        bare = run(sys.executable, "-m", "benchmarks.bare_decode", videos).last_number
        yield Row(job, command.rate, "videos/s", "bare decoding on all cores", bare, "0.85×")
    through = partial(run, sys.executable, "-m", "benchmarks.interfaces")
    bare = through("bare_functions", videos, "").last_number
    for name, case in (("python_call", "the Python call"), ("users_pipeline", "a user's Beam pipeline")):
        ours = through(name, videos, scratch / name)
        yield Row(f"{job}, {case}", ours.last_number, "videos/s", "no Beam, no store", bare, "0.95×", ours.peak_gb)


def feeding(data, scratch):
    videos = linked(speed_set(data), 135 * len(os.sched_getaffinity(0)), scratch / "videos")
    bare = run(sys.executable, "-m", "benchmarks.bare_decode", videos).last_number
    ours = run(sys.executable, "-m", "benchmarks.waiting_networks", videos, scratch / "store")
    milliseconds, rate = map(float, ours.output.split())
    case = "`extract`, `mstr`, networks that only wait"
    yield Row(case, rate, "videos/s", "bare decoding on all cores", bare, "0.85×", ours.peak_gb)
    yield Row(f"{case}: the main process's processor time", milliseconds, "ms a video", target="3 ms")


def recipes(data, scratch):
    """On clips outside the speed set."""
    others = sorted(set(clips_in(data / "videos/msvd")) - set(speed_set(data)))
    cases = {
        "`quick`, 14 other MSVD clips": (others, ["--recipe", "quick"]),
        "`quick`, 8 GIFs": (clips_in(data / "videos/tgif"), ["--recipe", "quick"]),
        "`quick`, 6 clips of 1080p": (
            [made_from(others[0], scratch / "1080.mp4", 1080, 10)] * 6,
            ["--recipe", "quick"],
        ),
        "`quick`, 2 videos of 10 minutes": (
            [made_from(others[0], scratch / "long.mp4", 240, 600)] * 2,
            ["--recipe", "quick"],
        ),
        "`tmcf`, 2 clips": (others[:2], ["--recipe", "tmcf", *SEEDED]),
        "`hcrn`, 2 clips": (others[:2], ["--recipe", "hcrn", *SEEDED]),
        "`timm:vit_small_patch16_224` and `torchvision:r3d_18`, 3 clips": (
            others[:3],
            ["--appearance", "timm:vit_small_patch16_224", "--motion", "torchvision:r3d_18", *SEEDED],
        ),
    }
    for number, (case, (clips, flags)) in enumerate(cases.items()):
        videos = linked(clips, len(clips) * (30 if HAS_GPU else 1), scratch / f"videos{number}")
        theirs = baseline(videos, scratch / "plain", *flags)
        ours = run(*FRAMESIFT, "extract", videos, scratch / f"store{number}", *flags)
        target = "3×" if HAS_GPU and "1080p" in case else "1×"
        yield Row(f"`extract`, {case}", ours.rate, "videos/s", BASELINE, theirs, target, ours.peak_gb)
    store = open_store(scratch / "store0")
    yield Row("store size, `quick`", store.folder.size() / len(store) / 1000, "kB a video", "the paper's", 1110.0, "4×")

    fresh = run(*FRAMESIFT, "extract", scratch / "videos0", scratch / "fresh", "--recipe", "quick", "--grid", 2)
    again = run(*FRAMESIFT, "extract", "--from", scratch / "store0", scratch / "again", "--grid", 2)
    yield Row(
        "`extract --from`, another grid", again.rate, "videos/s", "extracting anew", fresh.rate, "", again.peak_gb
    )


def start_up(data, scratch):
    one = run(*FRAMESIFT, "extract", speed_set(data)[0], scratch / "store", *SEEDED)
    yield Row("`extract`, `mstr`, 1 video, whole command", one.seconds, "s", target="10 s", peak_gb=one.peak_gb)
    yield Row("`info`", run(*FRAMESIFT, "info", scratch / "store").seconds, "s", target="1 s")
    yield Row("`--help`", run(*FRAMESIFT, "--help").seconds, "s", target="1 s")


def growth(data, scratch):
    """With small networks, so that everything else shows."""
    (recipe := scratch / "small.toml").write_text(SMALL)
    clips, runs = clips_in(data / "videos/fight")[:100], {}
    for count in (100, 1000):
        videos = linked(clips, count, scratch / f"videos{count}")
        runs[count] = run(*FRAMESIFT, "extract", videos, scratch / f"store{count}", "--recipe", recipe)
    case = "`extract`, small networks, 1,000 clips of 2 s"
    yield Row(case, runs[1000].rate, "videos/s", "100 clips", runs[100].rate, "0.95×", runs[1000].peak_gb)
    yield Row(f"{case}, memory", runs[1000].peak_gb, "GB", "100 clips", runs[100].peak_gb, "1×")
    with pytest.MonkeyPatch.context() as monkeypatch, cloud_storage("s3", monkeypatch) as cloud:
        cloud.filesystem.pipe({f"bucket/videos/{clip.name}": clip.read_bytes() for clip in clips})
        s3 = run(*FRAMESIFT, "extract", "s3://bucket/videos", "s3://bucket/store", "--recipe", recipe)
    case = "`extract`, small networks, 100 clips of 2 s, from and to an S3 server on loopback"
    yield Row(case, s3.rate, "videos/s", "a local disk", runs[100].rate, "", s3.peak_gb)


@torch.inference_mode()
def networks(data, scratch):
    device, threads = resolve_devices()[0], torch.get_num_threads()
    torch.set_num_threads(1)
    ours = theirs = 0
    for name, stream in resolve_recipe(
        "mstr", {"appearance_weights": "random", "motion_weights": "random"}
    ).streams.items():
        body, count = load_body(name, stream), 128 if HAS_GPU else 8
        shape = (count, len(stream.offsets), 3, stream.size, stream.size)
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        tuned = tuned_network(stream, body, device, fastest_precision(device))
        # On a GPU, both sides have their pixels there already.
        call = partial(_launch, tuned) if HAS_GPU else partial(tuned, list(pixels[: tuned.batch]))
        ours += _milliseconds(call) * 8 / tuned.batch
        plain = partial(features, stream, body.to(device), torch.from_numpy(pixels).to(device))
        theirs += _milliseconds(plain) * 8 / count
    torch.set_num_threads(threads)
    case = "both networks alone" + ("" if HAS_GPU else ", one core")
    yield Row(case, ours, "ms a video", "batched float32", theirs, "3×" if HAS_GPU else "")


def _launch(network):
    with torch.cuda.stream(network.queue):
        network.launch()


def _milliseconds(call):
    times = []
    for _ in range(12 if HAS_GPU else 3):
        start = time.perf_counter()
        call()
        if HAS_GPU:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[1:]))
