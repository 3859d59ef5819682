"""The Beam transforms. Each only wires plain functions together, and only plans are ever shuffled."""

import dataclasses
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Unpack, cast

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from framesift.pipeline.beam.sharing import SharedExtractor
from framesift.pipeline.plan.jobs import Job, ShardTask, finish_job, in_batches, read_tasks, start_job
from framesift.pipeline.plan.options import ExtractOptions, FeatureOptions
from framesift.pipeline.plan.settings import WorkerSettings, check_names, checked, settings_for, settings_from
from framesift.pipeline.plan.work import list_videos, make_plan
from framesift.pipeline.worker.commits import Committer
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import FramesiftError, Recipe, Record
from framesift.schemas.io import Folder, Location
from framesift.schemas.store.header import read_header
from framesift.schemas.store.writer import Outcome, StoreWriter


class ExtractToStore(beam.PTransform):
    """Files, folders, globs or lists in; a `Record` for each video that was worked on out. Options as for `extract`."""

    def __init__(self, store: Location, **options: Unpack[ExtractOptions]) -> None:
        super().__init__()
        self.store = Folder(store)
        self.options = checked(options, self.store)

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        shared = SharedExtractor()
        jobs = paths | beam.combiners.ToList() | "Plan" >> beam.ParDo(_Plan(shared, self.store, self.options))
        return jobs | RunJobs(shared)


class ExtractFeatures(beam.PTransform):
    """Video files in, with no store. `.features` has their `VideoFeatures`, `.rejected` a `Record` for each bad one."""

    def __init__(self, recipe: Recipe | Location | None = None, **options: Unpack[FeatureOptions]) -> None:
        super().__init__()
        check_names(options, FeatureOptions)
        self.settings = settings_from(cast(ExtractOptions, {"recipe": recipe, **options}))

    def expand(self, paths: beam.PCollection) -> Any:
        return paths | beam.ParDo(_Extract(SharedExtractor(), self.settings)).with_outputs("rejected", main="features")


class RunJobs(beam.PTransform):
    """A planned job in; a `Record` for each committed video out."""

    def __init__(self, shared: SharedExtractor, publishes: bool = True) -> None:
        super().__init__()
        self.shared, self.publishes = shared, publishes

    def expand(self, jobs: beam.PCollection) -> beam.PCollection:
        records = (
            jobs
            | "ReadPlan" >> beam.FlatMap(_tasks)
            # Without this, Dataflow fuses the fan-out with what follows, and one worker does everything.
            | "Spread" >> beam.Reshuffle()
            | "ExtractShards" >> beam.ParDo(_RunTasks(self.shared))
        )
        if self.publishes:
            done = beam.pvalue.AsSingleton(records | "Wait" >> beam.combiners.Count.Globally())
            jobs | "Publish" >> beam.Map(_publish, done)
        return records


def _tasks(job: Job) -> Iterator[tuple[Job, list[ShardTask]]]:
    tasks = read_tasks(job.store, job.number, job.private_urls) if job.has_work else ()
    light = dataclasses.replace(job, private_urls={})
    return ((light, batch) for batch in in_batches(tasks))


def _publish(job: Job, committed: int) -> None:
    finish_job(job)


class _WithExtractor(beam.DoFn):
    def __init__(self, shared: SharedExtractor) -> None:
        self.shared = shared

    def setup(self) -> None:
        self.held = ExitStack()
        self.borrowed: Extractor | None = None

    def extractor(self, settings: WorkerSettings) -> Extractor:
        self.borrowed = self.borrowed or self.held.enter_context(self.shared.borrow(settings))
        return self.borrowed

    def counted(self, records: list[Record]) -> list[Record]:
        """Beam's metrics work only in the bundle's own thread, so the extractor's times are collected here."""
        for record in records:
            beam.metrics.Metrics.counter("framesift", f"videos_{record.status}").inc()
        for stage, milliseconds in self.borrowed.unreported_milliseconds().items() if self.borrowed else ():
            beam.metrics.Metrics.counter("framesift", f"{stage}_ms").inc(milliseconds)
        return records

    def teardown(self) -> None:
        self.held.close()


class _Plan(_WithExtractor):
    def __init__(self, shared: SharedExtractor, store: Folder, options: ExtractOptions) -> None:
        super().__init__(shared)
        self.store, self.options = store, options

    def process(self, paths: list[Any]) -> Iterator[Job]:
        collection = list_videos(self.store, paths, self.options)
        for archive, problem in collection.bad_archives.items():
            logging.getLogger("framesift").warning("Videos may be missing from %s: %s.", archive, problem)
        settings, plan = settings_for(self.store, self.options), make_plan(collection, self.store, self.options)
        precision = self.extractor(settings).load_networks() if plan.todo else "float32"
        yield start_job(self.store, plan, settings, precision, self.options.get("shard_size"))[0]


class _RunTasks(_WithExtractor):
    def start_bundle(self) -> None:
        self.committer: Committer | None = None

    def process(self, element: tuple[Job, list[ShardTask]]) -> Iterable[Record]:
        job, tasks = element
        if self.committer is None:
            self.committer = Committer(self.extractor(job.settings), StoreWriter(job.store, read_header(job.store)))
        return self.counted([record for task in tasks for record in self.committer.add(task)])

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return map(GlobalWindows.windowed_value, self.counted(self.committer.flush() if self.committer else []))


class _Extract(_WithExtractor):
    """Works ahead, since a fused stage is synchronous and would leave all cores but one idle."""

    def __init__(self, shared: SharedExtractor, settings: WorkerSettings) -> None:
        super().__init__(shared)
        self.settings = settings

    def start_bundle(self) -> None:
        self.ahead: deque[tuple[Future[Outcome], Any, Any]] = deque()

    def process(
        self, path: Any, timestamp: Any = beam.DoFn.TimestampParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[Any]:
        extractor = self.extractor(self.settings)
        self.ahead.append((extractor.submit_file(path), timestamp, window))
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
            value = WindowedValue(outcome.features.load() if outcome.features else record, timestamp, [window])
            yield value if outcome.features else beam.pvalue.TaggedOutput("rejected", value)
