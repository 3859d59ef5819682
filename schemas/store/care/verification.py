"""`verify`: reads a whole store to find damage, and on request mends it."""

import errno
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from framesift.schemas.io import Folder, Location
from framesift.schemas.store.care.inspection import Inspection, ShardFindings
from framesift.schemas.store.care.removal import finish_removals
from framesift.schemas.store.care.repair import mend, take_back
from framesift.schemas.store.reader import Store

SECOND_LOOK_SECONDS = 2.0  # a mount that has dropped out may be back by then


@dataclass
class Verification:
    checked: int
    damaged: dict[str, str] = field(default_factory=dict)  # what is wrong, by video id
    damaged_files: list[str] = field(default_factory=list)  # those that a repair rebuilds without the videos
    restored: list[str] = field(default_factory=list)  # videos that were marked or had lost their record, and are back
    half_removed: list[str] = field(default_factory=list)  # videos whose `remove` was stopped before its end

    @property
    def is_sound(self) -> bool:
        return not (self.damaged or self.damaged_files or self.half_removed)


def verify(
    location: Store | Location, repair: bool = False, on_progress: Callable[[int, int], None] | None = None
) -> Verification:
    """Checks every stored video. With `repair`, the damaged ones become pending, for the next `extract` to redo.

    Videos that an earlier repair marked, and that now read well, are stored again.
    """
    folder = location.folder if isinstance(location, Store) else Folder(location)
    look = Inspection(folder)
    findings, bad_files = _findings(look, look.shards, on_progress), look.bad_bookkeeping()
    if findings or bad_files:
        # Only what lasts is damage.
        time.sleep(SECOND_LOOK_SECONDS)
        look = Inspection(folder)
        findings, bad_files = _findings(look, {found.shard for found in findings}), look.bad_bookkeeping()

    result = Verification(look.index.count("stored"), damaged_files=list(bad_files))
    result.half_removed = sorted({video for found in findings for video in found.unerased})
    for found in findings:
        result.damaged |= found.lost
        result.damaged |= {i: f"it is in row {row}, which no record points to" for i, row in found.unrecorded.items()}
        if not found.lost:
            result.damaged_files += [look.writer.key(*file) for file in found.bad_files]
    if repair:
        if result.is_sound:
            look.writer.publish()  # all that a killed repair may have left to do
        else:
            mend(look, findings, bad_files)
        look, was_published = Inspection(folder), look.index.is_published
        if not was_published and (more := look.bad_bookkeeping()):  # until now, these might only have lagged behind
            mend(look, [], more)
            result.damaged_files += more
        unrecorded = {video for found in findings for video in found.unrecorded}
        result.restored += [video for video in look.index.ids("stored") if video in unrecorded]
        finish_removals(look.writer, look.index.refreshed(folder))  # it may have written a file from before one
    result.damaged |= dict(look.index.values(["id", "reason"], "damaged"))
    if not look.bad_log_files:
        result.restored += _take_back_if_writable(look, repair)
    for video in result.restored:
        del result.damaged[video]
    return result


def _findings(
    look: Inspection, shards: set[int], on_progress: Callable[[int, int], None] | None = None
) -> list[ShardFindings]:
    findings, done, total = [], 0, look.index.count("stored", "damaged")
    for found in look.check(shards):
        if not found.is_sound:
            findings.append(found)
        done += len(found.videos)
        if on_progress:
            on_progress(done, total)
    return findings


def _take_back_if_writable(look: Inspection, must_write: bool) -> list[str]:
    try:
        return take_back(look)
    except OSError as error:
        if must_write or not (isinstance(error, PermissionError) or error.errno == errno.EROFS):
            raise
        return []
