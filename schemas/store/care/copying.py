"""`copy`: a new store from the features of others."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, chain, islice

from msgspec.structs import replace

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io import Folder, Location, Shelf, ahead, in_batches, in_order
from framesift.schemas.store.care.id_lists import read_ids
from framesift.schemas.store.care.listing import ids_named
from framesift.schemas.store.care.merging import Merge
from framesift.schemas.store.care.transfer import make_file
from framesift.schemas.store.header import Header, create_header, find_header
from framesift.schemas.store.index import read_index
from framesift.schemas.store.reader import Store, as_store, open_store
from framesift.schemas.store.records import Record
from framesift.schemas.store.writing.extent import grow
from framesift.schemas.store.writing.writer import StoreWriter

ORIGINS = ".copied-from"  # names the stores, so that a stopped copy is told from a store that was meant as one of them


def copy(
    stores: Store | Location | Iterable[Store | Location],
    new: Location,
    *,
    only: Location | Iterable[str] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Store:
    """Merges stores into a new one, without the bytes that they no longer use. Called again, it resumes.

    `only` is ids, or a file that lists them. Nothing is written unless the stores agree on the recipe and on each id.
    """
    sources = list(map(as_store, [stores] if isinstance(stores, Store | str | os.PathLike) else stores))
    folder = Folder(new)
    header = _header_for(sources, folder)
    wanted = None
    if only is not None:
        names = read_ids(only) if isinstance(only, str | os.PathLike) else only
        places = " or ".join(str(source.folder) for source in sources)
        wanted = ids_named(names, lambda: chain.from_iterable(source.index.ids() for source in sources), places)
    merge = Merge(sources, folder, wanted)

    folder.write(ORIGINS, _origins(sources))
    writer = StoreWriter(folder, find_header(folder) or create_header(folder, header))
    grow(writer)
    # The later job wins, so these come in the order in which they can follow each other in a store.
    _record(writer, merge.removed, has_removals=True)
    _copy_features(sources, merge.features, writer, on_progress)
    _record(writer, merge.rejected)
    _record(writer, merge.pending)
    writer.publish()
    return open_store(new)


def _header_for(sources: Sequence[Store], new: Folder) -> Header:
    if not sources:
        raise UsageError("Give STORE... NEW.")
    first = sources[0]
    for source in sources:
        if f"{_real(new)}/".startswith(f"{_real(source.folder)}/"):
            raise UsageError(f"A copy goes into a new store, outside {source.folder}. Name another place for it.")
        if differences := first.recipe.differences(source.recipe):
            lines = "".join(f"\n  {line}" for line in differences)
            raise FramesiftError(
                f"{first.folder} and {source.folder} were made with different recipes:{lines}\n"
                "One store has one recipe. Regenerate one of them with `framesift extract --from`, from its videos."
            )
    header = find_header(new)
    if header and (new.read_if_present(ORIGINS) != _origins(sources) or header.recipe.differences(first.recipe)):
        raise FramesiftError(f"{new} is a store already, and no copy of just these. Name a new store last.")
    return header or first.header


def _origins(sources: Sequence[Store]) -> bytes:
    return os.fsencode("\n".join(sorted({_real(source.folder) for source in sources})))


def _real(folder: Folder) -> str:
    return os.path.realpath(folder.url) if folder.is_local else str(folder)


def _record(writer: StoreWriter, facts: Shelf[Record], has_removals: bool = False) -> None:
    while facts:
        job = read_index(writer.folder).next_job
        if writer.record(job, map(partial(replace, job=job), facts), has_removals):
            return


def _copy_features(
    sources: Sequence[Store],
    videos: Shelf[tuple[int, Record]],
    writer: StoreWriter,
    on_progress: Callable[[int, int], None] | None,
) -> None:
    if not videos:
        return
    ordered = Shelf(in_order(videos, lambda video: (video[0], video[1].row)))
    needed = math.ceil(len(videos) / writer.shard_size)
    while True:
        index = writer.publish()
        job, shards = index.next_job, list(islice(writer.free_shards(index), needed))
        planned = (Record(video.id, "pending", video.source, video.size, video.version, job) for _, video in ordered)
        if writer.record(job, planned):
            break
    grow(writer, shards[-1] + 1)

    def copy_shard(task: tuple[int, list[tuple[int, Record]]]) -> int:
        shard, some = task
        origins = {video.id: sources[origin] for origin, video in some}
        writer.commit_files(job, shard, [video for _, video in some], partial(make_file, writer, origins))
        return len(some)

    tasks = zip(shards, in_batches(ordered, writer.shard_size), strict=True)
    for done in accumulate(ahead(copy_shard, tasks, 2 if writer.has_timelines else 4)):
        if on_progress:
            on_progress(done, len(videos))
