"""Files that are whole or absent, on a disk or in a bucket."""

import errno
import fcntl
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import tenacity
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.implementations.local import LocalFileSystem

from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io.scratch import clear_abandoned
from framesift.schemas.io.threads import in_parallel

Location = str | os.PathLike[str]

TEMPORARY_PREFIX = ".framesift-"
EXTRAS = {"gs": "gcp", "gcs": "gcp", "s3": "s3", "s3a": "s3"}
HALF_WRITTEN = re.compile(re.escape(TEMPORARY_PREFIX) + "[0-9a-f]{32}")
PROBE = ".exclusive"
STALL_SECONDS = 30.0  # of silence from a server; a request that stalls is tried twice
CLIENT_PACKAGES = ("aiohttp", "botocore", "aiobotocore", "s3fs", "gcsfs", "google", "fsspec")
LASTING_ERRORS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def is_passing(error: BaseException) -> bool:
    """Each cloud client has its own exception types, so this lists what is *not* worth another try."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG):
        return False
    return isinstance(error, Exception) and not isinstance(error, (FramesiftError, *LASTING_ERRORS))


def _has_tried_enough(state: tenacity.RetryCallState) -> bool:
    has_stalled = state.outcome is not None and isinstance(state.outcome.exception(), TimeoutError)
    return state.attempt_number >= (2 if has_stalled else 5)


retried = tenacity.retry(
    retry=tenacity.retry_if_exception(is_passing),
    wait=tenacity.wait_exponential_jitter(0.2, jitter=0.2),
    stop=_has_tried_enough,
    reraise=True,
)


def redact(text: str) -> str:
    """Drops the user name, password and query of a URL, since any of them may be a credential.

    A query may hold anything, so in a message the rest of its line goes too.
    """
    if "://" not in text:
        return text
    text = re.sub(r"(?<=://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@", "", text)  # a secret key may have a / in it
    return re.sub(r"(https?://[^\n?]*)\?\S.*|(://[^\n?]*)\?[\w.-]+=.*", r"\1\2", text)


def is_storage_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in CLIENT_PACKAGES


def explain(error: BaseException) -> str:
    """One line for a person, with no credentials in it."""
    if isinstance(error, OSError) and error.strerror:
        return redact(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    if isinstance(error, FramesiftError):
        return redact(str(error))
    if isinstance(error, TimeoutError):
        return "the server stopped answering"
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))


def absolute(location: Location) -> str:
    """A URL or absolute path that means the same from any working directory."""
    text = os.fspath(location).removeprefix("file://")
    if "\0" in text:
        raise UsageError(f"{redact(text)!r} can't be a path, because it has a NUL character in it.")
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def locate(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    url = absolute(location)
    if "://" not in url:
        return LocalFileSystem(), url  # fsspec would read the "::" in a file's name as a chain of URLs
    protocol = url.partition("://")[0]
    try:
        return _remote(protocol, url)
    except ImportError as error:
        fix = f"install framesift[{EXTRAS[protocol]}]" if protocol in EXTRAS else str(error)
        raise FramesiftError(f"{protocol}:// needs another package: {fix}") from error
    except ValueError as error:
        raise FramesiftError(f"Can't open {redact(url)}: {error}") from error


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


def details_of(location: Location) -> dict[str, Any]:
    """What the storage says of a file or folder. FileNotFoundError means that it isn't there, and nothing else."""
    filesystem, path = locate(location)
    try:
        return filesystem.info(os.path.realpath(path) if isinstance(filesystem, LocalFileSystem) else path)
    except NotADirectoryError as error:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from error
    except FileNotFoundError as error:
        # fsspec reports every failure of a web server as a missing file.
        cause, status = error.__cause__, _http_status(error)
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
    _check_received(os.path.getsize(target), details)
    return details


def _check_received(received: int, details: dict[str, Any]) -> None:
    """A response with no length may end anywhere and look whole. A compressed object arrives in another size."""
    if received < (details.get("size") or 0) and not details.get("contentEncoding"):
        raise OSError(errno.EIO, f"the transfer ended after {received:,} of {details['size']:,} bytes")


