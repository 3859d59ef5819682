"""What would make a job fail on workers elsewhere, found before it is submitted; and the dry run."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import entry_points
from typing import Any

from framesift.models.backbones import user_files
from framesift.models.backbones.registry import PLUG_INS
from framesift.models.backbones.spec import OWN_WEIGHTS
from framesift.pipeline.beam.runners import Runner, build_pipeline
from framesift.pipeline.inputs.lists.reader import is_path_list
from framesift.pipeline.plan.jobs import Job
from framesift.pipeline.plan.options import ExtractOptions
from framesift.pipeline.plan.settings import WorkerSettings, settings_from
from framesift.pipeline.plan.work import JobPlan
from framesift.schemas import FramesiftError
from framesift.schemas.io import Folder, Location, absolute, exists, redact
from framesift.schemas.recipe import RANDOM_WEIGHTS, Recipe
from framesift.schemas.store.header import Header, Precision

log = logging.getLogger("framesift")

IMAGE_FOLDER = "/opt/framesift/"  # local files that Dataflow's workers do have


def check_request(runner: Runner, store: Folder, videos: Sequence[Location], options: ExtractOptions) -> None:
    _refuse(_request_problems(runner, store, videos, options))


def check_work(runner: Runner, settings: WorkerSettings, plan: JobPlan) -> None:
    if runner.is_dataflow:
        _refuse(_place_problems("video", (plan.private_urls.get(video.id, video.source) for video in plan.todo)))
        _refuse(_weight_problems(settings.recipe))
    check_weights(settings.recipe)
    if runner.is_dataflow:
        _refuse(_lost_weights(settings.recipe))


def check_weights(recipe: Recipe) -> None:
    """Fails unless they can be fetched, and fit their networks."""
    from framesift.models.backbones.weights import load_body  # a job with nothing to do does without torch

    for name, stream in recipe.streams.items():
        load_body(name, stream)


def expected_precision(runner: Runner, device: str) -> Precision:
    """Each worker checks it, and uses float32 if it must."""
    if not runner.is_local:
        return "float16" if device.startswith("cuda") else "float32"
    from framesift.models.hardware import resolve_devices
    from framesift.models.runtime.tuning import fastest_precision

    return fastest_precision(resolve_devices(device)[0])


def dry_run(runner: Runner, store: Folder, videos: Sequence[Location], options: ExtractOptions) -> dict[str, Any]:
    """Builds the job and returns Beam's options. It reads no videos, store or weights, and opens no connection."""
    from framesift.pipeline.beam.dataflow import go_offline

    problems = list(_request_problems(runner, store, videos, options))
    if isinstance(recipe := options.get("recipe"), str) and "://" in absolute(recipe):
        problems.append(f"A dry run doesn't fetch the recipe {redact(recipe)}, so it is unchecked.")
        options = {"device": options.get("device", "auto")}
    settings = settings_from(options, offline=True)
    for problem in (*problems, *(_weight_problems(settings.recipe) if runner.is_dataflow else ())):
        log.warning("Warning: %s", problem)
    taken_out = go_offline(runner.options) if runner.is_dataflow else {}
    pipeline = build_pipeline(
        runner, Job(store, Header(settings.recipe), number=0, has_work=True, settings=settings, private_urls={})
    )
    if runner.is_dataflow:  # other runners know no dry run
        pipeline.run()
    return pipeline.options.get_all_options(drop_default=True) | taken_out


def _request_problems(
    runner: Runner, store: Folder, videos: Sequence[Location], options: ExtractOptions
) -> Iterator[str]:
    if runner.is_dataflow:
        from framesift.pipeline.beam.dataflow import option_problems

        yield from _place_problems("store", map(absolute, filter(None, [store.url, options.get("regenerate_from")])))
        # Only this machine reads a list, so that may be local.
        yield from _place_problems("video", (url for url in map(absolute, videos) if not is_path_list(url)))
        yield from option_problems(runner.options, options.get("device", "auto"))


def _refuse(problems: Iterable[str]) -> None:
    if found := list(problems):
        raise FramesiftError("\n".join(found))


def _place_problems(what: str, urls: Iterable[str]) -> Iterator[str]:
    """At most one, for the first URL that workers couldn't open."""
    for url in urls:
        if "://" not in url or url.startswith("memory://"):
            yield f"Workers can't see the {what} {url}, which is on this machine. Use a bucket."
            return
        if redact(url) != url:
            yield f"The {what} {redact(url)} has a password or query, which workers aren't sent. Use a bucket."
            return


def _weight_problems(recipe: Recipe) -> Iterator[str]:
    for name, stream in recipe.streams.items():
        if file := user_files.split(stream.network):
            if not file[0].startswith(IMAGE_FOLDER):
                yield f"Workers can't see {file[0]}. Put it in {IMAGE_FOLDER}, both here and in the image."
        elif stream.weights == OWN_WEIGHTS and not entry_points(group=PLUG_INS, name=stream.network):
            yield f"Workers wouldn't know {stream.network}. Install it in the image, with a {PLUG_INS} entry point."
        if stream.weights not in (RANDOM_WEIGHTS, OWN_WEIGHTS) and not stream.weights.startswith(IMAGE_FOLDER):
            yield from _place_problems(f"{name} weights", [stream.weights])


def _lost_weights(recipe: Recipe) -> Iterator[str]:
    """Those that only this machine's cache has, which workers don't share."""
    for name, stream in recipe.streams.items():
        if stream.weights.startswith(("http", "gs:", "s3:")) and not exists(stream.weights):
            yield f"Workers can't get {stream.weights}. Give a copy in a bucket as --{name}-weights."
