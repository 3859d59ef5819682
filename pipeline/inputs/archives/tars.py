"""Tar files. They have no index, so listing one goes from header to header."""

import tarfile
import zlib
from typing import BinaryIO, cast

from framesift.pipeline.inputs.archives.places import Listing, MisplacedError, Place, tidy
from framesift.pipeline.inputs.archives.ranges import Window
from framesift.pipeline.inputs.files import Source

MAX_HEADER = 2**17  # bytes; tarfile would read whatever a header claims to need
MAX_PADDING = 2**20  # zeros after the last member. More of them are space that a download never filled.
COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def list_tar(archive: Source) -> Listing:
    listing, headers = Listing(), _Headers(archive)
    try:
        while _list_to_end_mark(headers, listing):  # `cat` can join tars, end marks and all
            pass
    except (tarfile.TarError, ValueError, IndexError, RecursionError):
        headers.seek(0)
        if headers.good_until:
            listing.problem = f"it is cut short or damaged at byte {headers.good_until:,}; copy or download it again"
        elif headers.read(8).startswith(COMPRESSED_STARTS):
            listing.problem = "it is compressed as a whole, so it can't be read in place; decompress it to a plain tar"
        else:
            listing.problem = "it is not a tar file, or its start is damaged"
    return listing


def open_in_tar(window: Window, place: Place) -> BinaryIO:
    if zlib.crc32(window.read(place.end - place.size - place.start)) != place.check:
        raise MisplacedError
    return cast(BinaryIO, window)


class _Headers(Window):
    good_until = 0

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= MAX_HEADER:
            raise tarfile.ReadError
        return super().read(size)

    def wanted_ahead(self) -> int:
        """A header with a long name, in one request. After a large member, also the small ones that describe it."""
        leap = self.position - self.held_from - len(self.held)
        return min(1 + 3 * tarfile.BLOCKSIZE + max(leap, 0) // 32, 2**15)

    def checksum(self, start: int, end: int) -> int:
        self.seek(start)
        return zlib.crc32(self.read(end - start))


def _list_to_end_mark(headers: _Headers, listing: Listing) -> bool:
    """Says whether more follows, and leaves `headers` there."""
    # tarfile takes a bad header or a cut for the end, and says nothing.
    tar = tarfile.TarFile(fileobj=cast(BinaryIO, headers), encoding="utf-8")
    first = headers.good_until
    while entry := tar.next():
        if entry.size < 0 or tar.offset <= headers.good_until:
            raise tarfile.ReadError
        headers.good_until = min(tar.offset, headers.end)
        tar.members.clear()  # type: ignore[attr-defined]
        if entry.islnk() and (target := listing.members.get(tidy(entry.linkname))):
            listing.add(entry.name, target)
        elif entry.isreg():
            end = entry.offset_data + entry.size
            form = "sparse" if entry.issparse() else "cut" if end > headers.end else "tar"
            check = headers.checksum(entry.offset, entry.offset_data) if form == "tar" else 0
            listing.add(entry.name, Place(form, entry.size, entry.offset, end, check))
        elif not entry.isdir():
            listing.skipped["links in an archive"] += 1
    start = position = headers.seek(tar.offset)
    while position - start <= MAX_PADDING and (piece := headers.read(2**14)):
        if rest := piece.lstrip(b"\0"):
            position += (len(piece) - len(rest)) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
            if position - start < 2 * tarfile.BLOCKSIZE or headers.good_until == first:
                raise tarfile.ReadError
            return bool(headers.seek(position))
        position += len(piece)
    if position == start or position < headers.end:
        raise tarfile.ReadError
    return False
