"""A folder of pictures as a source. Its URL is the folder's, then its rate: `frames/cat#fps=30`."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from framesift.pipeline.inputs.archives.members import archive_around, list_archive, member_source, read_member
from framesift.pipeline.inputs.archives.places import Listing, split_version
from framesift.pipeline.inputs.files import DIGEST, Content, Source, changed, from_stat, list_remote, refused, storable
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.frame_folders.order import frames_in_order, is_frame
from framesift.pipeline.inputs.frame_folders.rates import check_rate, rate_of, without_rate
from framesift.pipeline.inputs.suffixes import path_and_query, suffix_of
from framesift.schemas import BadVideoError
from framesift.schemas.io import ahead, retried, scratch_folder
from framesift.schemas.io.files import check_received, locate

MAX_PICTURE_BYTES = 2**29
INCOMPLETE = "its archive is cut short or damaged, so pictures may be missing; copy or download the archive again"


class FrameFolder:
    """What one listing of the folder shows. For one in an archive, that may be at hand already."""

    def __init__(self, url: str, listed: tuple[Source, str, Listing] | None = None) -> None:
        folder = without_rate(url)
        if not listed and (around := archive_around("/".join(path_and_query(folder)))):
            listed = (*around, list_archive(around[0]))
        if listed:
            archive, inner, listing = listed
            files, problem = _members_in(archive, inner, listing), INCOMPLETE if listing.problem else ""
        else:
            archive, files, problem = None, _files_in(folder), ""
        try:
            names = frames_in_order(files)
        except BadVideoError as error:
            names, problem = sorted(filter(is_frame, files)), storable(str(error))
        self.archive, self.problem = archive, problem
        self.pictures = {name: files[name] for name in names}
        self.source = Source(url, sum(file.size for file in self.pictures.values()), self._version(rate_of(url)))

    def _version(self, rate: float | None) -> str:
        versions = [file.version for file in self.pictures.values()]
        if not all([self.archive.version] if self.archive else versions):
            return ""
        kind = DIGEST if all(version.startswith(DIGEST) for version in versions) else "pictures:"
        return kind + hashlib.sha256(repr((rate, list(self.pictures), versions)).encode()).hexdigest()[:32]


def describe_folder(url: str) -> Source | None:
    return folder.source if (folder := FrameFolder(url)).pictures else None


@contextmanager
def fetched_folder(url: str) -> Iterator[tuple[Footage, Content]]:
    """Its content is its rate and its pictures in order, whatever they are called."""
    check_rate(rate := rate_of(url) or 0)
    if not (folder := FrameFolder(url)).pictures:
        raise FileNotFoundError(errno.ENOENT, "no numbered pictures are there", storable(without_rate(url)))
    _, size, version = folder.source
    with scratch_folder() as scratch:
        try:
            if folder.problem:
                raise BadVideoError(folder.problem)
            digest = _write(reel := str(scratch / "video.mov"), folder, rate)
            found = Footage(reel), Content(size, version, digest)
        except BadVideoError as error:
            found = refused(str(error), size, version)
        if FrameFolder(url).source != folder.source:
            raise changed()
        yield found


def _write(reel: str, folder: FrameFolder, rate: float) -> str:
    """Returns the content's hash."""
    from framesift.pipeline.inputs.frame_folders.reel import NotAllJpegError, write_reel

    def attempt(is_mixed: bool) -> str:
        digest = hashlib.sha256(f"{rate} frames a second".encode())
        write_reel(reel, _pictures_of(folder, digest.update), rate, is_mixed)
        return digest.hexdigest()

    with suppress(NotAllJpegError):
        return attempt(is_mixed=any(suffix_of(name) not in ("jpg", "jpeg") for name in folder.pictures))
    return attempt(is_mixed=True)


def _pictures_of(folder: FrameFolder, on_bytes: Callable[[bytes], None]) -> Iterator[tuple[str, bytes]]:
    read, files = partial(_read, folder.archive), folder.pictures.items()
    pictures = ahead(read, files, 8) if "://" in folder.source.url else map(read, files)
    for name, data in pictures:
        on_bytes(len(data).to_bytes(8))
        on_bytes(data)
        yield name, data


def _read(archive: Source | None, named: tuple[str, Source]) -> tuple[str, bytes]:
    name, picture = storable(named[0]), named[1]
    try:
        if picture.size > MAX_PICTURE_BYTES:
            raise BadVideoError(f"it is over {MAX_PICTURE_BYTES // 2**20} MiB; scale it down")
        if archive and (place := split_version(picture.version)[1]):
            return name, read_member(archive, place)
    except BadVideoError as error:
        raise BadVideoError(f"its picture {name} can't be used: {error}") from None
    if "://" in picture.url:
        data = _download(picture) if picture.size else b""
    else:
        with open(picture.url, "rb", buffering=0) as file:
            data = file.readall()
    check_received(len(data), {"size": picture.size})
    return name, data


@retried
def _download(picture: Source) -> bytes:
    filesystem, path = locate(picture.url)
    return filesystem.cat_file(path, start=0, end=picture.size)  # with no range, s3fs first asks for the size


def _members_in(archive: Source, folder: str, listing: Listing) -> dict[str, Source]:
    names = listing.by_folder.get(folder, ())
    return {name.rpartition("/")[2]: member_source(archive, name, listing.members[name]) for name in names}


def _files_in(folder: str) -> dict[str, Source]:
    if folder.startswith("http"):
        return {}  # a web server lists nothing
    if "://" in folder:
        return {file.url.rpartition("/")[2]: file for file in list_remote(folder, depth=1)}
    files = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                files[entry.name] = from_stat(entry.path, entry.stat())
            elif not os.path.exists(entry.path):  # a broken link must fail the video, and not just be a gap in it
                files[entry.name] = Source(entry.path, 0, "")
    return files
