"""Temporary folders that don't outlive a kill for long: the next process to make one clears them away."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

PREFIX = ".framesift-scratch-"
LOCK = ".lock"


@contextmanager
def scratch_folder(parent: str | Path | None = None) -> Iterator[Path]:
    """In `parent`, or else in the system's temporary folder."""
    if parent is None:
        _clear_once(tempfile.gettempdir())
    else:
        clear_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as folder,
        Path(folder, LOCK).open("wb", buffering=0) as lock,
    ):
        with suppress(OSError):  # on a disk with no locks, the folder is never taken for abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(b"held")
        yield Path(folder)


def clear_abandoned(parent: str | Path) -> None:
    """A lock dies with its process, so one that was held and is free marks a folder that nobody uses."""
    for path in Path(parent).glob(f"{PREFIX}*/{LOCK}"):
        with suppress(OSError), path.open("r+b") as lock:
            if lock.read():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(path.parent)


_clear_once = cache(clear_abandoned)
