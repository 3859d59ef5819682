"""Compares a collection with a store, to find the work that is left."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice

from msgspec.structs import replace

from framesift.pipeline.inputs.clips import contents_of
from framesift.pipeline.inputs.collection import Collection
from framesift.pipeline.inputs.files import DIGEST, NO_FILE, Source, storable
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.frame_folders.rates import without_rate
from framesift.pipeline.inputs.sources import content_of, is_there
from framesift.pipeline.inputs.stored import Regeneration, videos_of
from framesift.pipeline.plan.known import Catalogue, Known, is_among, name_and_size
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.settings import settings_for
from framesift.schemas import FramesiftError, Record, open_store
from framesift.schemas.clips import clip_name, file_of, split_clip
from framesift.schemas.io import Folder, Location, Shelf, hashes_of, in_batches, is_expected
from framesift.schemas.store.header import find_header
from framesift.schemas.store.index import Index, read_index
from framesift.schemas.store.pages import batch_size

log = logging.getLogger("framesift")


@dataclass
class JobPlan:
    job: int
    index: Index  # the store as it was when this was planned
    collection: Collection = field(default_factory=Collection)
    options: ExtractOptions = field(default_factory=ExtractOptions)
    todo: Shelf[Record] = field(default_factory=Shelf)  # a file's clips follow each other
    moved: Shelf[Record] = field(default_factory=Shelf)  # same content, at a new place or time
    withdrawn: Shelf[Record] = field(default_factory=Shelf)  # planned by an earlier job, and no longer to do
    removals: list[Record] = field(default_factory=list)  # made in an earlier store, or under another id
    ids: Shelf[str] = field(default_factory=Shelf)  # the collection's videos, as the store calls them
    removed: set[str] = field(default_factory=set)  # those of them that were removed, and stay so
    private_urls: dict[str, str] = field(default_factory=dict)  # by id: those that the store must not hold


def list_videos(store: Folder, inputs: Iterable[Location], options: ExtractOptions) -> Collection:
    find_header(store)  # a wrong place is refused before a long search
    root, rate = options.get("root"), options.get("frame_folders")
    if not (location := options.get("regenerate_from")):
        return find_videos(inputs, root, rate)
    earlier, settings = open_store(location), settings_for(store, options)
    computed = sorted(settings.recipe.streams.keys() - settings.recipe.streams_shared_with(earlier.recipe))
    skip_missing, restore = options.get("skip_missing", False), options.get("restore", False)
    return videos_of(earlier, Regeneration(computed, settings.reuse_only_float32, root, skip_missing, restore, rate))


def make_plan(collection: Collection, store: Folder, options: ExtractOptions) -> JobPlan:
    """Reads a video only when nothing else can tell whether it is the one that the store has."""
    index = read_index(store)
    plan, catalogue = JobPlan(index.next_job, index, collection, options), Catalogue(index, collection)
    removed = {} if options.get("restore") else _removed_contents(index)
    conflicts, taken, has_renamed = Shelf[str](), set[str](), False
    unused_ids = set(collection.given_ids)
    for listed in in_batches(collection, batch_size(len(collection))):
        known = catalogue.about(listed)
        ids = own_ids = [video_id for video_id, _ in listed]
        if not catalogue.has_same_ids and (known.features or known.rejections):
            ids = list(_known_ids(listed, known, collection.given_ids, taken))
        has_renamed |= ids != own_ids
        plan.ids.extend(ids)
        unused_ids.difference_update(ids)
        videos = {video_id: file for video_id, (_, file) in zip(ids, listed, strict=True)}
        conflicts.extend(_add_work(plan, _without_removed(plan, videos, known, removed), known))

    if has_renamed and (clash := collection.shared_id(plan.ids)):
        raise FramesiftError(f"{clash} in this store. Give the new one another id with a higher --root.")
    if conflicts and not options.get("replace"):
        raise FramesiftError(
            f"The store has other videos under {len(conflicts)} of these ids: {'; '.join(islice(conflicts, 3))}. "
            "To keep both, give the new ones other ids with a higher --root. To overwrite them, add --replace."
        )
    if unused_ids:
        message = "%d stored files keep their ids, and don't get the table's, such as %r."
        log.warning(message, len(unused_ids), min(unused_ids))
    _carry_removals(plan)
    if gone := plan.removed.union(video.id for video in collection.removed):
        message = "Left out, because they were removed: %d videos, such as %r. --restore extracts them again."
        log.warning(message, len(gone), min(gone))
    _withdraw_the_rest(plan, catalogue)
    return plan


def _add_work(plan: JobPlan, videos: Mapping[str, Source], known: Known) -> Iterator[str]:
    """Yields a line for each video whose id is another's."""
    same = _with_same_content(videos, [known.rejections, known.features])
    for video_id, file in videos.items():
        old, source = known.features.get(video_id), storable(file.url)
        if match := same.get(video_id):
            if match.status == "stored" or (match.status == "rejected" and not plan.options.get("retry_rejected")):
                # Saying it again also ends the rejection of a file that had gone bad, and has been put back.
                if match is not (known.rejections.get(video_id) or old):
                    plan.moved.append(replace(match, job=plan.job))
                continue
        elif owner := _other_owner(file, old, known.pending.get(video_id)):
            yield f"{video_id} is from {owner.source or 'an unknown file'}, not {source}"
        replaces = old is not None and old.status == "stored"
        plan.todo.append(Record(video_id, "pending", source, file.size, file.version, plan.job, replaces=replaces))
        if source != file.url:
            plan.private_urls[video_id] = file.url


