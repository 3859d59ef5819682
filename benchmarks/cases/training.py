"""`train`, `evaluate`, `ask`, `compare` and the torch `Dataset`, at the papers' sizes, beside plain scripts.

Features are random, with 81% zeros like real ones. Questions have MSVD-QA's vocabulary sizes, lengths and shares of
the splits, and its 1,200 training videos; on a GPU, also its number of questions.
"""

import os
import sys
from functools import partial

import numpy as np
import torch

from benchmarks.harness import FRAMESIFT, Row, alternating, run
from benchmarks.interfaces import SEEDED
from benchmarks.train_plain import ANSWERS, WORDS
from benchmarks.videos import clips_in
from framesift.models.hardware import has_fast_bfloat16, usable_cores
from framesift.models.recipes.resolver import resolve_recipe
from framesift.schemas.questions import Question, write_questions
from tests.stores import new_writer, recipe_for, start_job, stored

HAS_GPU = torch.cuda.is_available()
TARGET = "4×" if HAS_GPU else "3.5×" if has_fast_bfloat16(torch.device("cpu")) else "1.5×"
QUESTIONS = 30933 if HAS_GPU else 1920
SHARES, QUESTIONS_A_VIDEO = {"val": 6415 / 30933, "test": 13157 / 30933}, 26

plain_mstr = partial(run, sys.executable, "-m", "benchmarks.train_plain")
plain_tmcf = partial(run, sys.executable, "-m", "benchmarks.train_plain_tmcf")
timed = partial(run, sys.executable, "-m", "benchmarks.train_timed")


def training(data, scratch):
    yield from _mstr(clips_in(data / "videos/msvd")[0], scratch / "mstr")
    yield from _tmcf(scratch / "tmcf")


def _mstr(video, folder):
    store, table = make_data(folder, resolve_recipe("mstr", SEEDED), videos=1200)
    weights, run_dir = folder / "plain.pt", folder / "auto"
    theirs = plain_mstr("train", weights).last_number
    for place, case in (("auto", "`train`, MSTR"), ("stream", "`train`, MSTR, streaming from the store")):
        ours = timed("train", _uncached(store), table, folder / place, "mstr", place)
        rate, whole = map(float, ours.output.split())
        yield Row(case, rate, "questions/s", "plain trainer", theirs, TARGET, ours.peak_gb)
        yield Row(
            f"{case}, with validation and checkpoints", whole, "questions/s", "plain trainer, with neither", theirs
        )

    theirs, ours = plain_mstr("evaluate", weights, store, table), run(*FRAMESIFT, "evaluate", run_dir, store, table)
    yield _commands(f"`evaluate`, MSTR, {round(QUESTIONS * SHARES['test']):,} questions", ours, theirs)
    asked = (video, "w1 w2 w3 w4 w5 w6 w7")
    theirs, ours = alternating(
        partial(plain_mstr, "ask", weights, *asked), partial(run, *FRAMESIFT, "ask", run_dir, *asked), "seconds"
    )
    yield _commands("`ask`, MSTR", ours, theirs, "1.5×")
    many = run(*FRAMESIFT, "ask", run_dir, video, *(f"w1 w2 w3 w4 w5 w6 w{number}" for number in range(20)))
    yield Row("`ask`, MSTR, 20 questions, whole command", many.seconds, "s", "one question", ours.seconds)


def dataset(data, scratch):
    store, _ = make_data(scratch, resolve_recipe("mstr", SEEDED), videos=1200)
    for workers, case in ((usable_cores(), "a loader process on each core"), (0, "no loader processes")):
        theirs, ours = alternating(
            *(partial(_loaded, store, reader, workers) for reader in ("zarr", "framesift")), "last_number"
        )
        case = f"`Dataset`, shuffled, {case}"
        yield Row(case, ours.last_number, "videos/s", "plain zarr", theirs.last_number, "2×", ours.peak_gb)


def _loaded(store, reader, workers):
    return timed("load", _uncached(store), reader, workers)


def _tmcf(folder):
    recipe = recipe_for({"appearance": (4096,), "motion": (4096,)}, samples=20)  # the `tmcf` recipe's shapes
    store, table = make_data(folder, recipe, videos=1200)
    fusions, seeds = ("add", "tmcf"), 2
    theirs = plain_tmcf(store, table, folder / "plain", 1, seeds, *fusions)
    best = max(map(float, theirs.messages.split()[-seeds:]))
    ours = timed("train", store, table, folder / "run", "tmcf", "auto")
    yield Row("`train`, TMCF", ours.last_number, "questions/s", "plain trainer", best, "1×", ours.peak_gb)

    variants = (f"fusion={name}" for name in fusions)
    flags = ("--model", "tmcf", "--epochs", 1, "--seeds", seeds, "--word-vectors", "none")
    ours = run(*FRAMESIFT, "compare", store, table, folder / "runs", *variants, *flags)
    yield _commands("`compare`, 2 variants of TMCF, 2 seeds, 1 epoch", ours, theirs)


def _commands(case, ours, theirs, target="1×"):
    return Row(f"{case}, whole command", ours.seconds, "s", "plain script", theirs.seconds, target, ours.peak_gb)


def make_data(folder, recipe, videos):
    rng = np.random.default_rng(0)

    def question(video, number, split):
        words = rng.integers(WORDS, size=min(21, 3 + rng.negative_binomial(7, 0.61)))
        return Question(video, " ".join(f"w{word}" for word in words), f"a{number % ANSWERS}", split=split)

    questions = [question(f"train{i % videos}.mp4", i, "train") for i in range(QUESTIONS)]
    for split, share in SHARES.items():
        questions += [
            question(f"{split}{i // QUESTIONS_A_VIDEO}.mp4", i, split) for i in range(round(QUESTIONS * share))
        ]
    write_questions(questions, folder / "questions.parquet")

    shapes = {name: (recipe.sampler.samples, *stream.shape) for name, stream in recipe.streams.items()}
    some = [{k: (rng.random(s) * (rng.random(s) > 0.81)).astype("f2") for k, s in shapes.items()} for _ in range(16)]
    writer = new_writer(folder / "store", recipe, shard_size=64)
    job, tasks = start_job(writer, sorted({question.video for question in questions}))
    for task, ids in tasks.items():
        writer.commit(job, task, [stored(video, some[number % 16]) for number, video in enumerate(ids)])
    writer.publish()
    return folder / "store", folder / "questions.parquet"


def _uncached(store):
    """Drops the store from the page cache, so that it is read from the disk."""
    for path in store.glob("*/c/**/0") if hasattr(os, "posix_fadvise") else ():
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return store
