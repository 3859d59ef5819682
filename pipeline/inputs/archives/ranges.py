"""Parts of a file, in any file system, with no more read than is asked for."""

import errno
import io
import os

from framesift.pipeline.inputs.files import Source, storable
from framesift.schemas import FramesiftError
from framesift.schemas.io import locate, retried

PIECE = 2**23  # bytes to a request


class NoRangesError(FramesiftError):
    def __init__(self, url: str) -> None:
        super().__init__(f"The server of {storable(url)} doesn't send parts of a file. Download the archive first.")


class Window(io.BufferedIOBase):
    """A file up to `end`, to seek and read in. A read comes back short only there, and never for a failed transfer."""

    def __init__(self, file: Source, start: int = 0, end: int | None = None, ahead: int = 0) -> None:
        self.file, self.position, self.ahead = file, start, ahead
        self.end = file.size if end is None else min(end, file.size)
        self.held, self.held_from = b"", start

    def read(self, size: int | None = -1) -> bytes:
        stop = self.end if size is None or size < 0 else min(self.position + size, self.end)
        if stop <= self.position:
            return b""
        if self.position < self.held_from or stop > self.held_from + len(self.held):
            kept = self.held[self.position - self.held_from :] if self.position >= self.held_from else b""
            until = min(max(stop, self.position + self.wanted_ahead()), self.end)
            self.held, self.held_from = kept + _read(self.file, self.position + len(kept), until), self.position
        data = self.held[self.position - self.held_from : stop - self.held_from]
        self.position = stop
        return data

    def wanted_ahead(self) -> int:
        return self.ahead

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(offset + (0, self.position, self.end)[whence], 0)
        return self.position

    def tell(self) -> int:
        return self.position


@retried
def _read(file: Source, start: int, end: int) -> bytes:
    filesystem, path = locate(file.url)
    if file.url.startswith("http"):
        # From a server that ignores ranges, `cat_file` would take the whole archive into memory.
        with filesystem.open(path, size=file.size, cache_type="none") as opened:
            opened.seek(start)
            try:
                data = opened.read(end - start)
            except ValueError:
                raise NoRangesError(file.url) from None
    else:
        data = filesystem.cat_file(path, start=start, end=end)
    if len(data) != end - start:
        raise OSError(errno.EIO, f"the transfer gave {len(data):,} of {end - start:,} bytes")
    return data
