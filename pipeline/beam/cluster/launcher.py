"""Running a planned job on a cluster, and watching it."""

import dataclasses
import logging
import math
import time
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

from framesift.pipeline.beam.cluster.parcels import Parcel
from framesift.pipeline.beam.cluster.tasks import run_tasks
from framesift.pipeline.beam.cluster.workers import LOOK_SECONDS, MORE_MEMORY, SCHEDULER_LOST, Workers
from framesift.pipeline.beam.options import new_pipeline, parse_options
from framesift.pipeline.plan.jobs import Job, grouped_by_file, read_tasks, start_job
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.plan.work import JobPlan
from framesift.schemas import FramesiftError, Record
from framesift.schemas.io import Folder

log = logging.getLogger("framesift")

PIECES_A_WORKER = 4
FEWEST_PIECES = 32  # so that workers that join later find some
VIDEOS_LOOKED_FOR = 4
RESUME = "Run the same command again to resume the job."


class Cluster:
    """For one job: `start_job`, then `run`."""

    def __init__(self, workers: Workers, pieces: int | None = None) -> None:
        self.workers, self.client, self.pieces = workers, workers.client, pieces or 0
        self.news: SimpleQueue[Any] = SimpleQueue()  # from the workers
        self.counted: set[str] = set()  # a lost worker's videos are done again, but count once
        self.seconds: dict[str, float] = defaultdict(float)
        self.loading_since: float | None = None  # until a first worker has its networks

    def start_job(self, store: Folder, plan: JobPlan, settings: WorkerSettings) -> tuple[Job, JobPlan]:
        """Once there is a worker, and none is unfit. The job gets the precision that most of them would choose."""
        some = islice(plan.todo, 0, None, math.ceil(len(plan.todo) / VIDEOS_LOOKED_FOR))
        videos = [replace(video, source=plan.private_urls.get(video.id, video.source)) for video in some]
        self.workers.check(settings, videos)
        self.pieces = self.pieces or max(PIECES_A_WORKER * len(self.workers.shares), FEWEST_PIECES)
        precision = mode(machine.precision for machine in self.workers.machines.values())
        return start_job(store, plan, settings, precision, self.pieces)

    def run(self, job: Job, on_outcome: Callable[[Record], None] = lambda record: None) -> None:
        if not job.has_work:
            return
        self.workers.wait_for_one()
        log.warning("The cluster has %s.", self.workers)
        self.loading_since = time.perf_counter()
        self.client.subscribe_topic(self.workers.topic, lambda event: self.news.put(event[1]))
        parcel = Parcel(dataclasses.replace(job, private_urls={}))  # each task has its own
        futures: list[Future] = []
        try:
            self.workers.admit(parcel)
            futures = self._submit(job)
            self._watch(futures, parcel, on_outcome)
        finally:
            if self.client.status == "running":
                with suppress(OSError):  # a worker that this doesn't reach frees itself a little later
                    self.client.cancel(futures)
                    self.workers.dismiss()
                    self.client.unsubscribe_topic(self.workers.topic)
        self._read_news(on_outcome)

    def _submit(self, job: Job) -> list[Future]:
        """The tasks are listed here, because on this runner `Reshuffle` doesn't spread what a step fans out."""
        tasks = list(read_tasks(job.store, job.number, job.private_urls))
        parcels = list(map(Parcel, grouped_by_file(tasks, most=len(tasks) / self.pieces)))
        pipeline = new_pipeline(parse_options([]), _OnOpenClient(self.client))
        pipeline | "Tasks" >> beam.Create(parcels) | "ExtractShards" >> beam.FlatMap(run_tasks, self.workers.topic)
        return pipeline.run(test_runner_api=False)

    def _watch(self, futures: list[Future], job: Parcel[Job], on_outcome: Callable[[Record], None]) -> None:
        finishing, next_look = as_completed(futures, loop=self.client.loop), 0.0
        while not finishing.is_empty():
            for future in finishing.next_batch(block=False):
                if future.status in ("error", "cancelled"):
                    self.workers.look()  # an unfit worker that has just joined is the better explanation
                    raise _failure(future)
                future.release()  # or Dask would run it again if its worker were lost
            self._read_news(on_outcome)
            if time.monotonic() >= next_look:
                self.workers.wait_for_one()
                self.workers.admit(job)
                next_look = time.monotonic() + LOOK_SECONDS
            time.sleep(0.05)

    def _read_news(self, on_outcome: Callable[[Record], None]) -> None:
        while not self.news.empty():
            match self.news.get():
                case "video", video_id, status if video_id not in self.counted:
                    self.counted.add(video_id)
                    on_outcome(Record(video_id, status, "", 0, ""))
                case "spent", milliseconds:
                    for stage, count in milliseconds.items():
                        self.seconds[stage] += count / 1000
                case ("ready",) if self.loading_since:
                    self.seconds["starting"] += time.perf_counter() - self.loading_since
                    self.loading_since = None
                case "unadmitted", worker:
                    self.workers.admitted.discard(worker)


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
