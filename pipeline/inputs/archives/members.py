"""An archive's member as a source. Its URL is the archive's, then its name: `shard.tar/clips/cat.mp4`."""

import errno
import hashlib
import io
import os
import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO

from framesift.pipeline.inputs.archives.places import REFUSALS, Listing, MisplacedError, Place, split_version, tidy
from framesift.pipeline.inputs.archives.ranges import PIECE, NoRangesError, Window
from framesift.pipeline.inputs.archives.tars import list_tar, open_in_tar
from framesift.pipeline.inputs.archives.zips import list_zip, open_in_zip
from framesift.pipeline.inputs.files import (
    Content,
    Source,
    changed,
    describe_file,
    fetched_file,
    refused,
    storable,
    version_after_reading,
)
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.suffixes import VIDEO_SUFFIXES, path_and_query, suffix_of
from framesift.schemas import BadVideoError
from framesift.schemas.io import scratch_folder

ARCHIVE_END = re.compile(r"\.(?:tar|zip)(?=/)", re.IGNORECASE)
KEPT_LISTINGS = 32


def archive_paths(url: str) -> list[tuple[str, str]]:
    """Each archive and name that the URL could mean. It may mean none of them, since a folder can be called x.tar."""
    if not ARCHIVE_END.search(url):
        return []
    path, query = path_and_query(url)
    below_host = path.find("/", path.find("://") + 3) if "://" in path else 0
    return [(path[: end.end()] + query, tidy(path[end.end() :])) for end in ARCHIVE_END.finditer(path, below_host)]


def archive_around(url: str, describe: Callable[[str], Source | None] = describe_file) -> tuple[Source, str] | None:
    """The file that the URL leads into, and the name in it."""
    return next(((archive, name) for outer, name in archive_paths(url) if (archive := describe(outer))), None)


def is_member(file: Source) -> bool:
    return split_version(file.version)[1] is not None


def member_source(archive: Source, name: str, place: Place) -> Source:
    path, query = path_and_query(archive.url)
    return Source(f"{path}/{name}{query}", place.size, place.within(archive.version))


def list_archive(archive: Source) -> Listing:
    """Reads only headers, and is kept for the next member. Damage is in the result, and failed storage raises."""
    lock, kept = _slot_for(archive) if archive.version else (threading.Lock(), [])
    with lock:  # one thread lists while the others wait
        if not kept:
            kept.append(_list(archive))
        return kept[0]


def describe_members(urls: Sequence[str], listed: str = "") -> list[Source | None]:
    """Each archive is asked about once. A URL that turns out to be an ordinary file's is described too."""
    describe, listing_of = cache(describe_file), cache(list_archive)

    def source_of(url: str) -> Source | None:
        found = _look_up(url, listed, describe, listing_of)
        return member_source(*found)._replace(url=url) if found else describe_file(url)

    return list(map(source_of, urls))


@contextmanager
def fetched_member(url: str, listed: str) -> Iterator[tuple[Footage, Content]]:
    """A copy of this member alone, under a name of our own."""
    with scratch_folder() as scratch:
        copy = scratch / (f"video.{suffix_of(url)}" if suffix_of(url) in VIDEO_SUFFIXES else "video.bin")
        is_file = listed and not split_version(listed)[1]  # in a folder that is called like an archive
        if not is_file and (found := _fetch(url, listed, copy)):
            yield found
            return
    if not (is_file or describe_file(url)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), storable(url))
    with fetched_file(url) as found:
        yield found


def read_member(archive: Source, place: Place) -> bytes:
    """For a small one. The caller makes sure that the archive has not changed, before it blames the member."""
    if place.form in REFUSALS:
        raise BadVideoError(REFUSALS[place.form])
    try:
        _copy(archive, place, copy := io.BytesIO())
    except MisplacedError:
        raise BadVideoError(REFUSALS["damaged"]) from None
    return copy.getvalue()


def _fetch(url: str, listed: str, copy: Path) -> tuple[Footage, Content] | None:
    describe = cache(describe_file)
    version, place = split_version(listed)
    around = archive_around(url, describe) if place and place.form not in REFUSALS else None
    archive = around[0] if around else None
    if place and archive and not (version and version == archive.version):
        # It may well be where it was, as in an archive that is being added to, or one that has no steady version.
        with suppress(MisplacedError), copy.open("wb") as file:
            digest = _copy(archive, place, file)
            version_after_reading(archive)
            return Footage(str(copy)), Content(place.size, "", digest)
    if not (found := _look_up(url, listed, describe, list_archive)):
        return None
    archive, _, place = found
    reason, digest = REFUSALS.get(place.form), ""
    if not reason:
        try:
            with copy.open("wb") as file:
                digest = _copy(archive, place, file)
        except MisplacedError:
            if describe_file(archive.url) != archive:
                raise changed(archive.url) from None
            reason = REFUSALS["damaged"]
    version = version_after_reading(archive) and place.within(archive.version)
    if reason:
        return refused(reason, place.size, version)
    return Footage(str(copy)), Content(place.size, version, digest)


def _look_up(
    url: str, listed: str, describe: Callable[[str], Source | None], listing_of: Callable[[Source], Listing]
) -> tuple[Source, str, Place] | None:
    """A web server may show a folder called x.tar as a page, or refuse it. Its files are no members."""
    try:
        if not (around := archive_around(url, describe)):
            return None
        (archive, name), (version, place) = around, split_version(listed)
        if place and version and version == archive.version:
            return archive, name, place
        listing = listing_of(archive)
    except (PermissionError, NoRangesError):
        with suppress(OSError):
            if describe_file(url):
                return None
        raise
    if place := listing.members.get(name):
        return archive, name, place
    return (archive, name, Place("lost", 0)) if listing.problem and not describe_file(url) else None


def _copy(archive: Source, place: Place, copy: BinaryIO) -> str:
    """Returns the SHA-256 of the member, which is that of the same file outside an archive."""
    window, digest = Window(archive, place.start, place.end, PIECE), hashlib.sha256()
    try:
        member = (open_in_tar if place.form == "tar" else open_in_zip)(window, place)
        while piece := member.read(2**20):
            digest.update(piece)
            copy.write(piece)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise MisplacedError from error
    if copy.tell() != place.size:
        raise MisplacedError
    return digest.hexdigest()


def _list(archive: Source) -> Listing:
    if not archive.size and archive.url.startswith("http"):
        raise NoRangesError(archive.url)
    listing = (list_zip if suffix_of(archive.url) == "zip" else list_tar)(archive)
    version_after_reading(archive)  # one that is being written is not damaged
    if "://" in archive.url:  # where a ? would start a query, which is never stored
        listing.members = {name.replace("?", "%3F"): place for name, place in listing.members.items()}
    return listing


@lru_cache(KEPT_LISTINGS)
def _slot_for(archive: Source) -> tuple[threading.Lock, list[Listing]]:
    return threading.Lock(), []
