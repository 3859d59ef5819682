"""Compares a collection with a store, to find the work that is left."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from framesift.pipeline.inputs.clips import contents_of
from framesift.pipeline.inputs.collection import Collection
from framesift.pipeline.inputs.files import Source, storable
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.stored import Regeneration, videos_of
from framesift.pipeline.plan.identity import known_ids, other_owner, with_same_content
from framesift.pipeline.plan.known import Catalogue, Known, is_among
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.settings import WorkerSettings, settings_for
from framesift.schemas import FramesiftError, Record, open_store
from framesift.schemas.io import Folder, Location, Shelf, hashes_of, in_batches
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
    withdrawn: Shelf[Record] = field(default_factory=Shelf)  # no longer pending, or no longer rejected
    removals: list[Record] = field(default_factory=list)  # made in an earlier store, or under another id
    ids: Shelf[str] = field(default_factory=Shelf)  # the collection's videos, as the store calls them
    removed: set[str] = field(default_factory=set)  # those of them that were removed, and stay so
    private_urls: dict[str, str] = field(default_factory=dict)  # by id: those that the store must not hold


def plan_work(store: Folder, inputs: Iterable[Location], options: ExtractOptions) -> tuple[WorkerSettings, JobPlan]:
    """In this order, a wrong path doesn't wait for a download of weights, nor a wrong flag for the plan."""
    collection = list_videos(store, inputs, options)
    return settings_for(store, options), make_plan(collection, store, options)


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
    conflicts = Shelf[str]()
    taken, unused_ids, has_renamed = set[str](), set(collection.given_ids), False
    for listed in in_batches(collection, batch_size(len(collection))):
        known = catalogue.about(listed)
        ids = own_ids = [video_id for video_id, _ in listed]
        if not catalogue.has_same_ids and (known.features or known.rejections):
            ids = list(known_ids(listed, known, collection.given_ids, taken))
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
    _clear_mended_archives(plan)
    return plan


def _add_work(plan: JobPlan, videos: Mapping[str, Source], known: Known) -> Iterator[str]:
    """Yields a line for each video whose id is another's."""
    same = with_same_content(videos, known)
    for video_id, file in videos.items():
        old, source = known.features.get(video_id), storable(file.url)
        if match := same.get(video_id):
            if match.status == "stored" or (match.status == "rejected" and not plan.options.get("retry_rejected")):
                # Saying it again also ends the rejection of a file that had gone bad, and has been put back.
                if match is not (known.rejections.get(video_id) or old):
                    plan.moved.append(replace(match, job=plan.job))
                continue
        elif owner := other_owner(file, old, known.pending.get(video_id)):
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
    new = {i: file for i, file in videos.items() if file.size and file.size in contents and i not in seen}
    for (video_id, file), now in zip(new.items(), contents_of(list(new.values())), strict=True):
        if old := contents[file.size].get(now.content_hash):
            plan.removals.append(replace(old, id=video_id, source=storable(file.url), job=plan.job))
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
    """An earlier job's work is dropped if this one has looked at its video or its folder, and found none to do."""
    left = Shelf(catalogue.pending_besides(video.id for video in plan.todo))
    searched = tuple(plan.collection.folders)
    named = hashes_of(chain(plan.ids, plan.collection.left_out) if left else ())
    for record, is_named in zip(left, is_among(hashes_of(record.id for record in left), named), strict=True):
        if is_named or record.source.startswith(searched):
            plan.withdrawn.append(replace(record, status="withdrawn", job=plan.job, shard=None, reason=None))


def _clear_mended_archives(plan: JobPlan) -> None:
    """No features will ever come under an archive's own id, to end its rejection."""
    if whole := plan.collection.whole_archives:
        mended = (old for old in plan.index.stream("rejected") if old.source in whole)
        plan.withdrawn.extend(replace(old, status="withdrawn", job=plan.job, reason="it is whole") for old in mended)
