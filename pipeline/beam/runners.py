"""Runs a planned job on the Beam runner that the options name."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
)

from framesift.models.backbones.weights import load_body
from framesift.models.hardware import resolve_devices
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.network import fastest_precision
from framesift.pipeline.beam import dataflow
from framesift.pipeline.beam.options import split_beam_arguments
from framesift.pipeline.beam.transforms import RunJobs
from framesift.pipeline.inputs.path_lists import is_path_list
from framesift.pipeline.plan.jobs import Job, Request, exact_or_fastest
from framesift.pipeline.plan.work import Plan
from framesift.pipeline.worker.extractor import Settings
from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.io.files import exists
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import Location, absolute, redact
from framesift.schemas.io.retries import explain
from framesift.schemas.store.header import Precision

log = logging.getLogger("framesift")

LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
LOCAL_NAMES = ("", "direct", "directrunner", "fnapi", "fnapirunner")


class Runner:
    def __init__(self, beam_args: Sequence[str], gpu: str | None, store: Folder) -> None:
        flags, stray = split_beam_arguments(beam_args)
        if stray:
            raise UsageError(f"{stray[0]!r} is not a Beam option.")
        self.options = options = PipelineOptions(flags)
        standard, setup, test = (options.view_as(view) for view in (StandardOptions, SetupOptions, TestOptions))
        name = (standard.runner or "").lower()
        self.is_local, self.is_dataflow = name in LOCAL_NAMES, "dataflow" in name
        self.is_in_process = self.is_local and options.view_as(DirectOptions).direct_running_mode != "multi_processing"
        # To Beam, any word is a yes, "False" too.
        self.is_dry_run = test.dry_run = str(test.dry_run).lower() not in ("false", "0", "no", "")
        self.is_template = self.is_dataflow and bool(options.view_as(GoogleCloudOptions).template_location)
        self.waits = self.is_local or not (standard.no_wait_until_finish or self.is_template)
        setup.save_main_session = bool(setup.save_main_session)  # workers need nothing from the user's script

        if self.is_local:
            standard.runner = LOCAL_RUNNER  # DirectRunner would first try to download Prism
        if self.is_dataflow:
            dataflow.add_defaults(options, gpu, store)
        elif gpu:
            raise UsageError("--gpu is for --runner=DataflowRunner. This machine's own GPUs are used without it.")
        try:
            beam.runners.create_runner(standard.runner)
            if self.is_dataflow:
                from apache_beam.runners.dataflow.internal import apiclient  # noqa: F401
        except ImportError as error:
            raise FramesiftError(f"{standard.runner} needs another package: install framesift[gcp]") from error
        except ValueError as error:
            raise UsageError(f"Can't use the runner {standard.runner}: {error}") from error

    def adapt(self, request: Request) -> Request:
        """A worker whose GPU is paid for but doesn't work must fail, not go on with its CPU."""
        is_on_gpu = self.is_dataflow and request.device == "auto" and dataflow.has_gpu(self.options)
        return dataclasses.replace(request, device="cuda") if is_on_gpu else request

    def check_request(self, request: Request, videos: Sequence[Location]) -> None:
        _refuse(self._request_problems(request, videos))

    def check_work(self, settings: Settings, plan: Plan) -> Precision:
        """Returns the precision to expect of workers elsewhere. Each checks it, and uses float32 if it must."""
        if self.is_dataflow:
            _refuse(dataflow.place_problems("video", (plan.private_urls.get(v.id, v.source) for v in plan.todo)))
            _refuse(dataflow.weight_problems(settings.recipe))
        for name, stream in settings.recipe.streams.items():
            load_body(name, stream)
            # That may have come from this machine's cache, which workers don't share.
            if self.is_dataflow and stream.weights.startswith(("http", "gs:", "s3:")) and not exists(stream.weights):
                _refuse([f"Workers can't get {stream.weights}. Give a copy in a bucket as --{name}-weights."])
        if self.is_local:
            return fastest_precision(resolve_devices(settings.device)[0])
        return "float16" if settings.device.startswith("cuda") else "float32"

    def dry_run(self, request: Request, videos: Sequence[Location]) -> dict[str, Any]:
        """Builds the job and returns its options. It reads no videos, store or weights, and opens no connection."""
        if isinstance(request.recipe, str) and "://" in absolute(request.recipe):
            log.warning("Warning: A dry run doesn't fetch the recipe %s, so it is unchecked.", redact(request.recipe))
            request = dataclasses.replace(request, recipe=None, changes={})
        recipe = resolve_recipe(request.recipe, request.changes, offline=True)
        for problem in self._request_problems(request, videos):
            log.warning("Warning: %s", problem)
        for problem in dataflow.weight_problems(recipe) if self.is_dataflow else ():
            log.warning("Warning: %s", problem)
        settings = Settings(recipe, request.device, exact_or_fastest(request.precision))
        taken_out = dataflow.go_offline(self.options) if self.is_dataflow else {}
        pipeline = self.build(Job(request.store, 0, True, settings, {}))
        if self.is_dataflow:  # other runners know no dry run
            pipeline.run()
        return pipeline.options.get_all_options(drop_default=True) | taken_out

    def build(self, job: Job) -> beam.Pipeline:
        try:
            pipeline = beam.Pipeline(options=self.options)
        except ValueError as error:
            raise UsageError(str(error)) from error
        os.rmdir(pipeline.local_tempdir)  # only other languages' transforms use it, and a kill would leave it for ever
        pipeline | "Job" >> beam.Create([job]) | RunJobs()
        return pipeline

    def run(self, job: Job) -> None:
        pipeline = self.build(job)
        # Beam logs each error with a traceback before raising it, and adds its step's name to the message.
        chatter = logging.getLogger("apache_beam.runners.common")
        chatter.addFilter(silence := lambda record: False)
        try:
            result = pipeline.run()
            if self.is_dataflow and result.has_job:
                log.warning("Dataflow job %s goes on if you stop this command or log out.", result.job_id())
            if self.waits:
                result.wait_until_finish()
        except BaseException as error:
            if self.is_in_process or not isinstance(error, Exception):
                raise _original(error) from None
            cause = explain(error).strip().rpartition("\n")[2]  # a worker's error comes as the text of its traceback
            raise FramesiftError(f"The job failed: {cause}\nRun the same command again to resume it.") from error
        finally:
            chatter.removeFilter(silence)

    def _request_problems(self, request: Request, videos: Sequence[Location]) -> Iterator[str]:
        if self.is_dataflow:
            stores = [store.url for store in (request.store, request.earlier) if store]
            yield from dataflow.place_problems("store", stores)
            # Only this machine reads a list, so that may be local.
            yield from dataflow.place_problems("video", (url for url in map(absolute, videos) if not is_path_list(url)))
            yield from dataflow.option_problems(self.options, request.device)


def _refuse(problems: Iterable[str]) -> None:
    if found := list(problems):
        raise FramesiftError("\n".join(found))


def _original(error: BaseException) -> BaseException:
    while error.__context__ and "[while running " in str(error):
        error = error.__context__
    return error
