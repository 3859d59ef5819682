"""Ten minutes of real footage beside torchcodec, and the memory that three hours take."""

import sys
from contextlib import closing
from importlib.util import find_spec

import torch

from benchmarks.harness import FRAMESIFT, Row, run, seconds
from benchmarks.videos import PART_SECONDS, joined, made_from, repeated, speed_set
from framesift.models.hardware import has_fast_bfloat16
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import Sampler

ENCODED_SECONDS = 120  # which are then repeated, since x264's defaults are slow
RESNET50 = ["--appearance", "resnet50", "--appearance-weights", "random", "--grid", "1", "--motion", "none"]
SMALL = 'streams.appearance = { network = "resnet18", weights = "random", size = 64 }'


def ten_minutes(data, scratch):
    if not find_spec("torchcodec"):
        return
    part = joined(speed_set(data), scratch / "part.mp4", ENCODED_SECONDS)
    video = repeated(part, scratch / "ten.mp4", ENCODED_SECONDS, 600)
    yield _picked("8 uniform frames", video, Sampler("uniform"), 9)
    yield _picked("`--fps 1`", video, Sampler("fps", fps=1), 1)

    ours = run(*FRAMESIFT, "extract", video, scratch / "ten.zarr", "--fps", 1, *RESNET50)
    plain = run(sys.executable, "-m", "benchmarks.plain_timeline", video, scratch / "ten.npy")
    target = "" if torch.cuda.is_available() else "2×" if has_fast_bfloat16(torch.device("cpu")) else "1.3×"
    case = "`extract --fps 1`, ResNet-50, ten minutes, with start-up"
    yield Row(case, ours.seconds, "s", "plain script on torchcodec", plain.seconds, target, ours.peak_gb)


def _picked(case, video, sampler, tries):
    """The same frames at 224×224, each on one core, from opening the file on. The two take turns."""
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    with closing(DecoderPool(1, FRAME_BUDGET)) as pool:
        numbers = pool.read(Footage(str(video)), sampler, {})[0].points.frame_index.tolist()  # starts the process

        def ours():
            pool.read(Footage(str(video)), sampler, {"appearance": Need((0,), 224)})

        def peer(numbers=numbers):
            VideoDecoder(video, transforms=[Resize((224, 224))], num_ffmpeg_threads=1).get_frames_at(numbers)

        peer([0])  # loads its libraries
        best = [min(times) for times in zip(*((seconds(ours), seconds(peer)) for _ in range(tries)), strict=True)]
    return Row(f"{case}, ten minutes of 360p", best[0], "s", "torchcodec", best[1], "1.5×")


def three_hours(data, scratch):
    """Small pictures and a small network keep it short. A bare stream can be neither listed nor sought."""
    (recipe := scratch / "small.toml").write_text(SMALL)
    part = made_from(speed_set(data)[1], scratch / "part.mp4", 72, PART_SECONDS)
    for kind in ("mp4", "h264"):
        peaks = []
        for minutes in (180, 18):
            video = repeated(part, scratch / f"{minutes}.{kind}", PART_SECONDS, 60 * minutes)
            store = scratch / f"{minutes}-{kind}.zarr"
            peaks.append(run(*FRAMESIFT, "extract", video, store, "--recipe", recipe, "--fps", 1).peak_gb)
        yield Row(f"`extract --fps 1`, three hours as .{kind}", peaks[0], "GB", "18 minutes", peaks[1], "0.9×")
