"""What `--model aligned` learns from SigLIP 2 features, with its default settings and three seeds.

    python -m benchmarks.qa_aligned {msvd,few,fight,scenes} [--work DIR] [--shuffled]

msvd    five folds of the MSVD clips in $FRAMESIFT_DATA/videos/msvd; other videos' training questions are text only
few     the same folds, so about 25 training videos, and no other text: beside the untrained likeness
fight   five folds of the surveillance clips in $FRAMESIFT_DATA/videos/fight, with frame differences
scenes  generated videos with frame differences: each task, beside MSTR on the same store

--shuffled gives each video's questions the features of another. Stores and runs stay in the work folder.
"""

import csv
import random
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.harness import print_table
from benchmarks.qa_common import (
    SAMPLES,
    SEEDS,
    chosen_case,
    data,
    fight_tables,
    in_folds,
    msvd_folds,
    msvd_questions,
    youtube_video,
)
from framesift.cli.demo.scenes import write_collection
from framesift.models import compare, evaluate
from framesift.models.qa.scoring.intervals import Resampling
from framesift.models.text_vectors import TextVectors
from framesift.pipeline import extract
from framesift.schemas import open_store
from framesift.schemas.questions import Question
from framesift.schemas.questions.question import TASK_KINDS, plain
from tests.splits import with_splits, with_videos_shuffled

ALIGNED, MSTR = {"aligned": {"model": "aligned"}}, {"mstr": {"word_vectors": "none"}}
WITH_MOTION = {"recipe": "siglip", "motion": "resnet50-differences"}
HEADER = ["questions", "model", *(f"seed {seed}" for seed in SEEDS), "mean", "95% range", "prior"]


def store_of(videos, place, **recipe):
    extract(videos, place, **recipe)
    return open_store(place)


def measure(name, store, tables, variants, work, shuffled, text_only=(), **options):
    """A row for each variant, over all tables' test questions."""
    reports = {variant: [[] for _ in SEEDS] for variant in variants}
    for number, rows in enumerate(tables):
        rows = [*(with_videos_shuffled(rows) if shuffled else rows), *text_only]
        runs = work / f"{name}-{number}{'-shuffled' * shuffled}"
        for variant in compare(store, rows, runs, variants, seeds=SEEDS, skip_missing=True, **options).variants:
            for of_seed, run in zip(reports[variant.name], variant.runs, strict=True):
                of_seed.append(evaluate(run, store))
    for variant, of_seeds in reports.items():
        marks = np.array([[mark for report in some for mark in report.marks.model] for some in of_seeds])
        prior = np.array([mark for report in of_seeds[0] for mark in report.marks.prior])
        groups = np.array([group for report in of_seeds[0] for group in report.marks.group])
        types = np.array([each.type for report in of_seeds[0] for each in report.predictions])
        for kind in sorted(set(types)) if name == "scenes" else [name]:
            ours = (types == kind) | (kind == name)
            low, high = Resampling(groups[ours]).interval(marks[:, ours].mean(0), of_seeds[0][0].metric)
            figures = marks[:, ours].mean(1).tolist()
            yield [kind, variant, *figures, fmean(figures), f"{low:.3f} to {high:.3f}", float(prior[ours].mean())]


def msvd_clips(work):
    """The store, its questions in folds, and the training questions about other YouTube videos."""
    store = store_of(data("videos", "msvd"), work.with_name("msvd") / "store", recipe="siglip")
    rows = [replace(row, group=youtube_video(row.video)) for row in msvd_questions()]
    ours = [row for row in rows if row.video in store]
    sources = {row.group for row in ours}
    return store, ours, msvd_folds(ours), [row for row in rows if row.split == "train" and row.group not in sources]


def msvd(work, shuffled):
    store, rows, folds, others = msvd_clips(work)
    yield from measure("msvd", store, in_folds(rows, folds), ALIGNED, work, shuffled, others)


def few(work, shuffled):
    store, rows, folds, _ = msvd_clips(work)
    texts, captions = TextVectors(store.recipe), caption_choices(store, folds)
    for name, questions in (("open", rows), ("captions", captions)):
        tables = list(in_folds(questions, folds))
        yield from measure(name, store, tables, ALIGNED, work, shuffled)
        yield [name, "untrained", *[None] * len(SEEDS), untrained(texts, store, tables), None, None]


def caption_choices(store, folds):
    """Each caption among four of other clips of its fold, which training hasn't read either."""
    with data("annotations", "msvd-captions.csv").open() as file:
        pairs = [(Path(row["video"]).stem, row["caption"]) for row in csv.DictReader(file)]
    pairs, rng, questions = [pair for pair in pairs if pair[0] in folds], random.Random(0), []
    for video, caption in pairs:
        source = youtube_video(video)
        others = sorted({text for clip, text in pairs if folds[clip] == folds[video] and youtube_video(clip) != source})
        choices = rng.sample([caption, *rng.sample(others, 4)], 5)
        questions.append(Question(video, "What happens?", caption, tuple(choices), "choice", group=source))
    return questions


def untrained(texts, store, tables):
    """The accuracy of the choice, or the training answer, whose text is nearest to the mean frame."""
    marks = []
    for rows in tables:
        answers = sorted({row.answer for row in rows if row.split == "train"})
        for row in (row for row in rows if row.split == "test"):
            offered = row.choices or answers
            vectors = texts.of([f"a video of {plain(text).rstrip('.')}." for text in offered], torch.device("cpu"))
            video = torch.nn.functional.normalize(torch.tensor(store[row.video].appearance).float()).mean(0)
            marks.append(offered[(torch.stack(vectors).float() @ video).argmax()] == row.answer)
    return fmean(marks)


def fight(work, shuffled):
    store = store_of(data("videos", "fight"), work / "store", **WITH_MOTION)
    yield from measure("fight", store, fight_tables(), ALIGNED, work, shuffled)


def scenes(work, shuffled):
    questions = with_splits(write_collection(work / "videos", 160), test=48, val=16)
    store = store_of(work / "videos", work / "store", samples=SAMPLES, **WITH_MOTION)
    for task in TASK_KINDS:
        variants = ALIGNED if shuffled else ALIGNED | MSTR
        yield from measure("scenes", store, [questions], variants, work / task, shuffled, task=task)


def main():
    case, arguments = chosen_case(__doc__, "qa_aligned", (msvd, few, fight, scenes), "--shuffled")
    print_table(HEADER, list(case(arguments.work / arguments.case, arguments.shuffled)))


if __name__ == "__main__":
    main()
