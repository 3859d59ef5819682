"""The launcher's view of the workers: who is there, whether each is fit for the job, and its share of its machine."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from framesift.pipeline.beam.cluster import visits
from framesift.pipeline.beam.cluster.machines import Machine, divide
from framesift.pipeline.beam.cluster.parcels import Parcel
from framesift.pipeline.worker.share import Share
from framesift.schemas import FramesiftError
from framesift.schemas.io import explain

log = logging.getLogger("framesift")

SAME_EVERYWHERE = ("framesift", "apache-beam")
LEAST_MEMORY = 800e6  # with less, Dask pauses a worker for just having imported torch and Beam
PAUSED_SECONDS = 30.0
MOST_LOSSES = 3  # looks in a row at which there were workers, and none answered
MORE_MEMORY = "Start the workers with a higher --memory-limit, or fewer of them on each machine."
SCHEDULER_LOST = "The connection to the Dask scheduler was lost. Run the same command again to resume the job."


class Workers:
    def __init__(self, client: Client, request: Parcel[Any]) -> None:
        self.client, self.request = client, request
        self.machines: dict[str, Machine] = {}
        self.shares: dict[str, Share] = {}
        self.paused_since: dict[str, float] = {}
        self.losses = 0
        for package in SAME_EVERYWHERE:
            try:
                found = client.run_on_scheduler(version, package)
            except PackageNotFoundError as error:
                found = error
            _check_version("The Dask scheduler", package, found)

    def __str__(self) -> str:
        counts = {
            "worker": len(self.shares),
            "core": sum(share.cores for share in self.shares.values()),
            "GPU": len({gpu for share in self.shares.values() for gpu in share.gpus}),
        }
        return ", ".join(f"{count} {thing}{'s' * (count != 1)}" for thing, count in counts.items())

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
            new = self.call(version, new, package, keep=(PackageNotFoundError,))
            for worker, found in new.items():
                _check_version(f"The worker {worker}", package, found)
        surveyed = self.call(visits.survey, new, self.request)
        self.losses = 0 if surveyed else self.losses + bool(present and not self.machines)
        if self.losses >= MOST_LOSSES:
            raise FramesiftError("The workers die or don't answer when framesift starts on them. See their logs.")
        self.machines |= surveyed
        self.shares = divide(self.machines, self.shares)

    def call(
        self, function: Callable[..., Any], workers: Collection[str], *arguments: Any, keep: tuple[type, ...] = ()
    ) -> dict[str, Any]:
        """The answers of the workers that are still there. An error is raised, unless it is one to `keep`."""
        with self._through_scheduler():
            answers = self.client.run(function, *arguments, workers=list(workers), on_error="return") if workers else {}
        for worker, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, (OSError, *keep)):
                raise FramesiftError(f"The worker {worker} can't do this job. {explain(answer)}")
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    @contextmanager
    def _through_scheduler(self) -> Iterator[None]:
        with suppress(OSError):
            if self.client.status == "running":
                yield
                return
        raise FramesiftError(SCHEDULER_LOST)

    def _check_memory(self, present: dict[str, Any]) -> None:
        now, paused = time.monotonic(), [worker for worker in present if present[worker]["status"] == "paused"]
        for worker, details in present.items():
            if 0 < (limit := details["memory_limit"] or 0) < LEAST_MEMORY:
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
