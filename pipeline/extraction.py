"""`extract`: the main job as one call. List, plan, run, publish."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING, Any, Unpack

from framesift.pipeline.beam import checks
from framesift.pipeline.beam.runners import Runner, choose_runner, run_job
from framesift.pipeline.plan.jobs import finish_job, start_job
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.settings import WorkerSettings, checked, settings_for
from framesift.pipeline.plan.work import JobPlan, list_videos, make_plan
from framesift.schemas import FramesiftError, Record, UsageError
from framesift.schemas.io import Folder, Location
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.writing.removals import removed_ids

if TYPE_CHECKING:  # these import torch, which takes longer than all of a job with nothing to do
    from framesift.pipeline.worker.extractor import Extractor
    from framesift.pipeline.worker.trial import Estimate


@dataclass(frozen=True)
class Progress:
    done: int
    rejected: int
    total: int


@dataclass(frozen=True)
class Report:
    """What became of the videos that `extract` was given."""

    extracted: int = 0
    already_stored: int = 0
    rejected: dict[str, str] = field(default_factory=dict)  # reasons by id, those of earlier runs included
    skipped: Counter[str] = field(default_factory=Counter)  # files that aren't videos, by kind
    seconds: float = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)  # summed over threads and processes, which overlap
    submitted: int = 0  # handed to a job that we didn't wait for
    dry_run: dict[str, Any] | None = None  # the options of the job that Beam's own --dry_run=True built
    estimate: "Estimate | None" = None  # what `dry_run=True` found


def extract(
    videos: Location | Iterable[Location] | None,
    store: Location,
    *,
    dry_run: bool = False,
    gpu: str | None = None,
    beam_args: Sequence[str] = (),
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[ExtractOptions],
) -> Report:
    """Extracts files, folders, globs or lists of videos into a store. Called again, it resumes or adds.

    Each option is the `framesift extract` flag of that name. With `regenerate_from`, `videos` is None.
    A bad video is in the report; any other failure raises `FramesiftError` or `OSError`.
    """
    start, folder = time.perf_counter(), Folder(store)
    if (videos is None) == (options.get("regenerate_from") is None):
        raise UsageError("Give either videos or a store to regenerate from.")
    inputs = [videos] if isinstance(videos, str | os.PathLike) else [] if videos is None else list(videos)
    runner = choose_runner(beam_args, gpu, folder)
    options = runner.adapt(checked(options, folder))
    if dry_run:
        return _dry_run(runner, folder, inputs, options, start)
    if runner.is_dry_run:
        return Report(dry_run=checks.dry_run(runner, folder, inputs, options))
    checks.check_request(runner, folder, inputs, options)

    with runner.connect() as cluster:
        # List and plan. Nothing is written until the inputs, the recipe, the weights and the workers have proved good.
        settings, plan = _planned(folder, inputs, options)
        tally = _ProgressTally(on_progress)
        with _extractor(settings, tally) if plan.todo and runner.is_in_process else nullcontext() as extractor:
            precision = extractor.load_networks() if extractor else checks.check_work(runner, settings, plan)
            if cluster:
                precision = cluster.check(settings, plan)
            job, plan = start_job(
                folder, plan, settings, precision, options.get("shard_size"), cluster.pieces if cluster else 1
            )

            # Run.
            if watched := extractor or (cluster if job.has_work else None):
                watched.spent("starting", time.perf_counter() - start)
                tally.start(len(plan.todo))
            is_run = job.has_work or runner.is_template  # Dataflow fails a launch that leaves no job
            if is_run and cluster:
                cluster.run(job, tally.add)
            elif is_run:
                run_job(runner, job, extractor)
    if job.has_work and not runner.waits:
        return _report(plan, plan.index, start, {}, submitted=len(plan.todo))

    # Publish. A job that runs elsewhere has done that itself, since it may outlive this process.
    index = read_index(folder) if is_run and not watched else finish_job(job)
    if left := [video for video in index.stream("pending") if video.job == job.number]:
        raise FramesiftError(f"The job ended with {len(left)} videos still pending. Run the same command again.")
    return _report(plan, index, start, dict(watched.seconds) if watched else {})


def _planned(store: Folder, videos: list[Location], options: ExtractOptions) -> tuple[WorkerSettings, JobPlan]:
    collection = list_videos(store, videos, options)
    settings = settings_for(store, options)  # a wrong flag should not wait for the plan
    return settings, make_plan(collection, store, options)


def _extractor(settings: WorkerSettings, tally: "_ProgressTally") -> "Extractor":
    from framesift.pipeline.worker.extractor import Extractor

    return Extractor(settings, tally.add)


def _dry_run(runner: Runner, store: Folder, videos: list[Location], options: ExtractOptions, start: float) -> Report:
    from framesift.pipeline.worker.trial import estimate

    checks.check_request(runner, store, videos, options)
    settings, plan = _planned(store, videos, options if runner.is_local else options | {"device": "auto"})
    planning = time.perf_counter() - start
    cost = estimate(plan, settings)
    cost = dataclasses.replace(cost, seconds=planning + (cost.seconds or 0) if runner.is_local else None)
    return dataclasses.replace(_report(plan, plan.index, start, {}, cost.videos), submitted=0, estimate=cost)


def _report(plan: JobPlan, index: Index, start: float, stage_seconds: dict[str, float], submitted: int = 0) -> Report:
    reasons = index.rejections()
    unstored = reasons.keys() | removed_ids(index) | plan.removed
    ours = unstored.intersection(plan.ids) if unstored else set()
    planned = ours.intersection(video.id for video in plan.todo) if ours else set()
    settled = ours - planned if submitted else ours
    rejected = {video_id: reason for video_id, reason in reasons.items() if video_id in settled}
    counts = 0 if submitted else len(plan.todo) - len(planned), len(plan.ids) - len(plan.todo) - len(ours - planned)
    seconds = time.perf_counter() - start
    rejected = plan.collection.bad_archives | rejected
    return Report(*counts, rejected, plan.collection.skipped, seconds, stage_seconds, submitted)


class _ProgressTally:
    def __init__(self, on_progress: Callable[[Progress], None] | None) -> None:
        self.on_progress = on_progress or (lambda progress: None)
        self.statuses: Counter[str] = Counter()
        self.counting = Lock()

    def start(self, total: int) -> None:
        self.total = total
        self.on_progress(Progress(0, 0, total))

    def add(self, record: Record) -> None:
        with self.counting:
            self.statuses[record.status] += 1
            self.on_progress(Progress(self.statuses.total(), self.statuses["rejected"], self.total))
