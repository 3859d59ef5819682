"""The options that a Dataflow job needs."""

import re
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    WorkerOptions,
)
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator

from framesift.schemas import UsageError
from framesift.schemas.io import Folder, redact

# Decoding bounds a GPU, so each gets the most cores that it can keep busy or that come with it.
GPUS = {
    "l4": ("nvidia-l4", "g2-standard-16"),
    "t4": ("nvidia-tesla-t4", "n1-standard-8"),
    "a100": ("nvidia-tesla-a100", "a2-highgpu-1g"),
}
CPU_MACHINE = "n2-standard-8"
DISK_GB = 100  # the image, and the videos being decoded
THREADS = 4  # one bundle's last videos don't fill a machine, so several run at once
# With other values, Beam fetches packages, images, secrets or running jobs while it builds a job, even in a dry run.
OFFLINE_OPTIONS: dict[str, str | None] = {
    **dict.fromkeys(("requirements_file", "setup_file", "extra_packages", "prebuild_sdk_container_engine")),
    **dict.fromkeys(("update", "transform_name_mapping", "gbek")),
    "sdk_location": "container",
}


def add_defaults(options: PipelineOptions, gpu: str | None, store: Folder) -> None:
    """Fills in only what the user's own options leave open."""
    cloud, worker = options.view_as(GoogleCloudOptions), options.view_as(WorkerOptions)
    if missing := [f"--{name}" for name in ("project", "region") if not getattr(cloud, name)]:
        raise UsageError(f"Dataflow needs {' and '.join(missing)}.")
    if gpu is not None and gpu not in GPUS:
        raise UsageError(f"Unknown GPU {gpu!r}. Choose from {', '.join(GPUS)}.")
    if gpu and not has_gpu(options):
        accelerator = f"worker_accelerator=type:{GPUS[gpu][0]};count:1;install-nvidia-driver:latest"
        cloud.dataflow_service_options = [*(cloud.dataflow_service_options or ()), accelerator]
    if gpu or not has_gpu(options):
        worker.machine_type = worker.machine_type or (GPUS[gpu][1] if gpu else CPU_MACHINE)
    worker.disk_size_gb = worker.disk_size_gb or DISK_GB

    # One process uses the whole machine; Dataflow's default of one for each core would load the networks in each.
    debug = options.view_as(DebugOptions)
    if not any("use_nvidia_mps" in option for option in cloud.dataflow_service_options or ()):
        debug.add_experiment("no_use_multiple_sdk_containers")
    debug.number_of_worker_harness_threads = debug.number_of_worker_harness_threads or THREADS
    if worker.sdk_container_image and options.view_as(SetupOptions).sdk_location == "default":
        options.view_as(SetupOptions).sdk_location = "container"

    # In place of a folder that is missing or that it can't use, Beam would create a bucket.
    for name in ("temp_location", "staging_location"):
        if (place := getattr(cloud, name)) is not None and not _is_bucket_folder(place):
            raise UsageError(
                f"--{name} must be gs://BUCKET/FOLDER, not {redact(place)!r}. "
                "A bucket's name has at least three lower-case letters or digits."
            )
    if not has_temporary_folder(options) and _is_bucket_folder(store.url):
        cloud.temp_location = f"{store}-dataflow"


def go_offline(options: PipelineOptions) -> dict[str, Any]:
    """Takes out the options that would make Beam open a connection, and returns them."""
    given = options.get_all_options(drop_default=True)
    taken = {name: given[name] for name in OFFLINE_OPTIONS if name in given}
    cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
    for name in taken:
        setattr(cloud if hasattr(cloud, name) else setup, name, OFFLINE_OPTIONS[name])
    if not has_temporary_folder(options):
        cloud.temp_location = "gs://bucket/folder"
    return taken


def has_gpu(options: PipelineOptions) -> bool:
    service_options = options.view_as(GoogleCloudOptions).dataflow_service_options or ()
    return any(option.startswith("worker_accelerator=") for option in service_options)


def has_temporary_folder(options: PipelineOptions) -> bool:
    cloud = options.view_as(GoogleCloudOptions)
    return bool(cloud.temp_location or cloud.staging_location)


def _is_bucket_folder(place: str) -> bool:
    """By Beam's own rule."""
    options = GoogleCloudOptions([], temp_location=place)
    return not PipelineOptionsValidator(options, None).validate_gcs_path(options, "temp_location")


def option_problems(options: PipelineOptions, device: str) -> Iterator[str]:
    if device not in ("auto", "cpu") and not (re.fullmatch(r"cuda(:\d+)?", device) and has_gpu(options)):
        yield f"Workers wouldn't have the device {device!r}. Leave out --device, and ask for a GPU with --gpu."
    setup = options.view_as(SetupOptions)
    if not (options.view_as(WorkerOptions).sdk_container_image or setup.setup_file or setup.extra_packages):
        yield "Workers wouldn't have framesift. Build docker/Dockerfile, and give it as --sdk_container_image."
    if not has_temporary_folder(options):
        yield "Dataflow needs a folder in a bucket for its own files. Give --temp_location gs://BUCKET/FOLDER."
