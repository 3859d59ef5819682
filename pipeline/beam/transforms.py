"""The Beam transforms. Each only wires plain functions together, and only plans are ever shuffled."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Unpack, cast

import apache_beam as beam

from framesift.pipeline.beam.sharing import SharedExtractor
from framesift.pipeline.beam.steps import ExtractVideos, PlanJob, RunTasks
from framesift.pipeline.plan.jobs import Job, ShardTask, finish_job, grouped_by_file, read_tasks
from framesift.pipeline.plan.options import ExtractOptions, FeatureOptions
from framesift.pipeline.plan.settings import check_names, checked, settings_from
from framesift.schemas import Recipe, UsageError
from framesift.schemas.io import Location
from framesift.schemas.store.reader import Store, folder_of


class ExtractToStore(beam.PTransform):
    """Files, folders, globs or lists in; a `Record` for each video that was worked on out. Options as for `extract`."""

    def __init__(self, store: Store | Location, **options: Unpack[ExtractOptions]) -> None:
        super().__init__()
        self.store = folder_of(store)
        self.options = checked(options, self.store)

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        if _is_on_dask(paths):
            from framesift.pipeline.beam.cluster.nesting import LaunchJob

            # The default list for no paths would come as a side input, which that runner computes apart.
            never_empty = (paths, paths.pipeline | beam.Create([None])) | beam.Flatten()
            gathered = never_empty | beam.combiners.ToList().without_defaults()
            return gathered | "Launch" >> beam.ParDo(LaunchJob(self.store, self.options))
        shared = SharedExtractor()
        jobs = paths | beam.combiners.ToList() | "Plan" >> beam.ParDo(PlanJob(shared, self.store, self.options))
        return jobs | RunJobs(shared)


class ExtractFeatures(beam.PTransform):
    """Video files in, with no store. `.features` has their `VideoFeatures`, `.rejected` a `Record` for each bad one."""

    def __init__(self, recipe: Recipe | Location | None = None, **options: Unpack[FeatureOptions]) -> None:
        super().__init__()
        check_names(options, FeatureOptions)
        self.settings = settings_from(cast(ExtractOptions, {"recipe": recipe, **options}))

    def expand(self, paths: beam.PCollection) -> Any:
        if _is_on_dask(paths):
            raise UsageError("DaskRunner would mix ExtractFeatures' two outputs together. Use ExtractToStore there.")
        return paths | beam.ParDo(ExtractVideos(SharedExtractor(), self.settings)).with_outputs(
            "rejected", main="features"
        )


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
            | "ExtractShards" >> beam.ParDo(RunTasks(self.shared))
        )
        if self.publishes:
            done = beam.pvalue.AsSingleton(records | "Wait" >> beam.combiners.Count.Globally())
            jobs | "Publish" >> beam.Map(_publish, done)
        return records


def _is_on_dask(values: beam.PCollection) -> bool:
    """By name, since the class can't be imported without Dask."""
    return any(kind.__name__ == "DaskRunner" for kind in type(values.pipeline.runner).__mro__)


def _tasks(job: Job) -> Iterator[tuple[Job, list[ShardTask]]]:
    tasks = read_tasks(job.store, job.number, job.private_urls) if job.has_work else ()
    without_urls = dataclasses.replace(job, private_urls={})  # each task has its own
    return ((without_urls, group) for group in grouped_by_file(tasks))


def _publish(job: Job, committed: int) -> None:
    finish_job(job)
