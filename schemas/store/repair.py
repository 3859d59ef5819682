"""Mending what an inspection found. No byte is destroyed: a file is set aside before another takes its place.

Each step follows from the files as they are, so a repair that is killed is finished by the next.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import Folder
from framesift.schemas.store import arrays, records
from framesift.schemas.store.header import METADATA
from framesift.schemas.store.index import LOG, SNAPSHOT, append, job_of, plan_name, read_index, write_snapshot
from framesift.schemas.store.inspection import Inspection, ShardFindings
from framesift.schemas.store.records import Record

SET_ASIDE = "set-aside"


def mend(look: Inspection, findings: Sequence[ShardFindings], bad_files: Sequence[str]) -> None:
    look.folder.check_creates_are_exclusive()
    for name in look.bad_log_files:
        _rewrite_log_file(look, name)
    for found in findings:
        for name in found.bad_arrays:
            _rebuild(look, name, found.shard)
    marks = [
        replace(video, status="damaged", reason=found.lost[video.id])
        for found in findings
        for video in look.videos.get(found.shard, ())
        if video.id in found.lost
    ]
    _record(look, [*marks, *(video for found in findings for video in _recovered(look, found))])
    index = look.writer.publish()
    look.writer.write_valid(index, set(look.shards))
    if any(file.endswith(METADATA) for file in bad_files):
        look.writer.write_metadata(look.writer.length())
    if SNAPSHOT in bad_files:
        write_snapshot(look.folder, index)
    look.folder.sweep()


def take_back(look: Inspection) -> list[str]:
    """Stores again each video marked as damaged whose rows now read well, in place or among what was set aside."""
    restored: list[Record] = []
    for shard, videos in look.videos.items():
        marked = [video for video in videos if video.status == "damaged"]
        keys = {name: look.writer.key(name, shard) for name in look.numeric_names} if marked else {}
        in_place = {
            name: set(look.sound_rows(name, marked, look.folder.read_many([key]))) for name, key in keys.items()
        }
        for name, key in keys.items():
            sound = in_place[name].union(look.sound_rows(name, marked, _set_aside(look.folder, key)))
            marked = [video for video in marked if look.place(video) in sound]
        for name in keys:
            if not in_place[name].issuperset(map(look.place, marked)):
                _rebuild(look, name, shard)
        restored += [replace(video, status="stored", reason=None) for video in marked]
    if restored:
        _record(look, restored)
        look.writer.publish()
    return [video.id for video in restored]


def _rebuild(look: Inspection, name: str, shard: int) -> None:
    """With the rows that are right, and blanks for the rest: plain readers would go on failing at the damage."""
    layout, key, videos = look.writer.layouts[name], look.writer.key(name, shard), look.videos.get(shard, [])

    def mended(old: bytes) -> bytes:
        rows = np.full((layout.shard_size, *layout.row_shape), layout.fill, "T" if name == "video_id" else layout.dtype)
        # A shard that has no records may yet get them back, so whatever decodes stays.
        decoded = {} if videos else dict(enumerate(look.rows(name, old)))
        known: dict[int, Any] = {look.place(video): video.id for video in videos}
        if name != "video_id":
            known = look.sound_rows(name, videos, chain([old], _set_aside(look.folder, key)))
        for place, row in (decoded | known).items():
            rows[place] = layout.fill if row is None else row
        return layout.encode(rows)

    _replace(look.folder, key, mended)


def _rewrite_log_file(look: Inspection, name: str) -> None:
    """The snapshot has what matters of it, if it is that old. Records that other files repeat do no harm."""
    is_covered = name in look.index.files
    facts = [fact for fact in records.from_table(look.index.table) if is_covered and fact.job == job_of(name)]
    _replace(look.folder, f"{LOG}/{name}", lambda old: records.to_parquet(records.to_table(facts)))


def _recovered(look: Inspection, found: ShardFindings) -> Iterator[Record]:
    """Records for rows that lost theirs. They vouch for no file, so the next `extract` of such a video replaces it."""
    if not found.unrecorded:
        return
    files = {name: look.folder.read_if_present(look.writer.key(name, found.shard)) for name in look.numeric_names}
    shard = {name: list(look.rows(name, data)) for name, data in files.items()}
    sources = {video.id: video.source for video in look.index.records("pending")}
    for video_id, row in found.unrecorded.items():
        place = row % look.writer.header.shard_size
        values = {name: one for name, rows in shard.items() if (one := rows[place]) is not None}
        is_whole = len(values) == len(shard) and all(
            np.isfinite(values[s]).all() for s in look.writer.header.recipe.streams
        )
        video = Record(video_id, "stored", sources.get(video_id, ""), 0, "", row=row)
        if is_whole:
            yield replace(video, precision=look.writer.header.precision, checksums=arrays.checksums(values))
        else:
            yield replace(video, status="damaged", checksums=[0] * len(shard), reason="its record and its row are lost")


def _record(look: Inspection, facts: Sequence[Record]) -> None:
    """A video that a job has stored anew since the inspection is left alone."""
    seen = _rows_by_id(video for videos in look.videos.values() for video in videos)
    while facts:
        index = read_index(look.folder)
        now = _rows_by_id(index.records("stored", "damaged"))
        facts = [replace(fact, job=index.next_job) for fact in facts if now.get(fact.id) == seen.get(fact.id)]
        if facts and append(look.folder, plan_name(index.next_job), facts):
            return


def _rows_by_id(videos: Iterable[Record]) -> dict[str, int | None]:
    return {video.id: video.row for video in videos}


def _replace(folder: Folder, key: str, mended: Callable[[bytes], bytes]) -> None:
    """The only place where a committed file is written over. Its copy is named by content, so it displaces no other."""
    try:
        old = folder.read_whole(key)
    except FileNotFoundError:
        if not folder.create(key, mended(b"")):
            raise FramesiftError(f"{folder}/{key} comes and goes. Check its storage, and run this again.") from None
    else:
        folder.write(f"{SET_ASIDE}/{key}/{hashlib.sha256(old).hexdigest()[:16]}", old)
        folder.write(key, mended(old))


def _set_aside(folder: Folder, key: str) -> Iterator[bytes | None]:
    return (folder.read_if_present(f"{SET_ASIDE}/{key}/{copy}") for copy in folder.names(f"{SET_ASIDE}/{key}"))
