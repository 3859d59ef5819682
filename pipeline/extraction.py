"""`extract`: the main job as one call."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, Any, Unpack

from framesift.models.recipes.resolver import RecipeChanges
from framesift.pipeline.plan.jobs import Request, finish_job, start_job
from framesift.pipeline.plan.work import Plan
from framesift.pipeline.worker.extractor import Settings, shared_extractor
from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import Location
from framesift.schemas.recipe import Recipe
from framesift.schemas.store.header import Precision
from framesift.schemas.store.index import Index
from framesift.schemas.store.records import Record

if TYPE_CHECKING:
    from framesift.pipeline.beam.runners import Runner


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
    dry_run: dict[str, Any] | None = None  # the options of the job that a dry run built


def extract(
    videos: Location | Iterable[Location] | None,
    store: Location,
    *,
    recipe: Recipe | Location | None = None,
    regenerate_from: Location | None = None,
    root: Location | None = None,
    precision: str = "auto",
    device: str = "auto",
    shard_size: int | None = None,
    retry_rejected: bool = False,
    replace: bool = False,
    skip_missing: bool = False,
    gpu: str | None = None,
    beam_args: Sequence[str] = (),
    on_progress: Callable[[Progress], None] | None = None,
    **changes: Unpack[RecipeChanges],
) -> Report:
    """Extracts files, folders, globs or lists of videos into a store. Called again, it resumes or adds.

    Each option is the `framesift extract` flag of that name. With `regenerate_from`, `videos` is None.
    A bad video is in the report; any other failure raises `FramesiftError` or `OSError`.
    """
    start = time.perf_counter()
    if (videos is None) == (regenerate_from is None):
        raise UsageError("Give either videos or a store to regenerate from.")
    earlier = None if regenerate_from is None else Folder(regenerate_from)
    request = Request(
        Folder(store),
        recipe,
        changes,
        root,
        earlier,
        precision,
        device,
        shard_size,
        retry_rejected,
        replace,
        skip_missing,
    )
    inputs = [videos] if isinstance(videos, str | os.PathLike) else list(videos or ())

    @cache
    def runner() -> "Runner":
        from framesift.pipeline.beam.runners import (
            Runner,  # Beam is slow to import, and a rerun may have no work for it
        )

        return Runner(beam_args, gpu, request.store)

    if beam_args or gpu:
        request = runner().adapt(request)
        if runner().is_dry_run:
            return Report(dry_run=runner().dry_run(request, inputs))
        runner().check_request(request, inputs)

    with ExitStack() as held:

        def get_ready(settings: Settings, plan: Plan) -> Precision:
            if runner().is_in_process:
                return held.enter_context(shared_extractor(settings)).load_networks()
            return runner().check_work(settings, plan)

        job, plan, collection = start_job(request, inputs, get_ready)
        stage_seconds: dict[str, float] = {}
        if job.has_work and runner().is_in_process:
            extractor = held.enter_context(shared_extractor(job.settings))
            extractor.on_outcome = _progress_counter(len(plan.todo), on_progress or (lambda progress: None))
            extractor.spent("starting", time.perf_counter() - start)
            stage_seconds = extractor.seconds
        if job.has_work or (beam_args and runner().is_template):  # Dataflow fails a launch that leaves no job
            runner().run(job)
        if job.has_work and not runner().waits:
            settled = plan.ids - {video.id for video in plan.todo}
            rejected = {i: reason for i, reason in plan.index.rejections().items() if i in settled}
            return Report(0, len(settled) - len(rejected), rejected, collection.skipped, submitted=len(plan.todo))
        index = finish_job(job)

    extracted, already_stored, rejected = _tally(plan, index)
    seconds = time.perf_counter() - start
    return Report(extracted, already_stored, rejected, collection.skipped, seconds, dict(stage_seconds))


def _tally(plan: Plan, index: Index) -> tuple[int, int, dict[str, str]]:
    planned = {video.id for video in plan.todo}
    if unfinished := [video for video in index.records("pending") if video.job == plan.job]:
        raise FramesiftError(f"The job ended with {len(unfinished)} videos still pending. Run the same command again.")
    rejected = {video_id: reason for video_id, reason in index.rejections().items() if video_id in plan.ids}
    extracted = len(planned - rejected.keys())
    return extracted, len(plan.ids) - extracted - len(rejected), rejected


def _progress_counter(total: int, on_progress: Callable[[Progress], None]) -> Callable[[Record], None]:
    statuses: Counter[str] = Counter()
    counting = Lock()

    def count(record: Record) -> None:
        with counting:
            statuses[record.status] += 1
            on_progress(Progress(statuses.total(), statuses["rejected"], total))

    on_progress(Progress(0, 0, total))
    return count
