"""`remove`: the one thing that destroys features. The removal is recorded first, and then every file follows it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress

from msgspec.structs import replace

from framesift.schemas.io import Folder, Location, in_parallel
from framesift.schemas.store.care.listing import ids_named
from framesift.schemas.store.header import SUMMARIES, read_header
from framesift.schemas.store.index import Index, log_files, read_index, read_records
from framesift.schemas.store.reader import Store
from framesift.schemas.store.records import Record
from framesift.schemas.store.writing.erasing import SET_ASIDE, erase, shard_ids
from framesift.schemas.store.writing.extent import raise_format
from framesift.schemas.store.writing.removals import removed_ids
from framesift.schemas.store.writing.writer import StoreWriter


@dataclass(frozen=True)
class Removal:
    ids: list[str]  # that this call removes
    already_removed: list[str]  # by an earlier one, which this finishes if it was stopped
    same_content: list[str]  # other videos, which stay, though their files had the very same bytes


def remove(
    store: Store | Location,
    ids: str | Iterable[str],
    *,
    dry_run: bool = False,
    on_plan: Callable[[Removal], None] | None = None,
) -> Removal:
    """Erases these videos' features from every file of a store, for good. Called again, it finishes.

    `on_plan` is called before anything is written, and may raise to stop there.
    """
    folder = store.folder if isinstance(store, Store) else Folder(store)
    writer, index = StoreWriter(folder, read_header(folder)), read_index(folder)
    wanted = ids_named([ids] if isinstance(ids, str) else ids, index.ids, str(folder))
    plan = _plan(index, wanted)
    if on_plan:
        on_plan(plan)
    if dry_run or not wanted:
        return plan
    while facts := _removals(index := index.refreshed(folder), wanted):
        writer.record(index.next_job, facts, has_removals=True)
    # A removal that was stopped may have written back a file after another had blanked the ids in its shard.
    finish_removals(writer, index, _shards_that_held(set(plan.already_removed), writer, index))
    writer.publish()
    return plan


def finish_removals(writer: StoreWriter, index: Index, also: Iterable[int] = ()) -> None:
    """Looks into every shard, since replaced rows and those of repeated attempts are in no record that holds."""
    if not (removed := removed_ids(index)):
        return
    shards = _shards_with_files(writer)
    is_suspect = in_parallel(lambda shard: _may_hold(removed, shard_ids(writer, shard)), shards)
    suspects = set(compress(shards, is_suspect))
    if repaired := _shards_with_files(writer, f"{SET_ASIDE}/"):  # a repair rebuilds ids, and sets files aside
        suspects |= repaired & _shards_that_held(removed, writer, index)
    raise_format(writer)
    writer.folder.delete_all(SUMMARIES)
    writer.folder.sweep()
    erase(writer, suspects.union(also), index)


def _may_hold(removed: set[str], ids: list[str] | None) -> bool:
    return ids is None or not removed.isdisjoint(ids)


def _shards_with_files(writer: StoreWriter, below: str = "") -> set[int]:
    """Whatever the log and the claims say."""
    return {shard for name in writer.layouts for shard in writer.numbers_in(f"{below}{name}/c")}


def _shards_that_held(ids: set[str], writer: StoreWriter, index: Index) -> set[int]:
    """Or may have, by the whole log, whatever ids they show now."""
    if not ids:
        return set()
    rows = (fact.row for fact in read_records(writer.folder, log_files(writer.folder)) if fact.id in ids)
    unused = _shards_with_files(writer) - writer.shards_in_use(index)
    return unused | {row // writer.shard_size for row in rows if row is not None}


def _plan(index: Index, wanted: set[str]) -> Removal:
    gone, columns = wanted & removed_ids(index), ["id", "content_hash"]
    contents = {content for video, content in index.values(columns) if video in wanted and content}
    twins = [video for video, content in index.values(columns, "stored") if content in contents and video not in wanted]
    return Removal(sorted(wanted - gone), sorted(gone), twins)


def _removals(index: Index, wanted: set[str]) -> list[Record]:
    """They keep what tells a later `extract` that it has found the same video."""
    facts: dict[str, Record] = {}
    blank = {"row": None, "shard": None, "checksums": None, "reason": None, "precision": None, "samples": 0}
    for record in index.find(wanted - removed_ids(index)):
        facts.setdefault(record.id, replace(record, status="removed", job=index.next_job, replaces=False, **blank))
    return list(facts.values())
