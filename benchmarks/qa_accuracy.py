"""What the models learn from `quick` features, with the papers' settings.

    python -m benchmarks.qa_accuracy {scenes,tmcf,event,fight,msvd} [--work DIR]

scenes  generated videos: each task, and again with the features shuffled among the videos
tmcf    the same with TMCF; the other cases use MSTR
event   generated videos with one brief event: each sampler, over three seeds
fight   five folds of the surveillance clips in $FRAMESIFT_DATA/videos/fight: events against saliency, over three seeds
msvd    five folds of the MSVD clips in $FRAMESIFT_DATA/videos/msvd, with their MSVD-QA questions

Stores and runs stay in the work folder, so an interrupted benchmark goes on where it stopped.
"""

import random
from statistics import fmean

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
)
from framesift.cli.demo.scenes import random_scenes, write_collection, write_video
from framesift.models import evaluate, train
from framesift.pipeline import extract
from framesift.schemas import open_store
from framesift.schemas.questions.question import TASK_KINDS
from tests.splits import with_splits, with_videos_shuffled

EVENT_VIDEO_FRAMES, EVENT_FRAMES = 160, 8
BY_SEED = [*(f"seed {seed}" for seed in SEEDS), "mean", "without video"]
NARROW = {"options": {"size": 128}}  # a quarter of the paper's width, for the thirty runs on the fight clips


def score(store, questions, run_dir, word_vectors="none", **settings):
    return evaluate(train(store, questions, run_dir, word_vectors=word_vectors, **settings), store, questions)


def cross_validate(store, tables, work, **settings):
    reports = [score(store, rows, work / f"fold-{fold}", **settings) for fold, rows in enumerate(tables)]
    sizes = [report.questions for report in reports]
    return [fmean([getattr(report, name) for report in reports], sizes) for name in ("figure", "prior")]


def over_seeds(figures):
    """From each seed's accuracy and guess without video, the columns of `BY_SEED`."""
    accuracies, priors = zip(*figures, strict=True)
    return [*accuracies, fmean(accuracies), fmean(priors)]


def scenes(work, model="mstr"):
    questions = with_splits(write_collection(work / "videos", 192), test=48, val=16)
    extract(work / "videos", work / "store", recipe="quick", samples=SAMPLES)
    rows = []
    for task in TASK_KINDS:
        report = score(work / "store", questions, work / f"{model}-{task}", model=model, task=task)
        shuffled = score(
            work / "store", with_videos_shuffled(questions), work / f"{model}-{task}-shuffled", model=model, task=task
        )
        for kind, figure in report.by_type.items():
            rows.append([kind, report.metric, figure, shuffled.by_type[kind], report.prior_by_type[kind]])
    print_table(["question", "figure", "held out", "features shuffled", "without video"], rows)


def tmcf(work):
    scenes(work.with_name("scenes"), "tmcf")


def event(work):
    rng, questions, events = random.Random(0), [], {}
    for number, scene in enumerate(random_scenes(104)):
        name, start = f"event-{number:03d}.mp4", rng.randrange(EVENT_VIDEO_FRAMES - EVENT_FRAMES)
        events[name] = range(start, start + EVENT_FRAMES)
        write_video(work / "videos" / name, scene.frames(EVENT_VIDEO_FRAMES, events[name]))
        questions += [question for question in scene.questions(name) if question.type in ("colour", "place")]
    rows = []
    for sampler in ("events", "saliency", "uniform"):
        extract(work / "videos", work / sampler, recipe="quick", samples=SAMPLES, sampler=sampler)
        store, table = open_store(work / sampler), with_splits(questions, test=32, val=8)
        picked = zip(events.values(), store.read(events, "frame_index").tolist(), strict=True)
        caught = fmean(any(frame in event for frame in frames) for event, frames in picked)
        reports = [score(store, table, work / f"{sampler}-{seed}", seed=seed) for seed in SEEDS]
        rows.append([sampler, caught, *over_seeds((report.figure, report.prior) for report in reports)])
    print_table(["sampler", "events with a picked frame", *BY_SEED], rows)


def fight(work):
    tables, rows = fight_tables(), []
    for sampler in ("events", "saliency"):
        extract(data("videos", "fight"), work / sampler, recipe="quick", samples=SAMPLES, sampler=sampler)
        figures = [
            cross_validate(work / sampler, tables, work / f"{sampler}-{seed}", seed=seed, **NARROW) for seed in SEEDS
        ]
        rows.append([sampler, *over_seeds(figures)])
    print_table(["sampler", *BY_SEED], rows)


def msvd(work):
    extract(data("videos", "msvd"), work / "store", recipe="quick")
    store, glove = open_store(work / "store"), data("embeddings", "glove.6B.300d.subset.txt")
    questions = [row for row in msvd_questions() if row.video in store]
    figures = cross_validate(store, in_folds(questions, msvd_folds(questions)), work, word_vectors=glove, patience=3)
    print_table(["questions", "accuracy", "without video"], [[len(questions), *figures]])


def main():
    case, arguments = chosen_case(__doc__, "qa_accuracy", (scenes, tmcf, event, fight, msvd))
    case(arguments.work / arguments.case)


if __name__ == "__main__":
    main()
