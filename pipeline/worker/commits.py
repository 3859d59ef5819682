"""Works through tasks, a few ahead, and commits each when it is done or has been open too long."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from framesift.pipeline.plan.jobs import ShardTask
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import Record
from framesift.schemas.store.writing.writer import Outcome, StoreWriter

COMMIT_SECONDS = 180.0  # the longest that a finished video waits to be safe
WAITING_BYTES = 2**28  # of a task's finished timelines, which fill the temporary disk until they are committed
BYTES_A_THREAD = 2**22  # of video files under way, below which timelines leave the extractor idle


@dataclass(eq=False)
class _Underway:
    task: ShardTask
    unfinished: dict[str, int]  # the size of each such video's file, by id
    finished: list[Outcome] = field(default_factory=list)
    deadline: float = float("inf")


class Committer:
    def __init__(self, extractor: Extractor, writer: StoreWriter) -> None:
        self.extractor, self.writer = extractor, writer
        self.open: list[_Underway] = []
        self.arrivals: SimpleQueue[tuple[_Underway, Future[Outcome]]] = SimpleQueue()
        self.has_timelines = writer.header.recipe.sampler.is_timeline

    def add(self, task: ShardTask) -> list[Record]:
        """Starts a task's videos, and returns what was committed while waiting for room."""
        settled, _ = self.writer.committed(task.job, task.shard)
        if videos := [video for video in task.videos if video.id not in settled]:
            self.open.append(opened := _Underway(task, {video.id: video.size for video in videos}))
            for video in videos:
                future = self.extractor.submit(video, task.private_urls.get(video.id, video.source))
                future.add_done_callback(lambda done: self.arrivals.put((opened, done)))
        return self._work_until(self._has_room)

    def flush(self) -> list[Record]:
        return self._work_until(lambda: not self.open)

    def _has_room(self) -> bool:
        """Enough is open that neither a commit nor one slow video leaves the extractor idle."""
        threads = self.extractor.concurrency
        if not self.has_timelines:
            return len(self.open) <= 2 + 2 * threads // self.writer.header.shard_size
        # One long video keeps every core busy. More would be kept from other workers, and be lost in a kill.
        sizes = [size for opened in self.open for size in opened.unfinished.values()]
        return len(self.open) <= 1 or (len(sizes) < 2 * threads and sum(sizes) < threads * BYTES_A_THREAD)

    def _work_until(self, is_enough: Callable[[], bool]) -> list[Record]:
        committed: list[Record] = []
        while not is_enough():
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
            opened.finished.append(outcome := future.result())
            del opened.unfinished[outcome.record.id]
            is_full = self.has_timelines and sum(map(_feature_bytes, opened.finished)) >= WAITING_BYTES
            opened.deadline = min(opened.deadline, time.monotonic() + (0 if is_full else COMMIT_SECONDS))

    def _commit(self, opened: _Underway) -> list[Record]:
        start = time.perf_counter()
        outcomes = sorted(opened.finished, key=lambda outcome: outcome.record.id)
        opened.finished, opened.deadline = [], float("inf")
        committed = self.writer.commit(opened.task.job, opened.task.shard, outcomes) if outcomes else []
        self.extractor.spent("writing", time.perf_counter() - start)
        return committed


def _feature_bytes(outcome: Outcome) -> int:
    return sum(2 * math.prod(samples.shape) for samples in outcome.features.streams.values()) if outcome.features else 0
