"""Compares a collection with a store, and writes down the work that is left."""

import logging
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from framesift.pipeline.inputs.collection import Collection
from framesift.pipeline.inputs.sources import DIGEST, SourceFile, content_of, storable
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.files import details_of
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.retries import is_storage_error
from framesift.schemas.io.threads import in_parallel
from framesift.schemas.store import records
from framesift.schemas.store.index import Index, append, plan_name, read_log_files
from framesift.schemas.store.records import Record
from framesift.schemas.store.writer import StoreWriter

log = logging.getLogger("framesift")

TASK_BYTES = 2**30  # large videos make small tasks, which spread over more workers


@dataclass
class Plan:
    job: int
    index: Index  # the store as it was when this was planned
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
    plan = Plan(index.next_job, index)
    features = {record.id: record for record in index.records("stored", "damaged")}
    rejections = {record.id: record for record in index.records("rejected")}
    pending = {record.id: record for record in index.records("pending")}
    videos = _under_known_ids(collection, rejections | features)
    plan.ids = set(videos)

    same = _with_same_content(videos, [rejections, features])
    conflicts = []
    for video_id, file in videos.items():
        old, source = features.get(video_id), storable(file.url)
        if match := same.get(video_id):
            if match.status == "stored" or (match.status == "rejected" and not retry_rejected):
                # Saying it again also ends the rejection of a file that had gone bad, and has been put back.
                if match is not (rejections.get(video_id) or old):
                    plan.moved.append(replace(match, job=plan.job))
                continue
        elif owner := _other_owner(file, old, pending.get(video_id)):
            conflicts.append(f"{video_id} is from {owner.source or 'an unknown file'}, not {source}")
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
    tasks = zip(_in_tasks(plan.todo, writer.header.shard_size), writer.free_shards(plan.index), strict=False)
    planned = [replace(record, shard=shard) for videos, shard in tasks for record in videos]
    facts = [*planned, *plan.moved, *plan.withdrawn]
    if facts:
        writer.folder.check_creates_are_exclusive()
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
    if old:
        # A plan for this very file means that replacing was already agreed, and then interrupted.
        return None if source in (old.source, planned and planned.source) else old
    # Planned work has no content yet, so it holds its id only while its own file is still there.
    if planned and planned.source != source and _is_in_reach(planned.source):
        return None if content_of(planned.source).content_hash == content_of(file.url).content_hash else planned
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
            digest = content_of(file.url).content_hash if gone else None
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
    return is_linked or not _is_in_reach(old)


def _is_in_reach(source: str) -> bool:
    """A server that a collection has left may be shut down or closed to us. That must not stop the job."""
    try:
        return bool(details_of(source))
    except Exception as error:
        if not is_storage_error(error) and not isinstance(error, FramesiftError):
            raise
        return False


def _with_same_content(videos: Mapping[str, SourceFile], known: Sequence[Mapping[str, Record]]) -> dict[str, Record]:
    """By id, the record of the bytes that the file has now: itself, or a copy with the file's new place and version."""
    same: dict[str, Record] = {}
    unsure: dict[str, list[Record]] = defaultdict(list)
    for records_by_id in known:
        for video_id, file in videos.items():
            old = records_by_id.get(video_id)
            if old is None or old.size != file.size or not old.content_hash or video_id in same:
                continue
            source = storable(file.url)
            if (
                file.version
                and old.version == file.version
                and (old.source == source or old.version.startswith(DIGEST))
            ):
                same[video_id] = old if old.source == source else replace(old, source=source)
                unsure.pop(video_id, None)
            else:
                unsure[video_id].append(old)
    for (video_id, olds), now in zip(
        unsure.items(), in_parallel(content_of, (videos[i].url for i in unsure)), strict=True
    ):
        for old in olds:
            if old.content_hash == now.content_hash:
                moved = replace(old, source=storable(videos[video_id].url), **now._asdict())
                same[video_id] = old if moved == old else moved
    return same
