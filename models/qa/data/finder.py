"""From a table's name for a video or a clip to a store's id."""

import math
import posixpath
import re
from collections import defaultdict
from functools import cached_property

from framesift.schemas import Record, Store
from framesift.schemas.clips import Span, file_of, split_clip
from framesift.schemas.io import redact
from framesift.schemas.questions.names import spellings
from framesift.schemas.store.names import short_names, without_suffix
from framesift.schemas.store.reader import absence_of

SAME_TIME = 1e-4  # seconds. Parquet files often hold times as 32-bit floats


class Finder:
    """Ids come first. A name that is none may still end a source, as where a table of videos gave ids of its own."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def find(self, name: str) -> str | None:
        for spelling in spellings(name):
            if spelling in self.store:
                return self.store.resolve(spelling)
            if records := self._named(spelling):
                return self._showing(split_clip(spelling)[1], records)
        return None

    def records_of(self, name: str) -> list[Record]:
        """All that the store knows of the files with this name: whole or in clips, stored or not."""
        return next(filter(None, map(self._named, spellings(name))), [])

    def explain(self, name: str) -> str:
        """The name, and why it wasn't found."""
        records, span = self.records_of(name), split_clip(name)[1]
        if len(files := sorted(set(map(_file, records)))) > 1:
            ids = sorted({file_of(record.id) for record in records})
            return f"{name!r} could be {' or '.join((ids if len(ids) == len(files) else files)[:5])}. Use the whole id."
        for record in records:
            if record.status != "stored" and _span(record) == span:
                return absence_of(record)
        if clips := [record.id for record in records if _span(record)]:
            return f"{name} (the store has {'other' if span else 'only'} clips of it, such as {clips[0]})"
        if records:
            return f"{name} (the store has only the whole video)"
        stem = _stem(name.replace("\\", "/")).casefold()
        similar = (video for video in self.store if _stem(video).casefold() == stem)
        return next((f"{name} (did you mean {video}?)" for video in similar), name)

    def _named(self, name: str) -> list[Record]:
        file = redact(file_of(name))
        alike = self._by_last_part.get(posixpath.basename(file), [])
        if by_id := [record for record in alike if file in short_names(file_of(record.id))]:
            by_id = [record for record in by_id if file == file_of(record.id)] or by_id
            # Times beside a clip's own id may count from the clip's start, so they lead to no other clip of its file.
            files = {_file(record) for record in by_id if _span(record) == split_clip(record.id)[1]}
            others = (record for source in files for record in self._by_file[source])
            return list({(record.id, record.status): record for record in (*by_id, *others)}.values())
        tail = "/" + re.sub(r"^(\.\./|~/|/|file:///)+", "", file)
        return [record for record in alike if any(f"/{path}".endswith(tail) for path in _paths(record))]

    def _showing(self, span: Span | None, records: list[Record]) -> str | None:
        """The id of the one that has these very frames."""
        if len(set(map(_file, records))) > 1:
            return None
        wanted, stored = span or Span(), [record for record in records if record.status == "stored"]
        ends = {r.id: own.end for r in stored if abs((own := _span(r) or Span()).start - wanted.start) < SAME_TIME}
        same = [video for video, end in ends.items() if math.isclose(end, wanted.end, rel_tol=0, abs_tol=SAME_TIME)]
        if not same and ends:
            last = self._past_last_frame(stored)
            same = [video for video, end in ends.items() if min(end, wanted.end) >= last]
        return min(same, default=None)

    def _past_last_frame(self, records: list[Record]) -> float:
        """A time from which on every end means the file's own. Infinity unless a stored clip ran into that end."""
        timed = [record for record in records if record.frames and record.duration]
        if not timed:
            return math.inf
        latest = max(timed, key=lambda record: (_span(record) or Span()).start + (record.duration or 0))
        span, frames, duration = _span(latest) or Span(), latest.frames or 1, latest.duration or 0
        end, period = span.start + duration, duration / frames
        if span.start:  # its first frame may come later than its start
            numbers, times = (self.store.read([latest.id], name)[0] for name in ("frame_index", "timestamp"))
            end = max(end, float(times[-1] + (frames - numbers[-1]) * period))
        is_cut = any((_span(record) or Span()).end > end + period for record in timed)
        return end - min(period / 2, 0.02) if is_cut else math.inf

    @cached_property
    def _records(self) -> list[Record]:
        return self.store.index.records()

    @cached_property
    def _by_file(self) -> dict[str, list[Record]]:
        found = defaultdict(list)
        for record in self._records:
            found[_file(record)].append(record)
        return found

    @cached_property
    def _by_last_part(self) -> dict[str, list[Record]]:
        found = defaultdict(list)
        for record in self._records:
            for name in {*map(posixpath.basename, (*short_names(file_of(record.id)), *_paths(record)))}:
                found[name].append(record)
        return found


def _span(record: Record) -> Span | None:
    return split_clip(record.source)[1] or split_clip(record.id)[1]


def _file(record: Record) -> str:
    """Imported features have no file of their own, so their id stands in."""
    return file_of(record.id if record.status == "stored" and not record.content_hash else record.source)


def _paths(record: Record) -> tuple[str, str]:
    """Of its file, with and without the extension."""
    path = re.sub(r"#fps=[\d.]+$", "", _file(record))
    return path, without_suffix(path)


def _stem(name: str) -> str:
    return posixpath.basename(without_suffix(file_of(name)))
