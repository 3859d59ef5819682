"""One extractor for all of a process's DoFns, though Beam makes each of them from a pickle."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

from apache_beam.utils.shared import Shared

from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.extractor import Extractor


class SharedExtractor:
    def __init__(self, lent: Extractor | None = None) -> None:
        self.handle = Shared()
        self.slot: _Slot | None = self.handle.acquire(_Slot) if lent else None  # Beam forgets one that nobody holds
        if self.slot:
            self.slot.extractor, self.slot.users = lent, 1  # its owner closes it

    def __getstate__(self) -> dict[str, Any]:
        return {"handle": self.handle, "slot": None}

    @contextmanager
    def borrow(self, settings: WorkerSettings) -> Iterator[Extractor]:
        """The first to come makes it, and the last to leave closes it."""
        slot = self.handle.acquire(_Slot)
        with slot.lock:
            slot.extractor = slot.extractor or slot.owned.enter_context(Extractor(settings))
            slot.users += 1
        try:
            yield slot.extractor
        finally:
            with slot.lock:
                slot.users -= 1
                if not slot.users:
                    slot.extractor = None
                    slot.owned.close()


class _Slot:
    def __init__(self) -> None:
        self.extractor: Extractor | None = None
        self.lock, self.users, self.owned = Lock(), 0, ExitStack()
