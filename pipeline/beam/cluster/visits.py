"""A job's stay on one worker. Beam's runner sets a DoFn up for each task, so the extractor lives here instead."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from dask.typing import Key
from distributed import Reschedule, Worker, secede

from framesift.pipeline.beam.cluster.process import return_freed_memory, reuse_freed_memory
from framesift.pipeline.plan.jobs import Job, ShardTask
from framesift.pipeline.worker.commits import BYTES_A_THREAD, Committer
from framesift.pipeline.worker.extractor import Extractor
from framesift.pipeline.worker.share import Share
from framesift.schemas import Record
from framesift.schemas.store.writing.writer import Outcome

TURN_SECONDS = 2.0  # that a task waits for a busy worker, before Dask may give it to another
IDLE_SECONDS = 30.0  # with no task, after which a worker frees what a launcher that was killed can't
LEAVING_SECONDS = 30.0

visits: dict[tuple[str, str], "Visit"] = {}  # by worker, since a process may hold several, and by the job's topic
_changed = threading.Condition()  # guards the visits and their counts


def await_visit(worker: Worker, topic: str) -> "Visit":
    """Asks the launcher for one if there is none. Until that comes, Dask may give the task to another worker."""
    if (worker.address, topic) not in visits:
        worker.log_event(topic, ("unadmitted", worker.address))
    if not (visit := _wait_for(lambda: visits.get((worker.address, topic)), TURN_SECONDS)):
        raise Reschedule
    return visit


def is_called_off(worker: Worker, task: Key) -> bool:
    """Dask can't stop a running task, and only marks it when its client has gone."""
    state = worker.state.tasks.get(task)
    return state is None or state.state == "cancelled" or worker.status.name in ("closing", "closed")


class Visit(Extractor):
    """An extractor that takes on a further task only when it has room, and tells the launcher what it does."""

    def __init__(self, worker: Worker, topic: str, job: Job, share: Share) -> None:
        reuse_freed_memory()
        super().__init__(job.settings, lambda record: self.tell("video", record.id, record.status), share)
        self.worker, self.topic, self.job = worker, topic, job
        self.turn = threading.Lock()
        self.guests = 0  # the Dask tasks under way
        self.backlog = 0  # how many threads the unfinished videos could keep busy
        self.is_ready = self.has_left = False
        with _changed:
            visits[worker.address, topic] = self
            _changed.notify_all()
        threading.Thread(target=self._leave_when_idle, daemon=True).start()

    def tell(self, *news: Any) -> None:
        self.worker.log_event(self.topic, news)

    def submit(self, video: Record, url: str) -> Future[Outcome]:
        future = super().submit(video, url)
        threads = 1 + video.size // BYTES_A_THREAD if self.recipe.sampler.is_timeline else 1
        self._count(backlog=threads)
        future.add_done_callback(lambda _: self._count(backlog=-threads))
        return future

    def host(self, tasks: list[ShardTask]) -> None:
        """Runs one Dask task. However many threads the worker has, one of those at a time holds the turn.

        It passes that on, and its thread with it, once the extractor runs short of videos. So decoders stay busy from
        one task to the next, and no worker hoards tasks.
        """
        if not self.turn.acquire(timeout=TURN_SECONDS):
            raise Reschedule
        key, submitted = self.worker.get_current_task(), threading.Event()

        def watch_until(condition: Callable[[], bool] = lambda: False) -> None:
            """Or until the work has ended."""
            while not _wait_for(lambda: working.done() or condition(), 0.5):
                if is_called_off(self.worker, key):
                    self._close()

        self._count(guests=1)
        try:
            with ThreadPoolExecutor(1) as thread:
                working = thread.submit(self._work, tasks, submitted)
                working.add_done_callback(lambda _: _wake())
                watch_until(lambda: submitted.is_set() and self.backlog < self.concurrency)
                self.turn.release()
                secede()
                watch_until()
        finally:
            self._count(guests=-1)
        if working.exception() and self.has_left:
            raise Reschedule
        working.result()

    def leave(self) -> None:
        """Frees everything, and gives the open tasks time to commit the videos that they have finished."""
        self._close()
        _wait_for(lambda: not self.guests, LEAVING_SECONDS)

    def _work(self, tasks: list[ShardTask], submitted: threading.Event) -> None:
        if not self.is_ready:
            self.load_networks()
            self.is_ready = True
            self.tell("ready")
        committer = Committer(self, self.job.writer())
        for task in tasks:
            committer.add(task)
        submitted.set()
        _wake()
        committer.flush()
        self.tell("spent", dict(self.unreported_milliseconds()))

    def _close(self) -> None:
        with _changed:
            if self.has_left:
                return
            self.has_left = True
            del visits[self.worker.address, self.topic]
            _changed.notify_all()
        self.__exit__()
        return_freed_memory()

    def _leave_when_idle(self) -> None:
        while _wait_for(lambda: self.guests or self.has_left, IDLE_SECONDS) and not self.has_left:
            _wait_for(lambda: not self.guests, None)
        self._close()

    def _count(self, guests: int = 0, backlog: int = 0) -> None:
        with _changed:
            self.guests += guests
            self.backlog += backlog
            _changed.notify_all()


def _wait_for(condition: Callable[[], Any], seconds: float | None) -> Any:
    with _changed:
        return _changed.wait_for(condition, seconds)


def _wake() -> None:
    with _changed:
        _changed.notify_all()
