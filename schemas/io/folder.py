"""Writing files that are whole or absent, on a disk or in a bucket."""

import errno
import fcntl
import hashlib
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

import fsspec

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.files import check_received, http_status, locate, sha256_of
from framesift.schemas.io.locations import Location, absolute, redact
from framesift.schemas.io.retries import retried
from framesift.schemas.io.scratch import clear_abandoned, scratch_folder
from framesift.schemas.io.threads import in_parallel

TEMPORARY_PREFIX = ".framesift-"
HALF_WRITTEN = re.compile(re.escape(TEMPORARY_PREFIX) + "[0-9a-f]{32}")
PROBE = ".exclusive"

Content = bytes | Callable[[IO[bytes]], None]  # a function writes what may be too large to hold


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
        check_received(len(data), filesystem.info(path))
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

    def is_free(self) -> bool:
        """Whether nothing is here, hidden files aside."""
        try:
            return not self.names()
        except NotADirectoryError:
            return False

    @retried
    def size(self) -> int:
        filesystem, path = self.locate()
        files = filesystem.find(path, detail=True)
        return sum(details["size"] for details in files.values())

    @retried
    def write(self, name: str, data: Content) -> None:
        self._put(name, data, exclusive=False)

    @retried
    def create(self, name: str, data: Content) -> bool:
        """Writes only if the name is free. Says whether it now holds this data."""
        try:
            self._put(name, data, exclusive=True)
        except OSError as error:
            if not isinstance(error, FileExistsError) and http_status(error) != 412:
                raise
            # The file may be our own, from a request that was repeated because its answer got lost.
            return self.holds(name, data)
        return True

    def holds(self, name: str, data: Content) -> bool:
        if isinstance(data, bytes):
            return self.read(name) == data
        with tempfile.SpooledTemporaryFile(2**25) as file:
            data(file)
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest() == retried(sha256_of)(f"{self.url}/{name}")

    @retried
    def delete(self, name: str) -> None:
        filesystem, path = self.locate(name)
        with suppress(FileNotFoundError):
            filesystem.rm_file(path)

    @retried
    def files(self, subfolder: str) -> list[str]:
        """The names of those at any depth in it."""
        filesystem, path = self.locate(subfolder)
        below = (file for file in filesystem.find(path) if file.startswith(f"{path}/") and not file.endswith("/"))
        return [subfolder + file.removeprefix(path) for file in below]

    def delete_all(self, subfolder: str) -> None:
        in_parallel(self.delete, self.files(subfolder))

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

    def _put(self, name: str, data: Content, exclusive: bool) -> None:
        (filesystem, path), mode = self.locate(name), "create" if exclusive else "overwrite"
        if self.is_local:
            _put_on_disk(Path(path), data, exclusive)
        elif isinstance(data, bytes):
            filesystem.pipe_file(path, data, mode=mode)
        else:
            with scratch_folder() as scratch:
                with (scratch / "upload").open("wb") as file:
                    data(file)
                filesystem.put_file(str(scratch / "upload"), path, mode=mode)


def write_file(file: Location, data: bytes) -> None:
    folder, name = _folder_and_name(file)
    folder.write(name, data)


def read_if_present(file: Location) -> bytes | None:
    folder, name = _folder_and_name(file)
    return folder.read_if_present(name)


@cache
def _creates_exclusively(url: str) -> bool:
    return not all(Folder(url).create(PROBE, uuid.uuid4().bytes) for _ in range(2))


def _folder_and_name(file: Location) -> tuple[Folder, str]:
    parent, _, name = absolute(file).rpartition("/")
    return Folder(parent or "/"), name


def _put_on_disk(path: Path, data: Content, exclusive: bool) -> None:
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY_PREFIX + uuid.uuid4().hex)
    try:
        with temporary.open("wb") as file:
            file.write(data) if isinstance(data, bytes) else data(file)
            file.flush()
            os.fsync(file.fileno())
        (_rename_exclusively if exclusive else os.replace)(temporary, path)
    except OSError as error:
        if error.errno is None:  # not the disk's
            raise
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
