"""Compares a collection with a store, and writes down the work that is left."""

import logging
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from framesift.pipeline.listing import Collection
from framesift.pipeline.sources import DIGEST, SourceFile, content_hash, storable
from framesift.schemas import records
from framesift.schemas.errors import FramesiftError
from framesift.schemas.index import Index, append, plan_name, read_log_files
from framesift.schemas.records import Record
from framesift.schemas.storage import Folder, exists
from framesift.schemas.threads import in_parallel
from framesift.schemas.writing import StoreWriter

log = logging.getLogger("framesift")

TASK_BYTES = 2**30  # large videos make small tasks, which spread over more workers


@dataclass
class Plan:
    job: int
    todo: list[Record] = field(default_factory=list)
    moved: list[Record] = field(default_factory=list)  # same content, at a new place or time
    withdrawn: list[Record] = field(default_factory=list)  # planned by an earlier job, and no longer to do
    ids: set[str] = field(default_factory=set)  # the collection's videos, as the store calls them
    private_urls: dict[str, str] = field(default_factory=dict)  # by id: those that the store must not hold


@dataclass(frozen=True)
class Task:
    """The videos of one shard."""

    job: int
    shard: int
    videos: list[Record]
    private_urls: dict[str, str]


def make_plan(collection: Collection, index: Index, retry_rejected: bool = False, overwrite: bool = False) -> Plan:
    """Reads a video only when nothing else can tell whether it is the one that the store has."""
    plan = Plan(index.next_job)
    outcomes = {record.id: record for record in index.records("stored", "rejected", "damaged")}
    pending = {record.id: record for record in index.records("pending")}
    videos = _under_known_ids(collection, outcomes)
    plan.ids = set(videos)

    same = _with_same_content(videos, outcomes)
    conflicts = []
    for video_id, file in videos.items():
        old, source = outcomes.get(video_id), storable(file.url)
        if old and video_id in same:
            if old.status == "stored" or (old.status == "rejected" and not retry_rejected):
                if (old.source, old.version) != (source, file.version):
                    plan.moved.append(replace(old, source=source, version=file.version, job=plan.job))
                continue
        elif owner := _other_owner(file, old, pending.get(video_id)):
            conflicts.append(f"{video_id} is from {owner.source}, not {source}")
        replaces = old is not None and old.status == "stored"
        plan.todo.append(Record(video_id, "pending", source, file.size, file.version, plan.job, replaces=replaces))
        if source != file.url:
            plan.private_urls[video_id] = file.url
    if conflicts and not overwrite:
        raise FramesiftError(
            f"The store has other videos under {len(conflicts)} of these ids: {'; '.join(conflicts[:3])}. "
            "To keep both, give the new ones other ids with a higher --root. To overwrite them, add --replace."
        )

    todo, searched = {record.id for record in plan.todo}, tuple(collection.folders)
    named = plan.ids | collection.left_out
    plan.withdrawn = [
        replace(record, status="withdrawn", job=plan.job, shard=None, reason=None)
        for record in pending.values()
        if record.id not in todo and (record.id in named or record.source.startswith(searched))
    ]
    return plan


def register(plan: Plan, writer: StoreWriter) -> bool:
    """Gives each task a shard and writes the plan. False when another job has planned since the index was read."""
    tasks = zip(_in_tasks(plan.todo, writer.header.shard_size), writer.free_shards(), strict=False)
    planned = [replace(record, shard=shard) for videos, shard in tasks for record in videos]
    facts = [*planned, *plan.moved, *plan.withdrawn]
    if facts and not append(writer.folder, plan_name(plan.job), facts):
        return False
    if planned:
        writer.grow((planned[-1].shard or 0) + 1)
    return True


def read_tasks(store: Folder, job: int, private_urls: Mapping[str, str]) -> Iterator[Task]:
    (table,) = read_log_files(store, [plan_name(job)])
    for shard, group in groupby(records.from_table(table), lambda record: record.shard):
        if shard is not None:
            videos = list(group)
            urls = {video.id: private_urls[video.id] for video in videos if video.id in private_urls}
            yield Task(job, shard, videos, urls)


def _other_owner(file: SourceFile, old: Record | None, planned: Record | None) -> Record | None:
    """The other file that holds the id, if there is one. The store's content is known to differ from this file's."""
    source = storable(file.url)
    if old and old.status != "rejected":
        # A plan for this very file means that replacing was already agreed, and then interrupted.
        return None if source in (old.source, planned and planned.source) else old
    # Planned work has no content yet, so it holds its id only while its own file is still there.
    if planned and planned.source != source and exists(planned.source):
        return None if content_hash(planned.source) == content_hash(file.url) else planned
    return None


def _in_tasks(videos: Sequence[Record], shard_size: int) -> Iterator[list[Record]]:
    task: list[Record] = []
    size = 0
    for video in videos:
        task.append(video)
        size += video.size
        if len(task) == shard_size or size >= TASK_BYTES:
            yield task
            task, size = [], 0
    if task:
        yield task


def _under_known_ids(collection: Collection, outcomes: Mapping[str, Record]) -> dict[str, SourceFile]:
    """A file that the store already has keeps its id, though it is now named from another root or has moved."""
    videos = collection.videos
    if videos.keys() == outcomes.keys():
        return dict(videos)
    by_source = {record.source: record for record in outcomes.values()}
    sources = {storable(file.url) for file in videos.values()}
    left_behind = defaultdict(list)
    for record in outcomes.values():
        if record.id not in videos and record.source not in sources:
            left_behind[posixpath.basename(record.source), record.size].append(record)

    known: dict[str, SourceFile] = {}
    for video_id, file in videos.items():
        source = storable(file.url)
        # A table's id that the store knows is meant as it is. So is one for a URL that only its query tells apart.
        is_meant = video_id in collection.given_ids and (video_id in outcomes or source != file.url)
        old = None if is_meant else by_source.get(source)
        if not old and video_id not in outcomes:
            namesakes = left_behind.get((posixpath.basename(source), file.size), [])
            gone = [record for record in namesakes if record.id not in known and _has_moved(record.source, source)]
            digest = content_hash(file.url) if gone else None
            old = next((record for record in gone if record.content_hash == digest), None)
        kept_id = old.id if old else video_id
        if kept_id in known:
            raise FramesiftError(
                f"{storable(known[kept_id].url)} and {storable(file.url)} would both have the id {kept_id!r} "
                "in this store. Give the new one another id with a higher --root."
            )
        known[kept_id] = file
    if unused := sorted(collection.given_ids - known.keys()):
        log.warning("%d stored files keep their ids, and don't get the table's, such as %r.", len(unused), unused[0])
    return known


def _has_moved(old: str, new: str) -> bool:
    """Or its folder is now reached through a link."""
    is_linked = "://" not in old + new and len({os.path.realpath(os.path.dirname(path)) for path in (old, new)}) == 1
    return is_linked or not exists(old)


def _with_same_content(videos: Mapping[str, SourceFile], outcomes: Mapping[str, Record]) -> set[str]:
    same, unsure = set(), []
    for video_id, file in videos.items():
        old = outcomes.get(video_id)
        if old and old.size == file.size:
            if old.version == file.version and (old.source == storable(file.url) or file.version.startswith(DIGEST)):
                same.add(video_id)
            else:
                unsure.append(video_id)
    hashes = in_parallel(lambda video_id: content_hash(videos[video_id].url), unsure)
    return same | {i for i, digest in zip(unsure, hashes, strict=True) if digest == outcomes[i].content_hash}
