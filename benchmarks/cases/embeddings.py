"""`extract --recipe siglip`, beside a plain script."""

import sys

import torch

from benchmarks.harness import FRAMESIFT, Row, run
from benchmarks.videos import linked, speed_set
from framesift.models.backbones.weights import load_body
from framesift.models.hardware import has_fast_bfloat16
from framesift.models.recipes.resolver import resolve_recipe
from framesift.schemas import FramesiftError, open_store


def siglip(data, scratch):
    """On real weights where they can be had, since those decide whether rounding is allowed."""
    has_gpu, is_seeded = torch.cuda.is_available(), not _has_weights()
    can_round = has_gpu or has_fast_bfloat16(torch.device("cpu"))
    count = 27 * 20 if has_gpu else 27 if can_round else 16
    videos = linked(speed_set(data), count, scratch / "videos")
    flags = ["--recipe", "siglip", *["--appearance-weights", "random"] * is_seeded]
    script = [sys.executable, "-m", "benchmarks.plain_siglip", videos, scratch / "plain", *["--seeded"] * is_seeded]

    ours, plain = run(*FRAMESIFT, "extract", videos, scratch / "store", *flags), run(*script)
    precision = open_store(scratch / "store").header.precision
    case = f"`extract`, `siglip`, {count} MSVD clips, {precision}{', seeded' * is_seeded}"
    reference = f"plain {plain.output.split()[-2]} and transformers script"
    yield Row(case, ours.rate, "videos/s", reference, plain.last_number, "2×" if can_round else "1×", ours.peak_gb)
    yield Row(f"{case}, whole command", ours.seconds, "s", reference, plain.seconds)
    if can_round:
        yield Row(case, ours.rate, "videos/s", f"{reference} with autocast", run(*script, "--autocast").last_number)
    one = run(*FRAMESIFT, "extract", speed_set(data)[0], scratch / "one", *flags)
    yield Row("`extract`, `siglip`, 1 video, whole command", one.seconds, "s", peak_gb=one.peak_gb)


def _has_weights():
    try:
        load_body("appearance", resolve_recipe("siglip", {}).streams["appearance"])
    except FramesiftError:
        return False
    return True
