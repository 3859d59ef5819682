"""The DoFns: what a worker does with an element, on any runner."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from framesift.pipeline.beam.sharing import SharedExtractor
from framesift.pipeline.plan.jobs import Job, ShardTask, start_job
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.plan.work import plan_work
from framesift.pipeline.worker.commits import Committer
from framesift.pipeline.worker.extractor import Extractor
from framesift.schemas import FramesiftError, Record
from framesift.schemas.io import Folder
from framesift.schemas.store.writing.writer import Outcome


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
        if self.borrowed:
            for stage, milliseconds in self.borrowed.unreported_milliseconds().items():
                beam.metrics.Metrics.counter("framesift", f"{stage}_ms").inc(milliseconds)
        return records

    def teardown(self) -> None:
        self.held.close()


class PlanJob(_WithExtractor):
    def __init__(self, shared: SharedExtractor, store: Folder, options: ExtractOptions) -> None:
        super().__init__(shared)
        self.store, self.options = store, options

    def process(self, paths: list[Any]) -> Iterator[Job]:
        settings, plan = plan_work(self.store, paths, self.options)
        precision = self.extractor(settings).load_networks() if plan.todo else "float32"
        yield start_job(self.store, plan, settings, precision)[0]


class RunTasks(_WithExtractor):
    def start_bundle(self) -> None:
        self.committer: Committer | None = None

    def process(self, element: tuple[Job, list[ShardTask]]) -> Iterable[Record]:
        job, tasks = element
        if self.committer is None:
            self.committer = Committer(self.extractor(job.settings), job.writer())
        return self.counted([record for task in tasks for record in self.committer.add(task)])

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return map(GlobalWindows.windowed_value, self.counted(self.committer.flush() if self.committer else []))


class ExtractVideos(_WithExtractor):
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
