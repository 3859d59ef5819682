"""Choosing a Beam runner, and running a job on it. Beam is slow to import, so that waits until a job has work."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from framesift.pipeline.beam.logs import silenced
from framesift.pipeline.plan.jobs import Job
from framesift.pipeline.plan.options import ExtractOptions
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import Folder, explain

if TYPE_CHECKING:
    from framesift.pipeline.beam.cluster.launcher import Cluster
    from framesift.pipeline.worker.extractor import Extractor

log = logging.getLogger("framesift")

LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
LOCAL_NAMES = ("", "direct", "directrunner", "fnapi", "fnapirunner")
DASK_NAMES = ("dask", "daskrunner")


@dataclass(frozen=True)
class Runner:
    """By default, this process."""

    options: Any = None  # Beam's PipelineOptions
    is_local: bool = True
    is_in_process: bool = True
    is_dataflow: bool = False
    is_dask: bool = False
    is_dry_run: bool = False
    is_template: bool = False
    has_gpu: bool = False
    waits: bool = True

    def with_device(self, options: ExtractOptions) -> ExtractOptions:
        """A worker whose GPU is paid for but doesn't work must fail, not go on with its CPU."""
        is_left_open = options.get("device", "auto") == "auto"
        return options | {"device": "cuda"} if self.has_gpu and is_left_open else options

    def connect(self) -> AbstractContextManager["Cluster | None"]:
        if not self.is_dask:
            return nullcontext()
        from framesift.pipeline.beam.cluster.connection import connected

        return connected(self.options)


def choose_runner(beam_args: Sequence[str], gpu: str | None, store: Folder) -> Runner:
    if not beam_args and not gpu:
        return Runner()
    from framesift.pipeline.beam import dataflow
    from framesift.pipeline.beam.options import DASK_RUNNER, load_dask_runner, parse_options, set_runner

    options = parse_options(beam_args)
    given = options.get_all_options()
    name = (given["runner"] or "").lower()
    is_local, is_dataflow = name in LOCAL_NAMES, "dataflow" in name
    if is_dataflow:
        dataflow.add_defaults(options, gpu, store)
    elif gpu:
        raise UsageError("--gpu is for --runner=DataflowRunner. This machine's own GPUs are used without it.")
    if is_dask := name.rpartition(".")[2] in DASK_NAMES:
        load_dask_runner()
    elif stray := [word for word in beam_args if word.startswith("--dask")]:
        raise UsageError(f"{stray[0].partition('=')[0]} is for --runner=DaskRunner. Add that, or leave it out.")
    # DirectRunner would try to download Prism, and Beam has no short name for DaskRunner.
    set_runner(options, LOCAL_RUNNER if is_local else DASK_RUNNER if is_dask else given["runner"])
    is_template = is_dataflow and bool(given["template_location"])
    return Runner(
        options,
        is_local=is_local,
        is_in_process=is_local and given["direct_running_mode"] != "multi_processing",
        is_dataflow=is_dataflow,
        is_dask=is_dask,
        is_dry_run=given["dry_run"],
        is_template=is_template,
        has_gpu=is_dataflow and dataflow.has_gpu(options),
        waits=is_local or not (given["no_wait_until_finish"] or is_template),
    )


def build_pipeline(runner: Runner, job: Job, extractor: "Extractor | None" = None) -> Any:
    """Workers use `extractor` if it is given, and otherwise make their own."""
    import apache_beam as beam

    from framesift.pipeline.beam.options import new_pipeline, parse_options
    from framesift.pipeline.beam.sharing import SharedExtractor
    from framesift.pipeline.beam.transforms import RunJobs

    pipeline = new_pipeline(runner.options or parse_options([f"--runner={LOCAL_RUNNER}"]))
    pipeline | "Job" >> beam.Create([job]) | RunJobs(SharedExtractor(extractor), publishes=not runner.is_in_process)
    return pipeline


def run_job(runner: Runner, job: Job, extractor: "Extractor | None" = None) -> None:
    pipeline = build_pipeline(runner, job, extractor)
    try:
        with silenced("apache_beam.runners.common"):  # it logs each error with a traceback before raising it
            result = pipeline.run()
            if runner.is_dataflow and result.has_job:
                log.warning("Dataflow job %s goes on if you stop this command or log out.", result.job_id())
            if runner.waits:
                result.wait_until_finish()
    except BaseException as error:
        # An error from this thread comes as a copy with its step's name added, and any other as its traceback's text.
        if getattr(error, "_tagged_with_step", False) and error.__context__:
            raise error.__context__ from None
        if not isinstance(error, Exception):
            raise
        cause = explain(error).strip().rpartition("\n")[2]
        raise FramesiftError(f"The job failed: {cause}\nRun the same command again to resume it.") from error
