"""Running a planned job on a cluster, and watching it."""

import dataclasses
import logging
import math
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from statistics import mode
from typing import Any

import apache_beam as beam
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.dask.overrides import dask_overrides
from distributed import Client, Future, KilledWorker, as_completed, futures_of
from msgspec.structs import replace

from framesift.pipeline.beam.cluster import visits
from framesift.pipeline.beam.cluster.parcels import Parcel
from framesift.pipeline.beam.cluster.workers import MORE_MEMORY, SCHEDULER_LOST, Workers
from framesift.pipeline.beam.options import new_pipeline, parse_options
from framesift.pipeline.plan.jobs import Job, in_batches, read_tasks
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.plan.work import JobPlan
from framesift.schemas import FramesiftError, Record
from framesift.schemas.store.header import Precision

log = logging.getLogger("framesift")

PIECES_A_WORKER = 4
FEWEST_PIECES = 32  # so that workers that join later find some
VIDEOS_LOOKED_FOR = 4
LOOK_SECONDS = 1.0
RESUME = "Run the same command again to resume the job."


class Cluster:
    """For one job: `check`, then `run`."""

    def __init__(
        self,
        client: Client,
        pieces: int | None = None,
        patience: float | None = None,  # seconds to wait while there is no worker
        is_called_off: Callable[[], bool] = lambda: False,
    ) -> None:
        self.client, self.asked_pieces, self.is_called_off = client, pieces, is_called_off
        self.patience = math.inf if patience is None else patience
        self.pieces = 1
        self.topic = f"framesift-{uuid.uuid4().hex}"  # under which workers send their news
        self.seconds: dict[str, float] = defaultdict(float)

    def spent(self, stage: str, seconds: float) -> None:
        self.seconds[stage] += seconds

    def check(self, settings: WorkerSettings, plan: JobPlan) -> Precision:
        """Waits for a first worker, refuses any that is unfit, and returns the precision that most would choose."""
        if not plan.todo:
            return "float32"
        some = islice(plan.todo, 0, None, math.ceil(len(plan.todo) / VIDEOS_LOOKED_FOR))
        videos = [replace(video, source=plan.private_urls.get(video.id, video.source)) for video in some]
        self.workers = Workers(self.client, Parcel((settings, videos)))
        self._look()
        self.pieces = self.asked_pieces or max(PIECES_A_WORKER * len(self.workers.shares), FEWEST_PIECES)
        return mode(machine.precision for machine in self.workers.machines.values())

    def run(self, job: Job, on_outcome: Callable[[Record], None] = lambda record: None) -> None:
        self._look()
        log.warning("The cluster has %s.", self.workers)
        self.job, self.started = Parcel(dataclasses.replace(job, private_urls={})), time.perf_counter()
        self.on_outcome, self.counted, self.admitted = on_outcome, set[str](), set[str]()
        self.news: SimpleQueue[Any] = SimpleQueue()
        self.client.subscribe_topic(self.topic, lambda event: self.news.put(event[1]))
        futures: list[Future] = []
        try:
            self._admit()
            futures = self._submit(job)
            self._watch(futures)
        finally:
            if self.client.status == "running":
                self._dismiss(futures)
        self._read_news()

    def _submit(self, job: Job) -> list[Future]:
        """The tasks are listed here, because on this runner `Reshuffle` doesn't spread what a step fans out."""
        tasks = list(read_tasks(job.store, job.number, job.private_urls))
        parcels = list(map(Parcel, in_batches(tasks, len(tasks) / self.pieces)))
        pipeline = new_pipeline(parse_options([]), _OnOpenClient(self.client))
        pipeline | "Tasks" >> beam.Create(parcels) | "ExtractShards" >> beam.ParDo(visits.RunTasksOnVisit(self.topic))
        return pipeline.run(test_runner_api=False)

    def _watch(self, futures: list[Future]) -> None:
        finishing, next_look = as_completed(futures, loop=self.client.loop), 0.0
        while not finishing.is_empty():
            for future in finishing.next_batch(block=False):
                if future.status in ("error", "cancelled"):
                    self.workers.look()  # an unfit worker that has just joined is the better explanation
                    raise _failure(future)
                future.release()  # or Dask would run it again if its worker were lost
            self._read_news()
            if time.monotonic() >= next_look:
                self._look()
                self._admit()
                next_look = time.monotonic() + LOOK_SECONDS
            time.sleep(0.05)

    def _look(self) -> None:
        """Returns when there is a worker."""
        deadline, demand = time.monotonic() + self.patience, None
        while True:
            if self.is_called_off():
                raise FramesiftError("The job has stopped.")
            self.workers.look()
            if self.workers.shares:
                return
            how = f"Start some with `dask worker {self.client.scheduler.address}`."
            if time.monotonic() >= deadline:
                raise FramesiftError(f"The cluster has had no workers for {self.patience:g} s. {how}")
            if demand is None:
                log.warning("Waiting for workers, since the cluster has none. %s", how)
                demand = self.client.submit(int, pure=False)  # a cluster that adapts starts none without a task
            time.sleep(LOOK_SECONDS)

    def _admit(self) -> None:
        shares = {worker: share for worker, share in self.workers.shares.items() if worker not in self.admitted}
        self.admitted |= self.workers.call(visits.admit, shares, self.topic, self.job, shares).keys()

    def _dismiss(self, futures: list[Future]) -> None:
        """A worker that this doesn't reach frees itself a little later."""
        with suppress(OSError):
            self.client.cancel(futures)
            there = list(self.workers.shares.keys() & self.client.nthreads().keys())
            self.client.run(
                visits.dismiss, self.topic, workers=there, on_error="ignore", callback_timeout=visits.LEAVING_SECONDS
            )
            self.client.unsubscribe_topic(self.topic)

    def _read_news(self) -> None:
        while not self.news.empty():
            match self.news.get():
                case "video", video_id, status if video_id not in self.counted:  # a lost worker's are done again
                    self.counted.add(video_id)
                    self.on_outcome(Record(video_id, status, "", 0, ""))
                case "spent", milliseconds:
                    for stage, count in milliseconds.items():
                        self.spent(stage, count / 1000)
                case ("ready",) if self.started:
                    self.spent("starting", time.perf_counter() - self.started)
                    self.started = 0
                case "unadmitted", worker:
                    self.admitted.discard(worker)


class _OnOpenClient(DaskRunner):
    """Beam's own `run_pipeline` refuses notebooks, and hands out one future for all the tasks together."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client

    def run_pipeline(self, pipeline: beam.Pipeline, options: Any) -> list[Future]:
        pipeline.replace_all(dask_overrides())
        pipeline.visit(translation := self.to_dask_bag_visitor({"partition_size": 1}))
        *_, last = translation.bags.values()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return futures_of(self.client.persist(last))


def _failure(future: Future) -> BaseException:
    if future.status == "cancelled":
        return FramesiftError(SCHEDULER_LOST)
    error = future.exception()
    if isinstance(error, KilledWorker):
        return FramesiftError(
            f"Workers keep dying; see the log of the last, {error.last_worker.address}. "
            f"They may lack framesift, but most likely they lack memory. {MORE_MEMORY}"
        )
    return FramesiftError(f"{error}\n{RESUME}") if isinstance(error, FramesiftError) else error
