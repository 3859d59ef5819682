"""The step that Dask runs. The scheduler unpickles it too, so this file does without torch."""

from distributed import get_worker

from framesift.pipeline.beam.cluster.parcels import Parcel, plain_errors


def run_tasks(tasks: Parcel, topic: str) -> list[None]:
    """It emits nothing, since Dask would run a task again to get back the output of a worker that it has lost."""
    from framesift.pipeline.beam.cluster.visits import await_visit

    visit = await_visit(worker := get_worker(), topic)
    with plain_errors(f"On the worker {worker.address}: "):
        visit.host(tasks.open())
    return []