def _removed_contents(index: Index) -> dict[int, dict[str, Record]]:
    """By size, and then by hash."""
    found: dict[int, dict[str, Record]] = defaultdict(dict)
    for record in index.stream("removed"):
        found[record.size][record.content_hash or ""] = record
    return found


def _without_removed(
    plan: JobPlan, videos: dict[str, Source], known: Known, contents: Mapping[int, Mapping[str, Record]]
) -> dict[str, Source]:
    """Nor does a removed video come back by being renamed."""
    if not contents:
        return videos
    plan.removed.update(i for i in videos if i in known.features and known.features[i].status == "removed")
    seen = known.features.keys() | known.rejections.keys() | known.pending.keys()
    new = [i for i, file in videos.items() if file.size and file.size in contents and i not in seen]
    for video_id, now in zip(new, contents_of([videos[video_id] for video_id in new]), strict=True):
        if old := contents[videos[video_id].size].get(now.content_hash):
            plan.removals.append(replace(old, id=video_id, source=storable(videos[video_id].url), job=plan.job))
            plan.removed.add(video_id)
    return {video_id: file for video_id, file in videos.items() if video_id not in plan.removed}


def _carry_removals(plan: JobPlan) -> None:
    """Or a later job would bring the videos into the regenerated store. Only `remove` takes features away."""
    removed = {video.id: video for video in plan.collection.removed}
    for here in plan.index.find(set(removed)):
        if here.status in ("stored", "damaged"):
            log.warning("%r was removed from the earlier store. `framesift remove` takes it out of this one.", here.id)
        if here.status in ("stored", "damaged", "removed"):
            del removed[here.id]
    plan.removals += [replace(video, job=plan.job) for video in removed.values()]


def _withdraw_the_rest(plan: JobPlan, catalogue: Catalogue) -> None:
    left, searched = Shelf(catalogue.pending_besides(video.id for video in plan.todo)), tuple(plan.collection.folders)
    named = hashes_of(chain(plan.ids, plan.collection.left_out) if left else ())
    for record, is_named in zip(left, is_among(hashes_of(record.id for record in left), named), strict=True):
        if is_named or record.source.startswith(searched):
            plan.withdrawn.append(replace(record, status="withdrawn", job=plan.job, shard=None, reason=None))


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


def _known_ids(videos: Sequence[tuple[str, Source]], known: Known, given: set[str], taken: set[str]) -> Iterator[str]:
    """A file that the store already has keeps its id, though it is now named from another root or has moved."""
    outcomes = known.rejections | known.features
    by_source = {without_rate(record.source): record for record in outcomes.values()}
    hashed = lru_cache(16)(content_of)  # once for all of a file's clips
    for video_id, file in videos:
        source = storable(file.url)
        # A table's id that the store knows is meant as it is. So is one for a URL that only its query tells apart.
        is_meant = video_id in given and (video_id in outcomes or source != file.url)
        old = None if is_meant else by_source.get(without_rate(source))
        if not old and video_id not in outcomes:
            namesakes = known.left_behind.get(name_and_size(source, file.size), [])
            free = (record for record in namesakes if record is outcomes[record.id] and record.id not in taken)
            gone = [record for record in free if _has_moved(record.source, source)]
            path, span = split_clip(file.url)
            digest = clip_name(hashed(path, file.version).content_hash, span) if gone else None
            if old := next((record for record in gone if record.content_hash == digest), None):
                taken.add(old.id)
        yield old.id if old else video_id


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
            if old and old.status == "stored" and file.version == NO_FILE:
                same[video_id] = old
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
