"""`extract`: the main job as one call."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Lock
from typing import Unpack

from framesift.models.features.recipes import RecipeChanges
from framesift.models.features.weights import load_body
from framesift.pipeline.extractor import Settings, shared_extractor
from framesift.pipeline.jobs import Request, finish_job, start_job
from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.header import Precision
from framesift.schemas.recipe import Recipe
from framesift.schemas.records import Record
from framesift.schemas.storage import Folder, Location


@dataclass(frozen=True)
class Progress:
    done: int
    rejected: int
    total: int


@dataclass(frozen=True)
class Report:
    """What became of the videos that `extract` was given."""

    extracted: int
    already_stored: int
    rejected: dict[str, str]  # reasons by id, those of earlier runs included
    skipped: Counter[str]  # files that aren't videos, by kind
    seconds: float
    stage_seconds: dict[str, float]  # summed over threads and processes, which overlap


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
        Folder(store), recipe, changes, root, earlier, precision, device, shard_size, retry_rejected, replace
    )
    inputs = [videos] if isinstance(videos, str | os.PathLike) else videos or ()
    stage_seconds: dict[str, float] = {}

    with ExitStack() as held:

        def get_ready(settings: Settings) -> Precision:
            from framesift.pipeline import runners  # Beam is slow to import, and a rerun may have no work for it

            if runners.is_local(runners.pipeline_options(beam_args)):
                return held.enter_context(shared_extractor(settings)).load_networks()
            return _check_weights(settings)

        job, plan, collection = start_job(request, inputs, get_ready)
        if job.has_work:
            from framesift.pipeline import runners

            options = runners.pipeline_options(beam_args)
            if runners.is_local(options):
                extractor = held.enter_context(shared_extractor(job.settings))
                extractor.on_outcome = _progress_counter(len(plan.todo), on_progress or (lambda progress: None))
                extractor.spent("starting", time.perf_counter() - start)
                stage_seconds = extractor.seconds
            runners.run_job(job, options)
        index = finish_job(job)

    planned = {video.id for video in plan.todo}
    if unfinished := planned.intersection(index.where("pending")["id"].to_pylist()):
        raise FramesiftError(f"The job ended with {len(unfinished)} videos still pending. Run the same command again.")
    rejected = {video.id: video.reason or "" for video in index.records("rejected") if video.id in plan.ids}
    extracted = len(planned - rejected.keys())
    already_stored = len(plan.ids) - extracted - len(rejected)
    seconds = time.perf_counter() - start
    return Report(extracted, already_stored, rejected, collection.skipped, seconds, dict(stage_seconds))


def _check_weights(settings: Settings) -> Precision:
    """For workers elsewhere. Each checks float16 for itself, and continues in float32 if it must."""
    for name, stream in settings.recipe.streams.items():
        load_body(name, stream)
    return "float32" if settings.device == "cpu" else "float16"


def _progress_counter(total: int, on_progress: Callable[[Progress], None]) -> Callable[[Record], None]:
    statuses: Counter[str] = Counter()
    counting = Lock()

    def count(record: Record) -> None:
        with counting:
            statuses[record.status] += 1
            on_progress(Progress(statuses.total(), statuses["rejected"], total))

    on_progress(Progress(0, 0, total))
    return count
