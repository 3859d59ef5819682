"""Compares a collection with a store, to find the work that is left."""

import logging
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from framesift.pipeline.inputs.clips import contents_of
from framesift.pipeline.inputs.collection import Collection
from framesift.pipeline.inputs.files import DIGEST, Source, storable
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.frame_folders.rates import without_rate
from framesift.pipeline.inputs.sources import content_of, is_there
from framesift.pipeline.inputs.stored import videos_of
from framesift.pipeline.plan.options import ExtractOptions
from framesift.schemas import FramesiftError, Record, open_store
from framesift.schemas.clips import clip_name, file_of, split_clip
from framesift.schemas.io import Folder, Location, is_expected
from framesift.schemas.store.header import find_header
from framesift.schemas.store.index import Index, read_index

log = logging.getLogger("framesift")


@dataclass
class JobPlan:
    job: int
    index: Index  # the store as it was when this was planned
    collection: Collection = field(default_factory=Collection)
    options: ExtractOptions = field(default_factory=ExtractOptions)
    todo: list[Record] = field(default_factory=list)
    moved: list[Record] = field(default_factory=list)  # same content, at a new place or time
    withdrawn: list[Record] = field(default_factory=list)  # planned by an earlier job, and no longer to do
    ids: set[str] = field(default_factory=set)  # the collection's videos, as the store calls them
    private_urls: dict[str, str] = field(default_factory=dict)  # by id: those that the store must not hold


def list_videos(store: Folder, inputs: Iterable[Location], options: ExtractOptions) -> Collection:
    find_header(store)  # a wrong place is refused before a long search
    root, rate = options.get("root"), options.get("frame_folders")
    if earlier := options.get("regenerate_from"):
        return videos_of(open_store(earlier), root, options.get("skip_missing", False), rate)
    return find_videos(inputs, root, rate)


def make_plan(collection: Collection, store: Folder, options: ExtractOptions) -> JobPlan:
    """Reads a video only when nothing else can tell whether it is the one that the store has."""
    index = read_index(store)
    plan = JobPlan(index.next_job, index, collection, options)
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
            if match.status == "stored" or (match.status == "rejected" and not options.get("retry_rejected")):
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
    if conflicts and not options.get("replace"):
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


def _other_owner(file: Source, old: Record | None, planned: Record | None) -> Record | None:
    """The other file that holds the id, if there is one. The store's content is known to differ from this file's."""
    source = without_rate(storable(file.url))  # a folder at another rate has changed, and is no other's
    is_planned = planned and without_rate(planned.source) == source
    if old:
        # A plan for this very file means that replacing was already agreed, and then interrupted.
        return None if is_planned or without_rate(old.source) == source else old
    # Planned work has no content yet, so it holds its id only while its own file is still there.
    if planned and not is_planned and _is_in_reach(planned.source):
        theirs, ours = contents_of([Source(planned.source, planned.size, planned.version), file])
        return None if theirs.content_hash == ours.content_hash else planned
    return None


def _under_known_ids(collection: Collection, outcomes: Mapping[str, Record]) -> dict[str, Source]:
    """A file that the store already has keeps its id, though it is now named from another root or has moved."""
    videos = collection.videos
    if videos.keys() == outcomes.keys():
        return dict(videos)
    by_source = {without_rate(record.source): record for record in outcomes.values()}
    sources = {storable(file.url) for file in videos.values()}
    left_behind = defaultdict(list)
    for record in outcomes.values():
        if record.id not in videos and record.source not in sources:
            left_behind[posixpath.basename(record.source), record.size].append(record)

    known: dict[str, Source] = {}
    hashed = lru_cache(16)(content_of)  # once for all of a file's clips
    for video_id, file in videos.items():
        source = storable(file.url)
        # A table's id that the store knows is meant as it is. So is one for a URL that only its query tells apart.
        is_meant = video_id in collection.given_ids and (video_id in outcomes or source != file.url)
        old = None if is_meant else by_source.get(without_rate(source))
        if not old and video_id not in outcomes:
            namesakes = left_behind.get((posixpath.basename(source), file.size), [])
            gone = [record for record in namesakes if record.id not in known and _has_moved(record.source, source)]
            path, span = split_clip(file.url)
            digest = clip_name(hashed(path, file.version).content_hash, span) if gone else None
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
        return is_there(file_of(source))
    except Exception as error:
        if not is_expected(error):
            raise
        return False


def _with_same_content(videos: Mapping[str, Source], known: Sequence[Mapping[str, Record]]) -> dict[str, Record]:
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
    for (video_id, olds), now in zip(unsure.items(), contents_of([videos[i] for i in unsure]), strict=True):
        for old in olds:
            if old.content_hash == now.content_hash:
                moved = replace(old, source=storable(videos[video_id].url), **now._asdict())
                same[video_id] = old if moved == old else moved
    return same
