"""One trainer for a run at a time, on a disk or in a bucket."""

import fcntl
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from framesift.schemas import FramesiftError
from framesift.schemas.io import Folder

LOCK = ".lock"
TURNS, ENDED = ".turns", b"ended"
PULSE_SECONDS = 3.0  # GCS allows one write a second to an object
SILENT_PULSES = 10  # after which a trainer counts as killed

Confirm = Callable[[], None]  # raises if the run has passed to another trainer

log = logging.getLogger("framesift")


def sole_writer(folder: Folder) -> AbstractContextManager[Confirm]:
    return _locked(folder) if folder.is_local else _in_turn(folder)


@contextmanager
def _locked(folder: Folder) -> Iterator[Confirm]:
    """The lock dies with its process."""
    path = Path(folder.url)
    path.mkdir(parents=True, exist_ok=True)
    with (path / LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(folder) from None
        folder.sweep()
        yield lambda: None


@contextmanager
def _in_turn(folder: Folder) -> Iterator[Confirm]:
    """Buckets have no locks. A trainer creates the next numbered file, and keeps changing it to show that it lives."""
    turn = _take_turn(folder)
    is_over = threading.Event()

    def pulse() -> None:
        while not is_over.wait(PULSE_SECONDS):
            with suppress(Exception):  # the next may get through, and `confirm` tells if it came too late
                folder.write(f"{TURNS}/{turn}", _unique())
        with suppress(Exception):  # without it, the next trainer only has to wait
            folder.write(f"{TURNS}/{turn}", ENDED)

    def confirm() -> None:
        if _latest_turn(folder) > turn:
            raise FramesiftError(f"Another process took over {folder} while this one was out of touch. Wait for it.")

    thread = threading.Thread(target=pulse, daemon=True)
    thread.start()
    try:
        yield confirm
    finally:
        is_over.set()
        thread.join()


def _take_turn(folder: Folder) -> int:
    folder.check_creates_are_exclusive()
    latest = _latest_turn(folder)
    if latest and _is_alive(folder, f"{TURNS}/{latest}"):
        raise _in_use(folder)
    if not folder.create(f"{TURNS}/{latest + 1}", _unique()):
        raise _in_use(folder)
    return latest + 1


def _is_alive(folder: Folder, turn: str) -> bool:
    """Watches for a change, since two machines' clocks may disagree."""
    if (first := folder.read(turn)) == ENDED:
        return False
    log.warning("Waiting up to %.0f s to see whether %s is still being trained.", PULSE_SECONDS * SILENT_PULSES, folder)
    for _ in range(SILENT_PULSES):
        time.sleep(PULSE_SECONDS)
        if (now := folder.read(turn)) != first:
            return now != ENDED
    return False


def _latest_turn(folder: Folder) -> int:
    return max((int(name) for name in folder.names(TURNS) if name.isdecimal()), default=0)


def _unique() -> bytes:
    return uuid.uuid4().hex.encode()


def _in_use(folder: Folder) -> FramesiftError:
    return FramesiftError(f"Another process is training {folder}. Wait for it, or name another folder.")
