"""A video file in any file system: what a listing says of it, and its bytes."""

import errno
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from framesift.schemas.storage import locate, redact, retried
from framesift.schemas.threads import in_parallel

DIGEST = "digest:"  # a version that is equal only for equal content


class SourceFile(NamedTuple):
    url: str  # may hold credentials, so it is never stored or shown
    size: int
    version: str


def storable(text: str) -> str:
    """Without credentials, and with a name's non-UTF-8 bytes spelled out."""
    return redact(text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace"))


def from_storable(text: str) -> str:
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda match: os.fsdecode(bytes.fromhex(match[1])), text)


def from_stat(path: str, status: os.stat_result) -> SourceFile:
    return SourceFile(path, status.st_size, f"mtime:{status.st_mtime_ns}")


def from_details(url: str, details: dict[str, Any]) -> SourceFile:
    # A web server's ETag is often just a time and a size.
    digest = None if url.startswith("http") else details.get("md5Hash") or details.get("ETag")
    keys = ("ETag", "etag", "mtime", "LastModified", "last_modified", "Last-Modified", "created")
    changed = next((details[key] for key in keys if details.get(key)), "")
    version = DIGEST + digest.strip('"') if digest else f"tag:{changed}"
    return SourceFile(url, details.get("size") or 0, version)


@retried
def describe(url: str) -> SourceFile:
    if "://" not in url:
        return from_stat(url, os.stat(url))
    filesystem, path = locate(url)
    return from_details(url, filesystem.info(path))


def describe_all(urls: Sequence[str]) -> list[SourceFile | None]:
    """None for each that isn't a file."""

    def attempt(url: str) -> SourceFile | None:
        try:
            return describe(url) if "://" in url or os.path.isfile(url) else None
        except FileNotFoundError:
            return None

    return in_parallel(attempt, urls) if any("://" in url for url in urls) else list(map(attempt, urls))


@contextmanager
def fetched(url: str) -> Iterator[tuple[str, str]]:
    """A local path with the file's bytes, and their SHA-256. Any failure here is the storage's, not the video's."""
    if "://" in url:
        with tempfile.NamedTemporaryFile(prefix="framesift-", suffix=PurePosixPath(redact(url)).suffix[:16]) as copy:
            filesystem, path = locate(url)
            filesystem.get_file(path, copy.name)
            yield copy.name, _sha256(copy.name)
        return
    before = describe(url)
    try:
        yield url, _sha256(url)
    finally:
        if describe(url) != before:
            raise OSError(errno.EAGAIN, "the file changed while it was being read")


@retried
def content_hash(url: str) -> str:
    with fetched(url) as (_, digest):
        return digest


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