def _http_status(error: BaseException) -> int | None:
    """Of the answer that fsspec or s3fs made this error from."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error.__cause__, "status", None)


class Folder:
    """A folder or bucket prefix. A write is durable when it returns, and no reader sees part of one."""

    def __init__(self, location: Location) -> None:
        self.url = absolute(location).rstrip("/") or "/"
        self.is_local = "://" not in self.url

    def __str__(self) -> str:
        return redact(self.url)

    def locate(self, name: str = "") -> tuple[fsspec.AbstractFileSystem, str]:
        # Looked up on each call: cloud clients don't survive a fork, and fsspec keeps one for each process.
        return locate(f"{self.url}/{name}" if name else self.url)

    @retried
    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        filesystem, path = self.locate(name)
        return filesystem.cat_file(path, start=start, end=end)

    @retried
    def size_of(self, name: str) -> int:
        filesystem, path = self.locate(name)
        return filesystem.size(path)

    @retried
    def read_whole(self, name: str) -> bytes:
        """For a file with no checksum of its own to show that a read came back short."""
        filesystem, path = self.locate(name)
        data = filesystem.cat_file(path)
        _check_received(len(data), filesystem.info(path))
        return data

    def has(self, name: str) -> bool:
        """By reading a byte: asked in any other way about a missing file, cloud clients list its folder."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.read(name, 0, 1) is not None
        return False

    def read_if_present(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_many(self, names: Iterable[str]) -> list[bytes | None]:
        if self.is_local:
            return [self.read_if_present(name) for name in names]
        return in_parallel(self.read_if_present, names)

    @retried
    def names(self, subfolder: str = "") -> list[str]:
        filesystem, path = self.locate(subfolder)
        try:
            found = os.listdir(path) if self.is_local else filesystem.ls(path, detail=False)
        except FileNotFoundError:
            return []
        # Some tools mark a bucket's folder with an empty object of the folder's own name.
        names = (entry.rpartition("/")[2] for entry in found if entry.rstrip("/") != path)
        return sorted(name for name in names if name and not name.startswith("."))

    @retried
    def size(self) -> int:
        filesystem, path = self.locate()
        files = filesystem.find(path, detail=True)
        return sum(details["size"] for details in files.values())

    @retried
    def write(self, name: str, data: bytes) -> None:
        self._put(name, data, exclusive=False)

    @retried
    def create(self, name: str, data: bytes) -> bool:
        """Writes only if the name is free. Says whether it now holds this data."""
        try:
            self._put(name, data, exclusive=True)
        except OSError as error:
            if not isinstance(error, FileExistsError) and _http_status(error) != 412:
                raise
            # The file may be our own, from a request that was repeated because its answer got lost.
            return self.read(name) == data
        return True

    @retried
    def delete(self, name: str) -> None:
        filesystem, path = self.locate(name)
        with suppress(FileNotFoundError):
            filesystem.rm_file(path)

    def check_creates_are_exclusive(self) -> None:
        """Call it before relying on `create` in a bucket. Some servers accept its condition and ignore it."""
        if not self.is_local and not _creates_exclusively(self.url):
            self.delete(PROBE)
            raise FramesiftError(
                f"The server of {self} ignores conditional writes, so two jobs could overwrite each other's work. "
                "Upgrade it, or write to a disk and copy the result there."
            )

    def sweep(self) -> None:
        """Deletes what killed writers left half-written. A live one that loses its file just writes it again."""
        if self.is_local:
            clear_abandoned(self.url)
            for folder, _, names in os.walk(self.url):
                for name in filter(HALF_WRITTEN.fullmatch, names):
                    with suppress(OSError):  # it may be gone by now, or be another user's
                        os.unlink(os.path.join(folder, name))

    def _put(self, name: str, data: bytes, exclusive: bool) -> None:
        filesystem, path = self.locate(name)
        if self.is_local:
            _put_on_disk(Path(path), data, exclusive)
        else:
            filesystem.pipe_file(path, data, mode="create" if exclusive else "overwrite")


@cache
def _creates_exclusively(url: str) -> bool:
    return not all(Folder(url).create(PROBE, uuid.uuid4().bytes) for _ in range(2))


def write_file(file: Location, data: bytes) -> None:
    folder, name = _folder_and_name(file)
    folder.write(name, data)


def read_if_present(file: Location) -> bytes | None:
    folder, name = _folder_and_name(file)
    return folder.read_if_present(name)


@retried
def read_file(file: Location, limit: int) -> bytes | None:
    """A user's table or recipe, whole. None when it has more than `limit` bytes."""
    details = details_of(file)
    if (details.get("size") or 0) > limit:
        return None
    filesystem, path = locate(file)
    data = filesystem.cat_file(path)
    _check_received(len(data), details)
    return data


def _folder_and_name(file: Location) -> tuple[Folder, str]:
    parent, _, name = absolute(file).rpartition("/")
    return Folder(parent or "/"), name


def _put_on_disk(path: Path, data: bytes, exclusive: bool) -> None:
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY_PREFIX + uuid.uuid4().hex)
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (_rename_exclusively if exclusive else os.replace)(temporary, path)
    except OSError as error:
        was_swept = error.errno == errno.ENOENT and path.parent.is_dir()
        raise OSError(errno.EAGAIN if was_swept else error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
    # A new name survives a power cut only once the folder that holds it is synced too.
    for entry in (path, *new_folders):
        descriptor = os.open(entry.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _rename_exclusively(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS):
            raise
        # exFAT drives and some network shares have no hard links. This lock dies with its process.
        with target.with_name(TEMPORARY_PREFIX + "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if target.exists():
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
            os.rename(source, target)
