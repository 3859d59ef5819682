"""Whether a file is one that the store has already: under its id or another, in its old place or a new one."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from framesift.pipeline.inputs.clips import contents_of
from framesift.pipeline.inputs.files import DIGEST, NO_FILE, Source, storable
from framesift.pipeline.inputs.frame_folders.rates import without_rate
from framesift.pipeline.inputs.sources import content_of, is_there
from framesift.pipeline.plan.known import Known, name_and_size
from framesift.schemas import Record
from framesift.schemas.clips import clip_name, file_of, split_clip
from framesift.schemas.io import is_expected


def known_ids(videos: Sequence[tuple[str, Source]], known: Known, given: set[str], taken: set[str]) -> Iterator[str]:
    """A file that the store already has keeps its id, though it is now named from another root or has moved.

    `given` are the ids from a table. `taken` gathers those that have gone to moved files, so that none goes to two.
    """
    outcomes = known.rejections | known.features
    by_source = {without_rate(record.source): record for record in outcomes.values()}
    hashed = lru_cache(16)(content_of)  # once for all of a file's clips

    def before_its_move(file: Source, source: str) -> Record | None:
        namesakes = known.left_behind.get(name_and_size(source, file.size), [])
        free = (record for record in namesakes if record is outcomes[record.id] and record.id not in taken)
        if not (gone := [record for record in free if _has_moved(record.source, source)]):
            return None
        path, span = split_clip(file.url)
        content_hash = clip_name(hashed(path, file.version).content_hash, span)
        return next((record for record in gone if record.content_hash == content_hash), None)

    for video_id, file in videos:
        source = storable(file.url)
        # A table's id that the store knows is meant as it is. So is one for a URL that only its query tells apart.
        is_meant = video_id in given and (video_id in outcomes or source != file.url)
        old = None if is_meant else by_source.get(without_rate(source))
        if not old and video_id not in outcomes and (old := before_its_move(file, source)):
            taken.add(old.id)
        yield old.id if old else video_id


def with_same_content(videos: Mapping[str, Source], known: Known) -> dict[str, Record]:
    """By id, the record of the bytes that the file has now: itself, or a copy with the file's new place and version."""
    same: dict[str, Record] = {}
    unsure: dict[str, list[Record]] = defaultdict(list)  # only reading the file can tell
    for records_by_id in (known.rejections, known.features):
        for video_id, file in videos.items():
            if (old := records_by_id.get(video_id)) is None:
                continue
            if old.status == "stored" and file.version == NO_FILE:
                same[video_id] = old
            if old.size != file.size or not old.content_hash or video_id in same:
                continue
            source = storable(file.url)
            has_same_version = file.version and file.version == old.version
            if has_same_version and (old.source == source or old.version.startswith(DIGEST)):
                same[video_id] = old if old.source == source else replace(old, source=source)
                unsure.pop(video_id, None)
            else:
                unsure[video_id].append(old)
    contents = contents_of([videos[video_id] for video_id in unsure])
    for (video_id, olds), now in zip(unsure.items(), contents, strict=True):
        for old in olds:
            if old.content_hash == now.content_hash:
                moved = replace(old, source=storable(videos[video_id].url), **now._asdict())
                same[video_id] = old if moved == old else moved
    return same


def other_owner(file: Source, old: Record | None, planned: Record | None) -> Record | None:
    """The other file that holds the id, if there is one. The store's content is known to differ from this file's."""
    source = without_rate(storable(file.url))  # a folder at another rate has changed, and is no other's
    if planned and without_rate(planned.source) == source:
        return None  # any replacing was already agreed, and then interrupted
    if old:
        return None if without_rate(old.source) == source else old
    # Planned work has no content yet, so it holds its id only while its own file is still there.
    if planned and _is_in_reach(planned.source):
        theirs, ours = contents_of([Source(planned.source, planned.size, planned.version), file])
        return None if theirs.content_hash == ours.content_hash else planned
    return None


def _has_moved(old: str, new: str) -> bool:
    """Or its folder is now reached through a link."""
    is_local = "://" not in old and "://" not in new
    is_linked = is_local and os.path.realpath(os.path.dirname(old)) == os.path.realpath(os.path.dirname(new))
    return is_linked or not _is_in_reach(old)


def _is_in_reach(source: str) -> bool:
    """A server that a collection has left may be shut down or closed to us. That must not stop the job."""
    try:
        return is_there(file_of(source))
    except Exception as error:
        if not is_expected(error):
            raise
        return False
