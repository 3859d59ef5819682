"""The launcher's view of the workers: who is there, whether each is fit for the job, and its share of its machine."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from framesift.pipeline.beam.cluster import calls
from framesift.pipeline.beam.cluster.machines import Machine, divide
from framesift.pipeline.beam.cluster.parcels import Parcel
from framesift.pipeline.beam.cluster.visits import LEAVING_SECONDS
from framesift.pipeline.plan.jobs import Job
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.share import Share
from framesift.schemas import FramesiftError, Record
from framesift.schemas.io import explain

log = logging.getLogger("framesift")

SAME_EVERYWHERE = ("framesift", "apache-beam")
LEAST_MEMORY = 800e6  # with less, Dask pauses a worker for just having imported torch and Beam
LOOK_SECONDS = 1.0
PAUSED_SECONDS = 30.0
MOST_SILENCES = 3  # looks in a row at which there were workers, and none answered
MORE_MEMORY = "Start the workers with a higher --memory-limit, or fewer of them on each machine."
SCHEDULER_LOST = "The connection to the Dask scheduler was lost. Run the same command again to resume the job."


class Workers:
    def __init__(
        self,
        client: Client,
        patience: float | None = None,  # seconds to wait while there is no worker
        is_called_off: Callable[[], bool] = lambda: False,
    ) -> None:
        self.client, self.patience, self.is_called_off = client, patience, is_called_off
        self.topic = f"framesift-{uuid.uuid4().hex}"  # what they know the job by, and send its news under
        self.machines: dict[str, Machine] = {}
        self.shares: dict[str, Share] = {}
        self.admitted: set[str] = set()
        self.paused_since: dict[str, float] = {}
        self.silences = 0

    def __str__(self) -> str:
        counts = {
            "worker": len(self.shares),
            "core": sum(share.cores for share in self.shares.values()),
            "GPU": len({gpu for share in self.shares.values() for gpu in share.gpus}),
        }
        return ", ".join(f"{count} {thing}{'s' * (count != 1)}" for thing, count in counts.items())

    def check(self, settings: WorkerSettings, videos: list[Record]) -> None:
        """From now on, each must be able to do these videos. Returns when there is one that is."""
        for package in SAME_EVERYWHERE:
            try:
                found = self.client.run_on_scheduler(version, package)
            except PackageNotFoundError as error:
                found = error
            _check_version("The Dask scheduler", package, found)
        self.request = Parcel((settings, videos))
        self.wait_for_one()

    def wait_for_one(self) -> None:
        began, demand = time.monotonic(), None
        while not self.is_called_off():
            self.look()
            if self.shares:
                return
            how = f"Start some with `dask worker {self.client.scheduler.address}`."
            if self.patience is not None and time.monotonic() - began >= self.patience:
                raise FramesiftError(f"The cluster has had no workers for {self.patience:g} s. {how}")
            if demand is None:
                log.warning("Waiting for workers, since the cluster has none. %s", how)
                demand = self.client.submit(int, pure=False)  # a cluster that adapts starts none without a task
            time.sleep(LOOK_SECONDS)
        raise FramesiftError("The job has stopped.")

    def look(self) -> None:
        """Forgets those that have gone, and checks those that have come."""
        with self._through_scheduler():
            present = self.client.sync(self.client.scheduler.identity)["workers"]
        for worker in self.machines.keys() - present.keys():
            log.warning("The worker %s has gone. Others will do its open shards.", worker)
            del self.machines[worker]
        self._check_memory(present)
        new: Collection[str] = present.keys() - self.machines.keys()
        for package in SAME_EVERYWHERE:  # by a function that needs no framesift
            new = self._call(new, version, package)
            for worker, found in new.items():
                _check_version(f"The worker {worker}", package, found)
        self.machines |= self._call(new, calls.survey, self.request)
        self.shares = divide(self.machines, self.shares)
        if self.machines:
            self.silences = 0
        elif present:
            self.silences += 1
        if self.silences >= MOST_SILENCES:
            raise FramesiftError("The workers die or don't answer when framesift starts on them. See their logs.")

    def admit(self, job: Parcel[Job]) -> None:
        """Lets those that can't yet take the job's tasks do so."""
        shares = {worker: share for worker, share in self.shares.items() if worker not in self.admitted}
        self.admitted.update(self._call(shares, calls.admit, self.topic, job, shares))

    def dismiss(self) -> None:
        there = list(self.shares.keys() & self.client.nthreads().keys())
        self.client.run(calls.dismiss, self.topic, workers=there, on_error="ignore", callback_timeout=LEAVING_SECONDS)

    def _call(self, workers: Collection[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The answers of those that are still there. From `version`, an error is an answer too."""
        with self._through_scheduler():
            answers = self.client.run(function, *arguments, workers=list(workers), on_error="return") if workers else {}
        for worker, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, OSError) and function is not version:
                raise FramesiftError(f"The worker {worker} can't do this job. {explain(answer)}")
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    @contextmanager
    def _through_scheduler(self) -> Iterator[None]:
        if self.client.status != "running":
            raise FramesiftError(SCHEDULER_LOST)
        try:
            yield
        except OSError:
            raise FramesiftError(SCHEDULER_LOST) from None

    def _check_memory(self, present: dict[str, Any]) -> None:
        now, paused = time.monotonic(), [worker for worker in present if present[worker]["status"] == "paused"]
        for worker, details in present.items():
            if (limit := details["memory_limit"]) and limit < LEAST_MEMORY:
                raise FramesiftError(f"The worker {worker} may use only {format_bytes(limit)}. {MORE_MEMORY}")
        for worker in paused - self.paused_since.keys():
            log.warning("Dask has paused the worker %s, which is near its memory limit.", worker)
        self.paused_since = {worker: self.paused_since.get(worker, now) for worker in paused}
        if paused and len(paused) == len(present) and now - max(self.paused_since.values()) >= PAUSED_SECONDS:
            raise FramesiftError(f"Dask has paused every worker, because the job needs more memory. {MORE_MEMORY}")


def _check_version(who: str, package: str, found: object) -> None:
    if found != (ours := version(package)):
        theirs = f"{package} {found}" if isinstance(found, str) else f"no {package}"
        raise FramesiftError(f"{who} has {theirs}, but this launcher has {ours}. Start both from the same environment.")
