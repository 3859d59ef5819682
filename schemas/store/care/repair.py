"""Mending what an inspection found. No byte is destroyed: a file is set aside before another takes its place.

Each step follows from the files as they are, so a repair that is killed is finished by the next.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io import Folder
from framesift.schemas.store import arrays, timelines
from framesift.schemas.store.arrays import FROM_RECORDS, LABEL
from framesift.schemas.store.care.inspection import File, Inspection, ShardFindings
from framesift.schemas.store.care.removal import finish_removals
from framesift.schemas.store.header import METADATA
from framesift.schemas.store.index import LOG, SNAPSHOT, Index, job_of, read_index, write_snapshot
from framesift.schemas.store.records import Record, to_parquet
from framesift.schemas.store.shards import encode_rows, join_chunks
from framesift.schemas.store.writing.erasing import SET_ASIDE
from framesift.schemas.store.writing.extent import renew_metadata
from framesift.schemas.store.writing.valid import write_valid


def mend(look: Inspection, findings: Sequence[ShardFindings], bad_files: Sequence[str]) -> None:
    look.folder.check_creates_are_exclusive()
    for name in look.bad_log_files:
        _rewrite_log_file(look, name)
    for found in findings:
        for file in found.bad_files:
            _rebuild(look, file, found.videos)
    marks = [
        replace(video, status="damaged", reason=found.lost[video.id])
        for found in findings
        for video in found.videos
        if video.id in found.lost
    ]
    unrecorded = {video for found in findings for video in found.unrecorded}
    sources = {video: source for video, source in look.index.values(["id", "source"], "pending") if video in unrecorded}
    _record(look, [*marks, *(video for found in findings for video in _recovered(look, found, sources))])
    index = look.writer.publish()
    write_valid(look.writer, index, look.shards)
    if any(file.endswith(METADATA) for file in bad_files):
        renew_metadata(look.writer)
    if SNAPSHOT in bad_files:
        write_snapshot(look.folder, index, look.writer.has_timelines)
    look.folder.sweep()


def take_back(look: Inspection) -> list[str]:
    """Stores again each video marked as damaged whose rows now read well, in place or among what was set aside."""
    restored: list[Record] = []
    for shard, videos in look.by_shard(look.writer.shards_of(look.index.numbers("row", "damaged"))):
        marked = [video for video in videos if video.status == "damaged"]
        files = [file for file in look.files(shard, marked) if file.name not in FROM_RECORDS]
        in_place = {}
        for file in files:
            in_place[file] = look.sound_videos(file, marked, [look.writer.read(*file)])
            if len(in_place[file]) < len(marked):
                marked = look.sound_videos(file, marked, _versions(look, file, look.writer.read(*file)))
        for file in files:
            if any(video not in in_place[file] for video in marked):
                _rebuild(look, file, videos)
        restored += [replace(video, status="stored", reason=None) for video in marked]
    if restored:
        _record(look, restored)
        finish_removals(look.writer, look.writer.publish())
    return [video.id for video in restored]


def _rebuild(look: Inspection, file: File, videos: Sequence[Record]) -> None:
    """With the rows that are right, and blanks for the rest: plain readers would go on failing at the damage."""
    layout = look.writer.layouts[file.name]

    def mended(old: bytes) -> bytes:
        # A shard that has no records may yet get them back, so whatever decodes stays.
        kept = {} if videos else {place: row for place, row in enumerate(look.rows(file, old)) if row is not None}
        if file.name in FROM_RECORDS:
            kept |= {look.place(video): look.recorded_mark(file, video) for video in videos}
        else:
            kept |= look.sound_rows(file, videos, _versions(look, file, old))
        if look.is_timeline(file.name):
            return join_chunks(layout, kept)
        blank = np.full(layout.row_shape, layout.fill) if layout.row_shape else layout.fill
        return encode_rows(layout, [kept.get(place, blank) for place in range(layout.shard_size)])

    _replace(look.folder, look.writer.key(*file), mended)


def _rewrite_log_file(look: Inspection, name: str) -> None:
    """The snapshot has what matters of it, if it is that old. Records that other files repeat do no harm."""
    is_covered = name in look.index.files
    facts = [fact for fact in look.index.stream() if is_covered and fact.job == job_of(name)]
    _replace(look.folder, f"{LOG}/{name}", lambda old: to_parquet(facts, look.writer.has_timelines))


def _recovered(look: Inspection, found: ShardFindings, sources: Mapping[str, str]) -> Iterator[Record]:
    """Records for rows that lost theirs. They vouch for no file, so the next `extract` of such a video replaces it."""
    if not found.unrecorded:
        return
    checksums = [_checksums_in(look, File(name, found.shard)) for name in look.writer.numeric_names]
    counts = File("sample_count", found.shard)
    samples = list(look.rows(counts, look.writer.read(*counts))) if counts.name in look.writer.layouts else None
    videos, whole = [], []
    for video_id, row in found.unrecorded.items():
        place = row % look.writer.shard_size
        video = Record(video_id, "stored", sources.get(video_id, ""), 0, "", row=row)
        video = replace(video, checksums=[each.get(place, 0) for each in checksums])
        if samples:  # with no samples at all, a timeline would later pass for whole
            video = replace(video, samples=int(samples[place] or 1))
        videos.append(video)
        if all(place in each for each in checksums) and (not samples or samples[place]):
            whole.append(video)
    for file in look.files(found.shard, whole):
        if look.is_timeline(file.name):
            whole = look.sound_videos(file, whole, [look.writer.read(*file)])
    for video in videos:
        if video in whole:
            yield replace(video, precision=look.writer.header.precision)
        else:
            lost = "its record and its row are lost"
            yield replace(video, status="damaged", checksums=[0] * len(checksums), reason=lost)


def _checksums_in(look: Inspection, file: File) -> dict[int, int]:
    """By place: what the records would say of the rows that are neither damaged nor blank."""
    rows = {
        place: row for place, row in enumerate(look.rows(file, look.writer.read(*file))) if row is not None and len(row)
    }
    if look.is_timeline(file.name):
        return {place: LABEL.unpack(timelines.label_of(chunks[0]))[0] for place, chunks in rows.items()}
    is_stream = file.name in look.writer.header.recipe.streams
    return {place: arrays.checksum(row) for place, row in rows.items() if not is_stream or np.isfinite(row).all()}


def _record(look: Inspection, facts: Sequence[Record]) -> None:
    """A video that a job has stored anew since the inspection, or that is removed, is left alone."""
    ids = {fact.id for fact in facts}
    seen = _rows_of(look.index, ids)
    while facts:
        index = read_index(look.folder)
        now, removed = _rows_of(index, ids), set(index.ids("removed"))
        facts = [fact for fact in facts if now.get(fact.id) == seen.get(fact.id) and fact.id not in removed]
        if facts and look.writer.record(index.next_job, (replace(fact, job=index.next_job) for fact in facts)):
            return


def _rows_of(index: Index, ids: set[str]) -> dict[str, int | None]:
    return {video.id: video.row for video in index.find(ids) if video.status in ("stored", "damaged")}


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


def _versions(look: Inspection, file: File, in_place: bytes | None) -> Iterator[bytes | None]:
    yield in_place
    copies = f"{SET_ASIDE}/{look.writer.key(*file)}"
    yield from (look.folder.read_if_present(f"{copies}/{copy}") for copy in look.folder.names(copies))
