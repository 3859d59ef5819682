"""A job's stay on one worker. Beam's runner sets a DoFn up for each task, so the extractor lives here instead.

The launcher calls `survey`, `admit` and `dismiss` on each worker, beside the tasks.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from dask.typing import Key
from distributed import Reschedule, Worker, WorkerPlugin, get_worker, secede

from framesift.models.backbones.registry import backbone_of
from framesift.pipeline.beam.cluster.machines import Machine, this_machine
from framesift.pipeline.beam.cluster.parcels import Parcel, plain_errors
from framesift.pipeline.beam.cluster.process import return_freed_memory, reuse_freed_memory, stop_profiler
from framesift.pipeline.beam.steps import RunTasks
from framesift.pipeline.inputs.files import storable
from framesift.pipeline.inputs.sources import describe
from framesift.pipeline.plan.jobs import Job
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.commits import BYTES_A_THREAD
from framesift.pipeline.worker.extractor import Extractor
from framesift.pipeline.worker.share import Share
from framesift.schemas import FramesiftError, Record
from framesift.schemas.clips import file_of
from framesift.schemas.store.index import LOG, plan_name
from framesift.schemas.store.writing.writer import Outcome

TURN_SECONDS = 2.0  # that a task waits for a busy worker, before Dask may give it to another
IDLE_SECONDS = 30.0  # with no task, after which a worker frees what a launcher that was killed can't
LEAVING_SECONDS = 30.0
SEEN_ALIKE = "Use a bucket, or a shared disk that has the same path on every machine."

_changed = threading.Condition()  # guards the visits and their counts
_visits: dict[tuple[str, str], "Visit"] = {}  # by worker, since a process may hold several, and by job


async def survey(request: Parcel[tuple[WorkerSettings, list[Record]]], dask_worker: Worker) -> Machine:
    """Fails if this worker couldn't do the job, as far as a few of its videos tell."""

    def look(settings: WorkerSettings, videos: list[Record]) -> Machine:
        for stream in settings.recipe.streams.values():
            backbone_of(stream)
        if videos and not any(describe(file_of(video.source), video.version) for video in videos):
            raise FramesiftError(f"It can't see the video {storable(videos[0].source)}. {SEEN_ALIKE}")
        return this_machine(settings.device, dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit)

    stop_profiler(dask_worker)
    with plain_errors():
        return await asyncio.to_thread(look, *request.open())


async def admit(topic: str, job: Parcel[Job], shares: dict[str, Share], dask_worker: Worker) -> None:
    def enter(job: Job) -> None:
        if not job.store.has(f"{LOG}/{plan_name(job.number)}"):
            raise FramesiftError(f"It can't see the store {job.store}. {SEEN_ALIKE}")
        reuse_freed_memory()
        Visit(dask_worker, topic, job, shares[dask_worker.address])

    if _Farewell.name not in dask_worker.plugins:
        await dask_worker.plugin_add(_Farewell(), _Farewell.name)
    if (dask_worker.address, topic) not in _visits:
        with plain_errors():
            await asyncio.to_thread(enter, job.open())


async def dismiss(topic: str, dask_worker: Worker) -> None:
    if visit := _visits.get((dask_worker.address, topic)):
        await asyncio.to_thread(visit.leave)


class _Farewell(WorkerPlugin):
    """A worker that is told to stop, as at Slurm's time limit, first commits the videos that it has finished."""

    name = "framesift"

    async def teardown(self, worker: Worker) -> None:
        for address, topic in list(_visits):
            if address == worker.address:
                await dismiss(topic, worker)


def is_called_off(worker: Worker, task: Key) -> bool:
    """Dask can't stop a running task, and only marks it when its client has gone."""
    state = worker.state.tasks.get(task)
    return state is None or state.state == "cancelled" or worker.status.name in ("closing", "closed")


