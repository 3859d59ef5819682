"""The sources of a store's videos, to regenerate it or to show them."""

import logging
import posixpath

from framesift.pipeline.inputs.archives.members import splits
from framesift.pipeline.inputs.clips import describe_videos
from framesift.pipeline.inputs.collection import Collection, common_parent
from framesift.pipeline.inputs.files import Source, from_storable, storable
from framesift.pipeline.inputs.frame_folders.rates import rate_of, with_rate, without_rate
from framesift.schemas import FramesiftError, Store
from framesift.schemas.io import Location, absolute

log = logging.getLogger("framesift")


def videos_of(store: Store, root: Location | None, skip_missing: bool, rate: float | None = None) -> Collection:
    """Every video that a store knows of, where it was found, or below `root` if the collection has moved."""
    known = store.index.records("stored", "rejected", "damaged", "pending")
    sources = {video.id: from_storable(video.source) for video in known}
    urls = sources if root is None else moved_to(sources, absolute(root).rstrip("/"))
    if rate:
        urls = {video_id: with_rate(url, rate) if rate_of(url) else url for video_id, url in urls.items()}
    files = dict(zip(urls, describe_videos(list(urls.values())), strict=True))
    if not any(files.values()):
        example = f", such as {storable(next(iter(urls.values())))}" if urls else ""
        raise FramesiftError(
            f"None of the videos of {store.folder} can be found{example}. Give their folder as --root."
        )
    if skip_missing:
        if lost := {video_id for video_id, file in files.items() if file is None}:
            log.warning("Left out, because their files are gone: %d of the videos, such as %r.", len(lost), min(lost))
        return Collection({video_id: file for video_id, file in files.items() if file}, left_out=lost)
    # A lost file is planned all the same, so that the job reports it, unless it was no good anyway.
    had_features = {video.id for video in known if video.row is not None}
    rejected = {video.id for video in known if video.status == "rejected" and video.id not in had_features}
    return Collection({i: file or Source(urls[i], 0, "") for i, file in files.items() if file or i not in rejected})


def moved_to(sources: dict[str, str], root: str) -> dict[str, str]:
    """A video is at its id below the root; or, where ids came from a table, at its path below the common folder."""
    if all(without_rate(source).endswith(f"/{from_storable(video_id)}") for video_id, source in sources.items()):
        depths = {video_id: video_id.count("/") + 1 for video_id in sources}
        return {video_id: "/".join([root, *sources[video_id].split("/")[-depths[video_id] :]]) for video_id in sources}
    # An archive moves with its name.
    outermost = (inside[-1][0] if (inside := splits(source)) else source for source in sources.values())
    old_root = common_parent(set(map(posixpath.dirname, outermost)))
    return {video_id: root + source.removeprefix(old_root) for video_id, source in sources.items()}
