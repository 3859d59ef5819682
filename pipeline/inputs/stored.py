"""The sources of a store's videos, to regenerate it or to show them."""

import logging
import posixpath
from itertools import groupby
from typing import NamedTuple

from framesift.pipeline.inputs.archives.members import archive_paths
from framesift.pipeline.inputs.clips import DESCRIBED_AT_ONCE, describe_videos
from framesift.pipeline.inputs.collection import Collection, common_parent
from framesift.pipeline.inputs.files import NO_FILE, Source, from_storable, storable
from framesift.pipeline.inputs.frame_folders.rates import rate_of, with_rate, without_rate
from framesift.schemas import FramesiftError, Store
from framesift.schemas.io import Location, Shelf, absolute, explain, in_batches, is_expected
from framesift.schemas.store.index import Index
from framesift.schemas.store.writing.removals import removed_ids

log = logging.getLogger("framesift")


class Regeneration(NamedTuple):
    """How a new store's features are to come from an earlier one's."""

    computed: list[str]  # the streams that it lacks
    only_float32: bool
    root: Location | None
    skip_missing: bool
    restore: bool
    rate: float | None


def videos_of(store: Store, asked: Regeneration) -> Collection:
    """Every video that a store knows of, where it was found, or below `root` if the collection has moved."""
    index, collection = store.index, Collection()
    urls = {video_id: from_storable(source) for video_id, source in index.values(["id", "source"])}
    if asked.root is not None:
        urls = moved_to(urls, absolute(asked.root).rstrip("/"))
    if not asked.restore:
        collection.removed = [video for video in index.find(removed_ids(index)) if video.status == "removed"]
    for video in collection.removed:
        del urls[video.id]
    if asked.rate:
        urls = {video_id: with_rate(url, asked.rate) if rate_of(url) else url for video_id, url in urls.items()}

    # Storage that gives no answer is passed over only where no video can be lost by that.
    must_answer = bool(asked.computed) or asked.skip_missing or asked.root is not None
    gone: set[str] = set()
    described: Shelf[tuple[str, Source | None]] = Shelf()
    for ids in in_batches(sorted(urls, key=urls.__getitem__), DESCRIBED_AT_ONCE):
        files = _described([urls[video_id] for video_id in ids], must_answer)
        described.extend(zip(ids, files, strict=True))
        gone.update(video_id for video_id, file in zip(ids, files, strict=True) if file is None)
    kept, needed = _without_files(index, gone, asked)
    if len(gone) == len(urls) and (asked.root is not None or asked.skip_missing or not kept):
        example = f", such as {storable(next(iter(urls.values())))}" if urls else ""
        raise FramesiftError(
            f"None of the videos of {store.folder} can be found{example}. {_why_needed(asked)}"
            "Give their folder as --root. What the store already has, `framesift copy` takes without them."
        )
    if asked.skip_missing and gone:
        log.warning("Left out, because their files are gone: %d of the videos, such as %r.", len(gone), min(gone))
        collection.left_out, kept, needed = gone, set(), set()
    if kept:
        log.warning("Copied as they are, since their files are gone: %d videos, such as %r.", len(kept), min(kept))
    if needed:
        log.warning("%sThe files of %d videos are gone, such as %r.", _why_needed(asked), len(needed), min(needed))
    # A lost file that is needed is planned all the same, so that the job reports it.
    for video_id, file in described:
        if file:
            collection.listed.append((video_id, *file))
        elif video_id in kept or video_id in needed:
            collection.listed.append((video_id, urls[video_id], 0, NO_FILE if video_id in kept else ""))
    return collection


def _described(urls: list[str], must_answer: bool) -> list[Source | None]:
    try:
        return describe_videos(urls)
    except Exception as error:
        if must_answer or not is_expected(error):
            raise
        log.warning("The videos can't be reached: %s", explain(error))
        return [None] * len(urls)


def _without_files(index: Index, gone: set[str], asked: Regeneration) -> tuple[set[str], set[str]]:
    """Those whose features are enough, and those that need their files. The others were no good anyway."""
    kept, needed = set(), set()
    for video_id, found in groupby(index.find(gone), lambda video: video.id):
        first = next(found)
        if first.status == "stored" and not asked.computed and (first.precision == "float32" or not asked.only_float32):
            kept.add(video_id)
        elif first.status != "rejected":
            needed.add(video_id)
    return kept, needed


def _why_needed(asked: Regeneration) -> str:
    if asked.computed:
        return f"The videos are needed, since {' and '.join(asked.computed)} must be computed from their frames. "
    return "With --precision fp32, videos that were computed in 16 bits are needed. " if asked.only_float32 else ""


def moved_to(sources: dict[str, str], root: str) -> dict[str, str]:
    """A video is at its id below the root; or, where ids came from a table, at its path below the common folder."""
    if all(without_rate(source).endswith(f"/{from_storable(video_id)}") for video_id, source in sources.items()):
        depths = {video_id: video_id.count("/") + 1 for video_id in sources}
        return {video_id: "/".join([root, *sources[video_id].split("/")[-depths[video_id] :]]) for video_id in sources}
    # An archive moves with its name.
    outermost = (inside[-1][0] if (inside := archive_paths(source)) else source for source in sources.values())
    old_root = common_parent(set(map(posixpath.dirname, outermost)))
    return {video_id: root + source.removeprefix(old_root) for video_id, source in sources.items()}
