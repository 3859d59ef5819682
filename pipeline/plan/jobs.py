"""A job in its store: the plan that starts it, the tasks that workers read from that, and its end."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby

from msgspec.structs import replace

from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.plan.work import JobPlan, make_plan
from framesift.schemas import FramesiftError, Record
from framesift.schemas.clips import file_of, split_clip
from framesift.schemas.io import Folder
from framesift.schemas.store.header import SHARD_SIZE, Header, Precision, create_header, find_header
from framesift.schemas.store.index import Index, plan_name, read_records
from framesift.schemas.store.writing.extent import grow
from framesift.schemas.store.writing.writer import StoreWriter

TASK_BYTES = 2**30  # large videos make small tasks, which spread over more workers
TIMELINE_TASKS, LEAST_TASK_BYTES = 256, 2**20


@dataclass(frozen=True)
class Job:
    """What workers get. Its size doesn't depend on the collection's, since they read the plan from the store."""

    store: Folder
    header: Header
    number: int
    has_work: bool
    settings: WorkerSettings
    private_urls: dict[str, str]

    def writer(self) -> StoreWriter:
        return StoreWriter(self.store, self.header)


@dataclass(frozen=True)
class ShardTask:
    """The videos of one shard."""

    job: int
    shard: int
    videos: list[Record]
    private_urls: dict[str, str]


def start_job(
    store: Folder, plan: JobPlan, settings: WorkerSettings, precision: Precision = "float32", pieces: int = 1
) -> tuple[Job, JobPlan]:
    """A job's first write. The plan is made anew if another job has got in between.

    `precision` counts where the settings leave it open. Shards are left partly empty where full ones would make
    fewer tasks than `pieces`.
    """
    precision, shard_size = settings.precision or precision, plan.options.get("shard_size")
    settings = dataclasses.replace(settings, precision=precision)
    wanted = Header(settings.recipe, precision, shard_size or SHARD_SIZE)
    header = find_header(store) or create_header(store, wanted)
    if header.recipe.differences(settings.recipe) or shard_size not in (None, header.shard_size):
        raise FramesiftError(f"Another job has just created {store} with other settings. Run again.")
    writer = StoreWriter(store, header)
    if not plan.index.is_published:
        writer.publish()  # finishes what an interrupted job left undone
    while not write_plan(plan, writer, pieces):
        plan = make_plan(plan.collection, store, plan.options)
    return Job(store, header, plan.job, bool(plan.todo), settings, plan.private_urls), plan


def write_plan(plan: JobPlan, writer: StoreWriter, pieces: int = 1) -> bool:
    """Gives each task a shard. False when another job has planned since the index was read."""
    size = min(writer.header.shard_size, math.ceil(len(plan.todo) / pieces))
    tasks = zip(_in_tasks(plan.todo, size, _task_bytes(plan, writer)), writer.free_shards(plan.index), strict=False)
    shards: list[int] = []

    def planned() -> Iterator[Record]:
        for videos, shard in tasks:
            shards.append(shard)
            yield from (replace(record, shard=shard) for record in videos)

    others = (plan.moved, plan.withdrawn, plan.removals)
    if not plan.todo and not any(others):
        return True
    if not writer.record(plan.job, chain(planned(), *others), has_removals=bool(plan.removals)):
        return False
    if shards:
        grow(writer, shards[-1] + 1)
    return True


def read_tasks(store: Folder, job: int, private_urls: Mapping[str, str]) -> Iterator[ShardTask]:
    for shard, group in groupby(read_records(store, [plan_name(job)]), lambda record: record.shard):
        if shard is not None:
            videos = list(group)
            urls = {video.id: private_urls[video.id] for video in videos if video.id in private_urls}
            yield ShardTask(job, shard, videos, urls)


def grouped_by_file(tasks: Iterable[ShardTask], most: float = math.inf) -> Iterator[list[ShardTask]]:
    """What goes to one worker: a task, or up to `most` of those that one file's clips have been spread over."""
    group: list[ShardTask] = []
    for task in tasks:
        file, span = split_clip(task.videos[0].source)
        continues_file = group and span and file == file_of(group[-1].videos[-1].source)
        if group and (not continues_file or len(group) >= most):
            yield group
            group = []
        group.append(task)
    if group:
        yield group


def finish_job(job: Job) -> Index:
    """Updates what plain readers go by, and fails if any of the job's videos is still pending."""
    index = job.writer().publish()
    left = [video for video in index.stream("pending") if video.job == job.number]
    if failed := [video for video in left if video.reason]:
        examples = "".join(f"\n  {video.source}: {video.reason}" for video in failed[:10])
        stored, rejected = (index.count(status) for status in ("stored", "rejected"))
        way_out = "add --skip-missing" if job.settings.earlier_store else "take it out of its folder or list"
        raise FramesiftError(
            f"{len(failed)} of the videos could not be read:{examples}\n"
            f"The others are done: the store has {stored} stored and {rejected} rejected (see `framesift info`).\n"
            f"Put the cause right and run the same command again. If a video is gone for good, {way_out}."
        )
    if left:
        raise FramesiftError(f"The job ended with {len(left)} videos still pending. Run the same command again.")
    return index


def _task_bytes(plan: JobPlan, writer: StoreWriter) -> int:
    """A timeline's work grows with its video's length, so even a few such videos are worth spreading."""
    if not writer.header.recipe.sampler.is_timeline:
        return TASK_BYTES
    total = sum(clips[0].size for clips in _by_file(plan.todo))
    return min(max(total // TIMELINE_TASKS, LEAST_TASK_BYTES), TASK_BYTES // 4)


def _in_tasks(videos: Iterable[Record], shard_size: int, task_bytes: int) -> Iterator[list[Record]]:
    """A file's clips stay together, so that one worker fetches it."""
    task: list[Record] = []
    size = 0
    for clips in _by_file(videos):
        if task and (len(task) + len(clips) > shard_size or size >= task_bytes):
            yield task
            task, size = [], 0
        task += clips
        size += clips[0].size
        while len(task) > shard_size:
            yield task[:shard_size]
            del task[:shard_size]
    if task:
        yield task


def _by_file(videos: Iterable[Record]) -> Iterator[list[Record]]:
    return (list(clips) for _, clips in groupby(videos, lambda video: file_of(video.source)))
