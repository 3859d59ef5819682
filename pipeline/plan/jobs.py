"""A job's start and end: from a request to a plan in the store, and from its commits to plain readers."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from framesift.models.recipes.resolver import RecipeChanges, resolve_recipe
from framesift.pipeline.inputs.collection import Collection, find_videos
from framesift.pipeline.plan.work import Plan, make_plan, register
from framesift.pipeline.worker.extractor import Settings
from framesift.pipeline.worker.reuse import videos_of
from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import Location
from framesift.schemas.recipe import Recipe
from framesift.schemas.store.header import MAX_SHARD_SIZE, Header, Precision, create_header, find_header, read_header
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.reader import open_store
from framesift.schemas.store.writer import StoreWriter


@dataclass(frozen=True)
class Request:
    store: Folder
    recipe: Recipe | Location | None = None
    changes: RecipeChanges = field(default_factory=RecipeChanges)
    root: Location | None = None
    earlier: Folder | None = None
    precision: str = "auto"
    device: str = "auto"
    shard_size: int | None = None
    retry_rejected: bool = False
    replace: bool = False
    skip_missing: bool = False

    def __post_init__(self) -> None:
        exact_or_fastest(self.precision)
        if self.shard_size is not None and not 1 <= self.shard_size <= MAX_SHARD_SIZE:
            raise UsageError(f"--shard-size must be from 1 to {MAX_SHARD_SIZE}.")
        if self.skip_missing and not self.earlier:
            raise UsageError("--skip-missing is for --from. Take a missing video out of its folder or list instead.")
        if self.earlier and f"{self.store.url}/".startswith(f"{self.earlier.url}/"):
            raise UsageError("A store is regenerated into a new one, outside itself. Name another place for it.")


@dataclass(frozen=True)
class Job:
    """What workers get. Its size doesn't depend on the collection's, since they read the plan from the store."""

    store: Folder
    number: int
    has_work: bool
    settings: Settings
    private_urls: dict[str, str]


def exact_or_fastest(flag: str) -> Precision | None:
    if flag not in ("auto", "fp32"):
        raise UsageError(f"Unknown precision {flag!r}. Use auto or fp32.")
    return "float32" if flag == "fp32" else None


def start_job(
    request: Request, videos: Iterable[Location], get_ready: Callable[[Settings, Plan], Precision]
) -> tuple[Job, Plan, Collection]:
    """Writes nothing until the inputs, the recipe and, through `get_ready`, the weights have proved good."""
    header = find_header(request.store)
    earlier = open_store(request.earlier.url) if request.earlier else None
    if earlier is None:
        collection, settings = find_videos(videos, request.root), _settings(request, header, None)
    else:
        settings = _settings(request, header, earlier.header)
        collection = videos_of(earlier, request.root, request.skip_missing)
    while True:
        plan = make_plan(collection, read_index(request.store), request.retry_rejected, request.replace)
        precision = get_ready(settings, plan) if plan.todo else "float32"
        if header is None:
            settings = dataclasses.replace(settings, precision=settings.precision or precision)
            wanted = Header(settings.recipe, settings.precision or precision, request.shard_size or 64)
            header = create_header(request.store, wanted)
            if header != wanted:
                raise FramesiftError(f"Another job has just created {request.store} with other settings. Run again.")
        writer = StoreWriter(request.store, header)
        writer.publish()  # finishes what an interrupted job left undone
        if register(plan, writer):
            return Job(request.store, plan.job, bool(plan.todo), settings, plan.private_urls), plan, collection


def finish_job(job: Job) -> Index:
    """Updates what plain readers go by, and fails if any video is left through no fault of its own."""
    index = StoreWriter(job.store, read_header(job.store)).publish()
    if failed := [video for video in index.records("pending") if video.job == job.number and video.reason]:
        examples = "".join(f"\n  {video.source}: {video.reason}" for video in failed[:10])
        stored, rejected = (len(index.where(status)) for status in ("stored", "rejected"))
        way_out = "add --skip-missing" if job.settings.earlier_store else "take it out of its folder or list"
        raise FramesiftError(
            f"{len(failed)} of the videos could not be read:{examples}\n"
            f"The others are done: the store has {stored} stored and {rejected} rejected (see `framesift info`).\n"
            f"Put the cause right and run the same command again. If a video is gone for good, {way_out}."
        )
    return index


def _settings(request: Request, header: Header | None, earlier: Header | None) -> Settings:
    known = header or earlier
    recipe = resolve_recipe(request.recipe, request.changes, known.recipe if known else None)
    if header and (differences := header.recipe.differences(recipe)):
        lines = "".join(f"\n  {line}" for line in differences)
        raise FramesiftError(
            f"{request.store} was made with another recipe:{lines}\nLeave out the recipe flags to add to it, "
            f"or regenerate it with `framesift extract --from {request.store} NEW_STORE` and these flags."
        )
    if header and request.shard_size not in (None, header.shard_size):
        raise FramesiftError(f"{request.store} has shards of {header.shard_size}. Leave out --shard-size.")
    exact = exact_or_fastest(request.precision)
    precision = exact or (header.precision if header else None)
    return Settings(recipe, request.device, precision, request.earlier.url if request.earlier else None, bool(exact))
