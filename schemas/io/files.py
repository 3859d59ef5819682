"""Finding and reading one file, in any file system."""

import errno
import hashlib
import os
from pathlib import Path
from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.implementations.local import LocalFileSystem

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.locations import Location, absolute, redact
from framesift.schemas.io.retries import explain, retried

EXTRAS = {"gs": "gcp", "gcs": "gcp", "s3": "s3", "s3a": "s3"}
STALL_SECONDS = 30.0  # of silence from a server; a request that stalls is tried twice
DISK = LocalFileSystem()  # finding it anew takes as long as a small read


def locate(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    url = absolute(location)
    if "://" not in url:
        return DISK, url  # fsspec would read the "::" in a file's name as a chain of URLs
    protocol = url.partition("://")[0]
    try:
        return _remote(protocol, url)
    except ImportError as error:
        fix = f"install framesift[{EXTRAS[protocol]}]" if protocol in EXTRAS else str(error)
        raise FramesiftError(f"{protocol}:// needs another package: {fix}") from error
    except ValueError as error:
        raise FramesiftError(f"Can't open {redact(url)}: {error}") from error


def details_of(location: Location) -> dict[str, Any]:
    """What the storage says of a file or folder. FileNotFoundError means that it isn't there, and nothing else."""
    filesystem, path = locate(location)
    try:
        return filesystem.info(os.path.realpath(path) if isinstance(filesystem, LocalFileSystem) else path)
    except NotADirectoryError as error:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from error
    except FileNotFoundError as error:
        # fsspec reports every failure of a web server as a missing file.
        cause, status = error.__cause__, http_status(error)
        if cause is None or status in (404, 410) or not path.startswith(("http://", "https://")):
            raise
        if isinstance(cause, TimeoutError):
            raise TimeoutError(errno.ETIMEDOUT, "the server gives no answer", redact(path)) from None
        problem = f"the server answers with status {status}" if status else explain(cause)
        raise OSError(errno.EACCES if status in (401, 403) else errno.EIO, problem, redact(path)) from None


@retried
def kind_of(location: Location) -> str | None:
    """Either "file", "directory" or "other"; None when nothing is there."""
    try:
        return details_of(location)["type"]
    except FileNotFoundError:
        return None


def exists(location: Location) -> bool:
    return kind_of(location) is not None


def fetch(url: str, target: str | Path, callback: Callback = DEFAULT_CALLBACK) -> dict[str, Any]:
    """Downloads a whole file, and returns its details from just before."""
    details = details_of(url)
    filesystem, path = locate(url)
    filesystem.get_file(path, str(target), callback=callback)
    check_received(os.path.getsize(target), details)
    return details


@retried
def read_file(file: Location, limit: int) -> bytes | None:
    """A user's table or recipe, whole. None when it has more than `limit` bytes."""
    details = details_of(file)
    if (details.get("size") or 0) > limit:
        return None
    filesystem, path = locate(file)
    data = filesystem.cat_file(path)
    check_received(len(data), details)
    return data


def sha256_of(file: Location) -> str:
    (filesystem, path), digest = locate(file), hashlib.sha256()
    with filesystem.open(path) as opened:
        while piece := opened.read(2**18):
            digest.update(piece)
        check_received(opened.tell(), {"size": opened.size})
    return digest.hexdigest()


def check_received(received: int, details: dict[str, Any]) -> None:
    """A response with no length may end anywhere and look whole. A compressed object arrives in another size."""
    if received < (details.get("size") or 0) and not details.get("contentEncoding"):
        raise OSError(errno.EIO, f"the transfer ended after {received:,} of {details['size']:,} bytes")


def http_status(error: BaseException) -> int | None:
    """Of the answer that fsspec or s3fs made this error from."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error.__cause__, "status", None)


def _remote(protocol: str, url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    options: dict[str, Any] = {"use_listings_cache": False}  # a cached listing would hide other jobs' commits
    if protocol in ("http", "https"):
        import aiohttp

        # By default aiohttp ignores https_proxy, and ends any download after five minutes, stalled or not.
        patience = aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
        options["client_kwargs"] = {"trust_env": True, "timeout": patience}
    if protocol in ("gs", "gcs") and "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" not in os.environ:
        # gcsfs's default class asks for a bucket's type over gRPC, which hangs after a fork, as in a DataLoader.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem(**options), GCSFileSystem._strip_protocol(url)
    return fsspec.url_to_fs(url, **options)