class Visit(Extractor):
    """An extractor that takes on a further task only when it has room, and tells the launcher what it does."""

    def __init__(self, worker: Worker, topic: str, job: Job, share: Share) -> None:
        super().__init__(job.settings, lambda record: self.tell("video", record.id, record.status), share)
        self.worker, self.topic, self.job = worker, topic, job
        self.turn = threading.Lock()
        self.tasks = self.backlog = 0
        self.is_ready = self.has_left = False
        with _changed:
            _visits[worker.address, topic] = self
            _changed.notify_all()
        threading.Thread(target=self._leave_when_idle, daemon=True).start()

    def tell(self, *news: Any) -> None:
        self.worker.log_event(self.topic, news)

    def submit(self, video: Record, url: str) -> Future[Outcome]:
        future = super().submit(video, url)
        threads = 1 + video.size // BYTES_A_THREAD * self.recipe.sampler.is_timeline  # a long one keeps many busy
        self._count(backlog=threads)
        future.add_done_callback(lambda _: self._count(backlog=-threads))
        return future

    def host(self, start: Callable[[], object], finish: Callable[[], object]) -> None:
        """Runs a Dask task's two halves. However many threads the worker has, one task at a time holds the turn.

        It passes that on, and its thread with it, once the extractor runs short of videos. So decoders stay busy from
        one task to the next, and no worker hoards tasks.
        """
        if not self.turn.acquire(timeout=TURN_SECONDS):
            raise Reschedule
        task, started = self.worker.get_current_task(), threading.Event()

        def work() -> None:
            if not self.is_ready:
                self.load_networks()
                self.is_ready = True
                self.tell("ready")
            start()
            started.set()
            self._count()
            finish()

        def wait_until(condition: Callable[[], bool]) -> None:
            while not _wait_for(lambda: working.done() or condition(), 0.5):
                if is_called_off(self.worker, task):
                    self._close()

        self._count(tasks=1)
        try:
            with ThreadPoolExecutor(1) as thread:
                (working := thread.submit(work)).add_done_callback(lambda _: self._count())
                wait_until(lambda: started.is_set() and self.backlog < self.concurrency)
                self.turn.release()
                secede()
                wait_until(lambda: False)
        finally:
            self._count(tasks=-1)
        if working.exception() and self.has_left:
            raise Reschedule
        working.result()

    def leave(self) -> None:
        """Frees everything, and gives the open tasks time to commit the videos that they have finished."""
        self._close()
        _wait_for(lambda: not self.tasks, LEAVING_SECONDS)

    def _close(self) -> None:
        with _changed:
            if self.has_left:
                return
            self.has_left = True
            del _visits[self.worker.address, self.topic]
            _changed.notify_all()
        self.__exit__()
        return_freed_memory()

    def _leave_when_idle(self) -> None:
        while _wait_for(lambda: self.tasks or self.has_left, IDLE_SECONDS) and not self.has_left:
            _wait_for(lambda: not self.tasks, None)
        self._close()

    def _count(self, tasks: int = 0, backlog: int = 0) -> None:
        with _changed:
            self.tasks += tasks
            self.backlog += backlog
            _changed.notify_all()


class RunTasksOnVisit(RunTasks):
    """It emits nothing, since Dask would run a task again to get back the output of a worker that it has lost."""

    def __init__(self, topic: str) -> None:
        self.topic = topic

    def process(self, element: Parcel) -> Iterable[Record]:  # type: ignore[override]
        worker, start = get_worker(), super().process
        if (worker.address, self.topic) not in _visits:
            worker.log_event(self.topic, ("unadmitted", worker.address))
        if not (visit := _wait_for(lambda: _visits.get((worker.address, self.topic)), TURN_SECONDS)):
            raise Reschedule
        self.visit: Visit = visit
        with plain_errors(f"On the worker {worker.address}: "):
            visit.host(lambda: start((visit.job, element.open())), self.finish_bundle)
        return ()

    def extractor(self, settings: WorkerSettings) -> Extractor:
        return self.visit

    def counted(self, records: list[Record]) -> list[Record]:
        if milliseconds := self.visit.unreported_milliseconds():
            self.visit.tell("spent", dict(milliseconds))
        return []


def _wait_for(condition: Callable[[], Any], seconds: float | None) -> Any:
    with _changed:
        return _changed.wait_for(condition, seconds)
