"""`ls`: a store's entries, and which of them a user's names stand for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from framesift.schemas.clips import clip_name, file_of, split_clip
from framesift.schemas.errors import UnknownVideoError, UsageError
from framesift.schemas.io import Location
from framesift.schemas.store.names import short_names
from framesift.schemas.store.reader import Store, as_store
from framesift.schemas.store.records import STATUSES, Status

SHOWN = tuple(status for status in STATUSES if status != "withdrawn")


class Entry(NamedTuple):
    id: str
    status: Status
    frames: int | None
    duration: float | None  # in seconds
    source: str
    reason: str | None


def ls(store: Store | Location, status: str | None = None) -> Iterator[Entry]:
    """One entry for each id, in order. A video that has features is stored, even if its file has since gone bad."""
    if status not in (None, *SHOWN):
        raise UsageError(f"Unknown status {status!r}. Use one of {', '.join(SHOWN)}.")
    by_id = groupby(map(Entry._make, as_store(store).index.values(Entry._fields)), itemgetter(0))
    entries = (_as_one(*records) for _, records in by_id)
    return (entry for entry in entries if status in (None, entry.status))


def ids_named(names: Iterable[str], all_ids: Callable[[], Iterable[str]], place: str) -> set[str]:
    """A name is an id; or a file name or stem that only one id has, be that video stored or not."""
    wanted = set(names)
    found = wanted.intersection(all_ids())
    matches: dict[str, set[str]] = defaultdict(set)
    others = {clip_name(*split_clip(name)): name for name in wanted - found}
    if not others:
        return found
    for video_id in all_ids():
        for name in short_names(video_id) & others.keys():
            matches[name].add(video_id)
    if unknown := sorted(others[name] for name in others.keys() - matches.keys()):
        clip = next((video_id for video_id in all_ids() if unknown[0] in short_names(file_of(video_id))), None)
        more = f", nor {len(unknown) - 1:,} of the others" if len(unknown) > 1 else ""
        hint = f"It has clips of it, such as {clip}. " if clip else ""
        raise UnknownVideoError(
            f"There is no video {unknown[0]!r} in {place}{more}. {hint}`framesift ls` shows the ids."
        )
    for name, ids in matches.items():
        if name not in ids and len(ids) > 1:
            raise UnknownVideoError(f"{name!r} could be {' or '.join(sorted(ids)[:5])}. Use the whole id.")
    return found | {name if name in ids else min(ids) for name, ids in matches.items()}


def _as_one(first: Entry, *later: Entry) -> Entry:
    if not later:
        return first
    return first._replace(reason=later[0].reason) if first.status == "stored" else later[-1]
