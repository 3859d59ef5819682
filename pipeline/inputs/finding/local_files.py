"""Local folders and globs. Links are followed, but no folder is entered twice."""

import errno
import fnmatch
import glob
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator

from framesift.schemas.store.header import METADATA

Found = tuple[str, os.stat_result | None]  # None for a link that leads nowhere


def files_at(paths: Iterable[str]) -> Iterator[Found]:
    """These files, and those at any depth in these folders. A hidden folder comes as it is, unless it ends in /."""
    return ((path, status) for path, status in _walk(paths) if not _is_searched(path, status))


def matching(pattern: str) -> list[str]:
    """As the shell has it. `glob` itself would follow a link to a parent round and round."""
    paths = ["/"]
    for part in filter(None, pattern.split("/")):
        if part == "**":
            below = _walk(os.path.join(path, "") for path in paths if os.path.isdir(path))
            paths = [path for path, status in below if _is_searched(path, status)]
        elif glob.has_magic(part):
            paths = [path for folder in paths for path in _entries(folder, part) if not _leads_up(path)]
        else:
            paths = [path for folder in paths if os.path.lexists(path := os.path.join(folder, part))]
    by_place: dict[tuple[str, str], str] = {}
    real = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
    for path in paths:
        folder, name = os.path.split(path)
        if (real[folder], name) not in by_place or real[folder] == folder:
            by_place[real[folder], name] = path
    return list(by_place.values())


def _walk(paths: Iterable[str]) -> Iterator[Found]:
    """Links to folders wait until last, so that a folder is found under its own name if it has one here."""
    waiting, entered = deque(sorted(paths, key=os.path.islink)), set()
    while waiting:
        status = _status(path := waiting.popleft())
        if not _is_searched(path, status):
            yield path, status
        elif (real := os.path.realpath(path)) not in entered and not _leads_up(path):
            entered.add(real)
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            if all(entry.name != METADATA for entry in entries):  # not a store
                yield path, status
                waiting.extendleft(entry.path for entry in entries if not entry.is_symlink())
                waiting.extend(entry.path for entry in entries if entry.is_symlink())


def _entries(folder: str, pattern: str) -> list[str]:
    names = fnmatch.filter(sorted(os.listdir(folder)), pattern) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if name[0] != "." or pattern[0] == "."]


def _is_searched(path: str, status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode) and not os.path.basename(path).startswith(".")


def _leads_up(path: str) -> bool:
    if not os.path.islink(path):
        return False
    return f"{os.path.realpath(os.path.dirname(path))}/".startswith(os.path.join(os.path.realpath(path), ""))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise
