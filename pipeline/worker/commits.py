"""Works through tasks, a few ahead, and commits each when it is done or has been open too long."""

import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from framesift.pipeline.plan.jobs import ShardTask
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import Record
from framesift.schemas.store.writer import Outcome, StoreWriter

COMMIT_SECONDS = 180.0  # the longest that a finished video waits to be safe


@dataclass(eq=False)
class _Underway:
    task: ShardTask
    unfinished: int
    finished: list[Outcome] = field(default_factory=list)
    deadline: float = float("inf")


class Committer:
    def __init__(self, extractor: Extractor, writer: StoreWriter) -> None:
        self.extractor, self.writer = extractor, writer
        self.open: list[_Underway] = []
        self.arrivals: SimpleQueue[tuple[_Underway, Future[Outcome]]] = SimpleQueue()
        # Enough that neither a commit nor one slow video leaves the extractor idle.
        self.tasks_ahead = 2 + 2 * extractor.concurrency // writer.header.shard_size

    def add(self, task: ShardTask) -> list[Record]:
        """Starts a task's videos, and returns what was committed while waiting for room."""
        settled, _ = self.writer.committed(task.job, task.shard)
        if videos := [video for video in task.videos if video.id not in settled]:
            self.open.append(opened := _Underway(task, len(videos)))
            for video in videos:
                future = self.extractor.submit(video, task.private_urls.get(video.id, video.source))
                future.add_done_callback(lambda done: self.arrivals.put((opened, done)))
        return self._work_until(self.tasks_ahead)

    def flush(self) -> list[Record]:
        return self._work_until(0)

    def _work_until(self, still_open: int) -> list[Record]:
        committed: list[Record] = []
        while len(self.open) > still_open:
            try:
                self._receive()
            except BaseException:
                with suppress(Exception):  # after Ctrl-C or an error, keep what is finished
                    for opened in self.open:
                        self._commit(opened)
                raise
            for opened in self.open:
                if not opened.unfinished or time.monotonic() >= opened.deadline:
                    committed += self._commit(opened)
            self.open = [opened for opened in self.open if opened.unfinished]
        return committed

    def _receive(self) -> None:
        with suppress(Empty):
            opened, future = self.arrivals.get(timeout=1)
            opened.finished.append(future.result())
            opened.unfinished -= 1
            opened.deadline = min(opened.deadline, time.monotonic() + COMMIT_SECONDS)

    def _commit(self, opened: _Underway) -> list[Record]:
        start = time.perf_counter()
        outcomes = sorted(opened.finished, key=lambda outcome: outcome.record.id)
        opened.finished, opened.deadline = [], float("inf")
        committed = self.writer.commit(opened.task.job, opened.task.shard, outcomes) if outcomes else []
        self.extractor.spent("writing", time.perf_counter() - start)
        return committed
