"""The Beam transforms. Each only wires plain functions together, and only plans are ever shuffled."""

import dataclasses
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Unpack

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from framesift.models.recipes.resolver import RecipeChanges, resolve_recipe
from framesift.pipeline.inputs.sources import storable
from framesift.pipeline.plan.jobs import Job, Request, exact_or_fastest, finish_job, start_job
from framesift.pipeline.plan.work import Plan, Task, read_tasks
from framesift.pipeline.worker.commits import TaskRunner
from framesift.pipeline.worker.extractor import Extractor, Settings, shared_extractor
from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import Location, absolute
from framesift.schemas.recipe import Recipe
from framesift.schemas.store.header import Precision, read_header
from framesift.schemas.store.records import Record
from framesift.schemas.store.writer import Outcome, StoreWriter


class ExtractToStore(beam.PTransform):
    """Files, folders, globs or lists in; a `Record` for each video that was worked on out. Options as for `extract`."""

    def __init__(
        self,
        store: Location,
        *,
        recipe: Recipe | Location | None = None,
        root: Location | None = None,
        precision: str = "auto",
        device: str = "auto",
        shard_size: int | None = None,
        retry_rejected: bool = False,
        replace: bool = False,
        **changes: Unpack[RecipeChanges],
    ) -> None:
        super().__init__()
        self.request = Request(
            Folder(store), recipe, changes, root, None, precision, device, shard_size, retry_rejected, replace
        )

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        return paths | beam.combiners.ToList() | "Plan" >> beam.ParDo(_Plan(self.request)) | RunJobs()


class ExtractFeatures(beam.PTransform):
    """Video files in, with no store. `.features` has their `VideoFeatures`, `.rejected` a `Record` for each bad one."""

    def __init__(
        self,
        recipe: Recipe | Location | None = None,
        *,
        precision: str = "auto",
        device: str = "auto",
        **changes: Unpack[RecipeChanges],
    ) -> None:
        super().__init__()
        self.settings = Settings(resolve_recipe(recipe, changes), device, exact_or_fastest(precision))

    def expand(self, paths: beam.PCollection) -> Any:
        return paths | beam.ParDo(_Extract(self.settings)).with_outputs("rejected", main="features")


class RunJobs(beam.PTransform):
    """Planned jobs in; a `Record` for each committed video out."""

    def expand(self, jobs: beam.PCollection) -> beam.PCollection:
        records = (
            jobs
            | "ReadPlan" >> beam.FlatMap(_tasks)
            # Without this, Dataflow fuses the fan-out with what follows, and one worker does everything.
            | "Spread" >> beam.Reshuffle()
            | "ExtractShards" >> beam.ParDo(_RunTasks())
        )
        done = beam.pvalue.AsSingleton(records | "Wait" >> beam.combiners.Count.Globally())
        jobs | "Publish" >> beam.Map(_publish, done)
        return records


def _tasks(job: Job) -> Iterator[tuple[Job, Task]]:
    tasks = read_tasks(job.store, job.number, job.private_urls) if job.has_work else ()
    light = dataclasses.replace(job, private_urls={})
    return ((light, task) for task in tasks)


def _publish(job: Job, committed: int) -> None:
    finish_job(job)


class _WithExtractor(beam.DoFn):
    def setup(self) -> None:
        self.held = ExitStack()
        self.extractors: dict[str, Extractor] = {}

    def extractor(self, settings: Settings) -> Extractor:
        if settings.token not in self.extractors:
            self.extractors[settings.token] = self.held.enter_context(shared_extractor(settings))
        return self.extractors[settings.token]

    def counted(self, records: list[Record]) -> list[Record]:
        """Beam's metrics work only in the bundle's own thread, so the extractor's times are collected here."""
        for record in records:
            beam.metrics.Metrics.counter("framesift", f"videos_{record.status}").inc()
        for extractor in self.extractors.values():
            for stage, milliseconds in extractor.unreported_milliseconds().items():
                beam.metrics.Metrics.counter("framesift", f"{stage}_ms").inc(milliseconds)
        return records

    def teardown(self) -> None:
        self.held.close()


class _Plan(_WithExtractor):
    def __init__(self, request: Request) -> None:
        self.request = request

    def process(self, paths: list[Any]) -> Iterator[Job]:
        def get_ready(settings: Settings, plan: Plan) -> Precision:
            return self.extractor(settings).load_networks()

        yield start_job(self.request, paths, get_ready)[0]


class _RunTasks(_WithExtractor):
    def start_bundle(self) -> None:
        self.runners: dict[str, TaskRunner] = {}

    def process(self, element: tuple[Job, Task]) -> Iterable[Record]:
        job, task = element
        if job.settings.token not in self.runners:
            writer = StoreWriter(job.store, read_header(job.store))
            self.runners[job.settings.token] = TaskRunner(self.extractor(job.settings), writer)
        return self.counted(self.runners[job.settings.token].add(task))

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for runner in self.runners.values():
            yield from map(GlobalWindows.windowed_value, self.counted(runner.flush()))


class _Extract(_WithExtractor):
    """Works ahead, since a fused stage is synchronous and would leave all cores but one idle."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def start_bundle(self) -> None:
        self.ahead: deque[tuple[Future[Outcome], Any, Any]] = deque()

    def process(
        self, path: Any, timestamp: Any = beam.DoFn.TimestampParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[Any]:
        extractor, url = self.extractor(self.settings), absolute(path)
        video = Record(storable(os.fspath(path)), "pending", storable(url), 0, "")
        self.ahead.append((extractor.submit(video, url), timestamp, window))
        yield from self._finished(2 * extractor.concurrency)

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._finished(0)

    def _finished(self, left_running: int) -> Iterator[Any]:
        while len(self.ahead) > left_running:
            future, timestamp, window = self.ahead.popleft()
            outcome = future.result()
            (record,) = self.counted([outcome.record])
            if record.status == "pending":
                raise FramesiftError(f"Can't read {record.source}: {record.reason}")
            value = WindowedValue(outcome.features or record, timestamp, [window])
            yield value if outcome.features else beam.pvalue.TaggedOutput("rejected", value)
