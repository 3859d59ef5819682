"""From Beam's --dask options to an open cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.dask.dask_runner import DaskOptions
from distributed import Client

from framesift.pipeline.beam.cluster.launcher import Cluster
from framesift.pipeline.beam.cluster.workers import Workers
from framesift.pipeline.beam.logs import silenced
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import explain, redact


@contextmanager
def connected(options: PipelineOptions) -> Iterator[Cluster]:
    given = options.view_as(DaskOptions)
    address, file = given.address or dask.config.get("scheduler-address", None), given.scheduler_file
    if not address and not file:
        raise UsageError("DaskRunner needs --dask_client_address. For this machine alone, leave out --runner.")
    if options.view_as(StandardOptions).no_wait_until_finish:
        raise UsageError("A job on Dask stops with its launcher. Leave out --no_wait_until_finish, and use nohup.")
    if given.npartitions is not None and given.npartitions < 1:
        raise UsageError("--dask_npartitions must be 1 or more.")
    if given.partition_size not in (None, 1):
        raise UsageError("A task is one shard. Leave out --dask_partition_size, or give --dask_npartitions.")
    if file and not os.path.isfile(file):  # Dask would wait for it for ever
        raise FramesiftError(f"There is no file {file}. `dask scheduler --scheduler-file` writes one.")
    timeout = given.timeout if isinstance(given.timeout, int) else None
    settings = {"name": given.name, "connection_limit": given.connection_limit, "set_as_default": False}
    try:
        client = Client(given.address, scheduler_file=file, **settings, **({"timeout": timeout} if timeout else {}))
    except OSError:
        raise FramesiftError(
            f"No Dask scheduler answers at {redact(address or file)}. Check the address that `dask scheduler` printed."
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"Can't use the scheduler at {redact(address or file)} ({explain(error)}).") from None
    try:
        yield Cluster(Workers(client, timeout), given.npartitions)
    finally:
        with silenced("distributed.client"):  # one that is trying to connect again would log a traceback
            client.close()
