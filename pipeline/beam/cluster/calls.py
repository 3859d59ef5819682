"""What the launcher calls on each worker, beside the tasks. Dask fills in `dask_worker`."""

import asyncio

from distributed import Worker, WorkerPlugin

from framesift.models.backbones.registry import backbone_of
from framesift.pipeline.beam.cluster.machines import Machine, this_machine
from framesift.pipeline.beam.cluster.parcels import Parcel, plain_errors
from framesift.pipeline.beam.cluster.process import stop_profiler
from framesift.pipeline.beam.cluster.visits import Visit, visits
from framesift.pipeline.inputs.files import storable
from framesift.pipeline.inputs.sources import describe
from framesift.pipeline.plan.jobs import Job
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.share import Share
from framesift.schemas import FramesiftError, Record
from framesift.schemas.clips import file_of
from framesift.schemas.store.index import LOG, plan_name

SEEN_ALIKE = "Use a bucket, or a shared disk that has the same path on every machine."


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
        Visit(dask_worker, topic, job, shares[dask_worker.address])

    if _Farewell.name not in dask_worker.plugins:
        await dask_worker.plugin_add(_Farewell(), _Farewell.name)
    if (dask_worker.address, topic) not in visits:
        with plain_errors():
            await asyncio.to_thread(enter, job.open())


async def dismiss(topic: str, dask_worker: Worker) -> None:
    if visit := visits.get((dask_worker.address, topic)):
        await asyncio.to_thread(visit.leave)


class _Farewell(WorkerPlugin):
    """A worker that is told to stop, as at Slurm's time limit, first commits the videos that it has finished."""

    name = "framesift"

    async def teardown(self, worker: Worker) -> None:
        for address, topic in list(visits):
            if address == worker.address:
                await dismiss(topic, worker)
