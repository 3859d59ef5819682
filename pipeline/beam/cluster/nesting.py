"""`ExtractToStore` on Dask. That runner fixes the number of tasks before anything runs, when no plan is known yet.

One task therefore plans the job, and launches it on its own cluster as `extract` would.
"""

import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from distributed import get_worker, worker_client

from framesift.pipeline.beam.cluster.launcher import Cluster
from framesift.pipeline.beam.cluster.parcels import plain_errors
from framesift.pipeline.beam.cluster.process import stop_profiler
from framesift.pipeline.beam.cluster.visits import is_called_off
from framesift.pipeline.beam.cluster.workers import Workers
from framesift.pipeline.plan.jobs import finish_job, start_job
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.work import plan_work
from framesift.schemas import Record
from framesift.schemas.io import Folder


class LaunchJob(beam.DoFn):
    def __init__(self, store: Folder, options: ExtractOptions) -> None:
        self.store, self.options = store, options
        self.attempts = f"framesift-{uuid.uuid4().hex}"  # the key under which the scheduler keeps their job numbers

    def process(self, paths: list[Any]) -> Iterator[Record]:
        stop_profiler(worker := get_worker())
        with plain_errors(), worker_client() as client:
            cluster = Cluster(Workers(client, is_called_off=partial(is_called_off, worker, worker.get_current_task())))
            settings, plan = plan_work(self.store, [path for path in paths if path is not None], self.options)
            if plan.todo:
                job, plan = cluster.start_job(self.store, plan, settings)
                # If this worker is lost, another resumes, and must also emit what the earlier attempts have done.
                client.set_metadata(self.attempts, [*client.get_metadata(self.attempts, []), job.number])
                cluster.run(job)
            else:
                job, plan = start_job(self.store, plan, settings)
            index, jobs = finish_job(job), client.get_metadata(self.attempts, [])
        worked_on = set(plan.ids) - {record.id for record in plan.moved}
        outcomes = index.records("stored", "rejected")
        return (record for record in outcomes if record.job in jobs and record.id in worked_on)
