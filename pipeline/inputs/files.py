"""A file in any file system: what a listing says of it, and its bytes."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from framesift.pipeline.inputs.footage import Footage
from framesift.schemas.io import details_of, fetch, in_parallel, locate, redact, retried, scratch_folder, sha256_of

DIGEST = "digest:"  # a version that is equal only for equal content
NO_FILE = "none"  # the version of a video whose file is gone, and whose features in an earlier store are enough


class Source(NamedTuple):
    url: str  # may hold credentials, so it is never stored or shown
    size: int
    version: str  # empty when nothing but its bytes tells whether it has changed


class Content(NamedTuple):
    """A record's fields of these names. They must come from one read, or a version could vouch for other bytes."""

    size: int
    version: str
    content_hash: str


def storable(text: str) -> str:
    """Without credentials, and with a name's non-UTF-8 bytes spelled out."""
    return redact(text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace"))


def from_storable(text: str) -> str:
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda match: os.fsdecode(bytes.fromhex(match[1])), text)


def map_for(urls: Iterable[str]) -> Callable[..., Iterable[Any]]:
    """The map to look at these with. Threads hide a server's delays, but only slow a disk down."""
    return in_parallel if any("://" in url for url in urls) else map


def from_stat(path: str, status: os.stat_result) -> Source:
    # Anyone can set a file's modification time back, as `cp -p` does. Its change time and inode give that away.
    return Source(path, status.st_size, f"stat:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}")


def from_details(url: str, details: dict[str, Any]) -> Source:
    # A web server's ETag is often just a time and a size.
    digest = None if url.startswith("http") else details.get("md5Hash") or details.get("ETag")
    keys = ("ETag", "etag", "mtime", "LastModified", "last_modified", "Last-Modified", "created")
    changed = next((f"tag:{details[key]}" for key in keys if details.get(key)), "")
    return Source(url, details.get("size") or 0, DIGEST + digest.strip('"') if digest else changed)


def describe_file(url: str) -> Source | None:
    """None when there is no such file. Storage that can't say raises."""
    if "://" not in url:
        with suppress(OSError):  # preparing to retry takes longer than all else that a list's line costs
            return _describe_once(url)
    return retried(_describe_once)(url)


def _describe_once(url: str) -> Source | None:
    try:
        if "://" not in url:
            return from_stat(url, status) if stat.S_ISREG((status := os.stat(url)).st_mode) else None
        return from_details(url, details) if (details := details_of(url))["type"] == "file" else None
    except (FileNotFoundError, NotADirectoryError):
        return None


@retried
def list_remote(folder: str, pattern: str | None = None, depth: int | None = None) -> list[Source]:
    """The files below a bucket's folder, or those that a glob matches there."""
    filesystem, base = locate(folder)
    listed = filesystem.glob(locate(pattern)[1], detail=True) if pattern else filesystem.find(base, depth, detail=True)
    return [
        from_details(f"{folder.rstrip('/')}/{path.removeprefix(base).lstrip('/')}", details)
        for path, details in listed.items()
        if details["type"] == "file" and not path.endswith("/")
    ]


@contextmanager
def fetched_file(url: str) -> Iterator[tuple[Footage, Content]]:
    """The file's bytes on this machine, and what they are. Any failure here is the storage's, not the video's."""
    if "://" in url:
        with scratch_folder() as scratch:
            copy = str(scratch / f"video{PurePosixPath(redact(url)).suffix[:16]}")
            file = from_details(url, fetch(url, copy))
            yield Footage(copy), Content(file.size, version_after_reading(file), sha256_of(copy))
        return
    file = from_stat(url, os.stat(url))
    try:
        yield Footage(url), Content(file.size, file.version, sha256_of(url))
    finally:
        if from_stat(url, os.stat(url)) != file:
            raise changed()


def version_after_reading(file: Source) -> str:
    """The version that vouches for what was read since the file was described. Raises if it has changed meanwhile."""
    if describe_file(file.url) == file:
        return file.version
    if "://" not in file.url or file.version.startswith(DIGEST):
        raise changed(file.url)
    return ""  # behind a load balancer, each answer may have another tag


def refused(reason: str, size: int, version: str) -> tuple[Footage, Content]:
    """For a source that is known to be no good without decoding it. It stays the same until its reason changes."""
    return Footage("", refusal=reason), Content(size, version, hashlib.sha256(reason.encode()).hexdigest())


def changed(url: str | None = None) -> OSError:
    return OSError(errno.EAGAIN, "the file changed while it was being read", url and storable(url))
