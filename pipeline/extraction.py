"""`extract`: the main job as one call. List, plan, run, publish."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING, Any, Unpack

from framesift.pipeline.beam import checks
from framesift.pipeline.beam.runners import Runner, choose_runner, run_job
from framesift.pipeline.plan.jobs import finish_job, start_job
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.settings import WorkerSettings, checked
from framesift.pipeline.plan.work import JobPlan, plan_work
from framesift.schemas import Record, UsageError
from framesift.schemas.io import Folder, Location
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.reader import Store, folder_of
from framesift.schemas.store.writing.removals import removed_ids

if TYPE_CHECKING:  # these import torch, which takes longer than all of a job with nothing to do
    from framesift.pipeline.beam.cluster.launcher import Cluster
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
    store: Store | Location,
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
    meter, folder = _Meter(on_progress), folder_of(store)
    if (videos is None) == (options.get("regenerate_from") is None):
        raise UsageError("Give either videos or a store to regenerate from.")
    inputs = _as_list(videos)
    runner = choose_runner(beam_args, gpu, folder)
    options = runner.with_device(checked(options, folder))
    if runner.is_dry_run and not dry_run:
        return Report(dry_run=checks.dry_run(runner, folder, inputs, options))
    checks.check_request(runner, folder, inputs, options)

    if dry_run:
        report = _estimate(runner, folder, inputs, options, meter)
    else:
        # Nothing is written until the inputs, the recipe, the weights and the workers have proved good.
        with runner.connect() as cluster:
            settings, plan = plan_work(folder, inputs, options)
            if not plan.todo and not runner.is_template:  # Dataflow fails a launch that leaves no job
                job, plan = start_job(folder, plan, settings)  # which still notes files that have moved
                report = _report(plan, finish_job(job))
            elif runner.is_in_process:
                report = _run_here(runner, folder, settings, plan, meter)
            elif cluster:
                report = _run_on_cluster(cluster, folder, settings, plan, meter)
            else:
                report = _submit(runner, folder, settings, plan)
    return dataclasses.replace(report, seconds=meter.seconds)


def _as_list(videos: Location | Iterable[Location] | None) -> list[Location]:
    if hasattr(videos, "columns"):
        raise UsageError("Give one column of the DataFrame, or save it with `to_csv` and give that file.")
    if isinstance(videos, str | os.PathLike):
        return [videos]
    return [] if videos is None else list(videos)


def _run_here(runner: Runner, store: Folder, settings: WorkerSettings, plan: JobPlan, meter: "_Meter") -> Report:
    import framesift.pipeline.beam.transforms  # noqa: F401  (Beam takes a second or two, which is part of starting)
    from framesift.pipeline.worker.extractor import Extractor

    with Extractor(settings, meter.count) as extractor:
        job, plan = start_job(store, plan, settings, extractor.load_networks())
        extractor.spent("starting", meter.seconds)
        meter.expect(len(plan.todo))
        run_job(runner, job, extractor)
    return dataclasses.replace(_report(plan, finish_job(job)), stage_seconds=dict(extractor.seconds))


def _run_on_cluster(
    cluster: "Cluster", store: Folder, settings: WorkerSettings, plan: JobPlan, meter: "_Meter"
) -> Report:
    checks.check_weights(settings.recipe)
    job, plan = cluster.start_job(store, plan, settings)
    cluster.seconds["starting"] = meter.seconds
    meter.expect(len(plan.todo))
    cluster.run(job, meter.count)
    return dataclasses.replace(_report(plan, finish_job(job)), stage_seconds=dict(cluster.seconds))


def _submit(runner: Runner, store: Folder, settings: WorkerSettings, plan: JobPlan) -> Report:
    """To workers that Beam starts, as on Dataflow. They tell us no progress, and may outlive this process."""
    if plan.todo:
        checks.check_work(runner, settings, plan)
    job, plan = start_job(store, plan, settings, checks.expected_precision(runner, settings.device))
    run_job(runner, job)
    if runner.waits:
        return _report(plan, finish_job(job))
    return dataclasses.replace(_report(plan, read_index(store), has_run=False), submitted=len(plan.todo))


def _estimate(
    runner: Runner, store: Folder, videos: list[Location], options: ExtractOptions, meter: "_Meter"
) -> Report:
    from framesift.pipeline.worker.trial import estimate

    settings, plan = plan_work(store, videos, options if runner.is_local else options | {"device": "auto"})
    planning = meter.seconds
    cost = estimate(plan, settings)
    cost = dataclasses.replace(cost, seconds=planning + (cost.seconds or 0) if runner.is_local else None)
    return dataclasses.replace(_report(plan, plan.index, has_run=False), estimate=cost)


def _report(plan: JobPlan, index: Index, has_run: bool = True) -> Report:
    """Until the job has run, the videos that it is to do count as nothing, whatever became of them before."""
    reasons = index.rejections()
    unstored = (reasons.keys() | removed_ids(index) | plan.removed).intersection(plan.ids)
    passed_over = unstored.difference(video.id for video in plan.todo)
    failed = unstored - passed_over
    settled = unstored if has_run else passed_over
    return Report(
        extracted=len(plan.todo) - len(failed) if has_run else 0,
        already_stored=len(plan.ids) - len(plan.todo) - len(passed_over),
        rejected={video_id: reason for video_id, reason in reasons.items() if video_id in settled},
        skipped=plan.collection.skipped,
    )


class _Meter:
    """The time since the call began, and its progress, which many threads add to."""

    def __init__(self, on_progress: Callable[[Progress], None] | None) -> None:
        self.on_progress = on_progress or (lambda progress: None)
        self.began, self.total = time.perf_counter(), 0
        self.statuses: Counter[str] = Counter()
        self.counting = Lock()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def expect(self, total: int) -> None:
        self.total = total
        self.on_progress(Progress(0, 0, total))

    def count(self, record: Record) -> None:
        with self.counting:
            self.statuses[record.status] += 1
            self.on_progress(Progress(self.statuses.total(), self.statuses["rejected"], self.total))
