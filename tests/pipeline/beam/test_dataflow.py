"""Dataflow as far as it goes without a cloud. Any attempt to reach another host fails the test."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from framesift.models import hardware
from framesift.models.backbones.registry import register_backbone
from framesift.pipeline import extract
from framesift.pipeline.beam.runners import build_pipeline, choose_runner
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.plan.jobs import start_job
from framesift.pipeline.plan.settings import settings_for
from framesift.pipeline.plan.work import make_plan
from framesift.schemas import FramesiftError, UsageError, open_store, verify
from framesift.schemas.io.folder import Folder
from tests.pipeline.conftest import assert_same
from tests.servers import cloud_storage

ROOT = Path(__file__).parents[3]
DATAFLOW = ["--runner=DataflowRunner", "--project", "my-project", "--region", "us-central1"]
IMAGE = ["--sdk_container_image", "example.test/framesift:1"]
DRY = [*DATAFLOW, *IMAGE, "--dry_run=True"]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    attempts = []

    def guarded(function, host_of):
        def call(*arguments, **options):
            if (host := host_of(*arguments)) not in ("127.0.0.1", "localhost", None):
                attempts.append(host)
                raise OSError("tests stay on loopback")
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *rest: host))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda sock, address: address[0]))
    yield
    assert attempts == []


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as monkeypatch, cloud_storage("s3", monkeypatch) as cloud:
        yield cloud


def test_the_real_job_has_the_options_and_a_graph_that_does_not_grow(tiny, tmp_path):
    sizes = []
    for count in (10, 10_000):
        videos, store = tmp_path / f"{count:06d}", Folder(tmp_path / f"{count:06d}.zarr")
        videos.mkdir()
        for number in range(count):
            os.close(os.open(f"{videos}/{number}.mp4", os.O_CREAT))
        runner = choose_runner(DRY, "l4", Folder("gs://team/store.zarr"))
        options = runner.with_device({"recipe": tiny})
        plan = make_plan(find_videos([videos]), store, options)
        job, plan = start_job(store, plan, settings_for(store, options), "float16")
        assert (len(plan.todo), job.settings.device) == (count, "cuda")
        built = build_pipeline(runner, job).run().job
        sizes.append(built.proto_pipeline.ByteSize())
        shutil.rmtree(videos)
    assert sizes[0] == pytest.approx(sizes[1], abs=200) and sizes[1] < 100_000  # compression varies a little

    options = built.options.get_all_options()
    assert options["dataflow_service_options"] == [
        "worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver:latest"
    ]
    assert (options["machine_type"], options["disk_size_gb"]) == ("g2-standard-16", 100)
    assert options["sdk_location"] == "container" and options["temp_location"].startswith(
        "gs://team/store.zarr-dataflow"
    )
    assert "no_use_multiple_sdk_containers" in options["experiments"]
    assert all(b"example.test/framesift:1" in e.payload for e in built.proto_pipeline.components.environments.values())


def test_beams_own_options_win():
    mps = "worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver;use_nvidia_mps"
    own = ["--worker_machine_type=g2-standard-32", "--disk_size_gb=70", "--dataflow_service_options", mps]
    options = choose_runner([*DRY, *own], "l4", Folder("gs://team/store.zarr")).options.get_all_options()
    assert (options["machine_type"], options["disk_size_gb"]) == ("g2-standard-32", 70)
    assert options["dataflow_service_options"] == [mps] and not options["experiments"]


def test_a_dry_run_warns_and_changes_nothing(videos, tmp_path, caplog):
    options = extract(videos, tmp_path / "store", motion_weights="local.pth", gpu="t4", beam_args=DRY).dry_run
    assert options["machine_type"] == "n1-standard-8"
    assert all(f"can't see the {what}" in caplog.text for what in ("store", "video", "motion weights"))
    assert extract(videos, tmp_path / "store", beam_args=["--dry_run=True"]).dry_run
    assert not (tmp_path / "store").exists()
    assert not choose_runner(["--dry_run=False"], None, Folder("store")).is_dry_run


@pytest.fixture
def no_connections(monkeypatch):
    """Not even to loopback, nor through another program."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        pytest.fail(f"it reached for {arguments}")  # no `except Exception` catches this and tries again

    def run(self, command, *rest, real=subprocess.Popen.__init__, **options):
        is_local = "freeze" in command or command[0] == "uname"
        return real(self, command, *rest, **options) if is_local else refuse(command)

    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect"), (socket.socket, "connect_ex")):
        monkeypatch.setattr(owner, name, refuse)
    monkeypatch.setattr(subprocess.Popen, "__init__", run)
    yield
    assert attempts == []


@pytest.mark.parametrize("flag", ["--temp_location", "--staging_location"])
def test_a_folder_that_beam_would_replace_with_a_new_bucket_is_refused(no_connections, flag):
    for place in ("gs://b/tmp", "gs://Team/tmp", "gs://team", "s3://team/tmp", "/tmp", ""):
        for flags in (DRY, DATAFLOW):
            with pytest.raises(UsageError, match=f"{flag} must be gs://BUCKET/FOLDER"):
                extract("gs://team/videos", "gs://team/store.zarr", beam_args=[*flags, f"{flag}={place}"])


def test_a_dry_run_opens_no_connection(no_connections, tmp_path, caplog):
    for name in ("requirements.txt", "setup.py"):
        (tmp_path / name).touch()
    given = {
        "requirements_file": str(tmp_path / "requirements.txt"),
        "setup_file": str(tmp_path / "setup.py"),
        "sdk_location": "https://example.test/beam.tar.gz",
        "prebuild_sdk_container_engine": "cloud_build",
        "job_name": "mine",
    }
    flags = [*DRY, "--update", "--extra_package=gs://team/p.tar.gz", *(f"--{k}={v}" for k, v in given.items())]
    # No bucket can have this store's name, so it gives no folder for Dataflow either.
    options = extract("gs://team/videos", "gs://b/store.zarr", recipe="gs://team/r.toml", beam_args=flags).dry_run
    assert options.items() >= (given | {"update": True, "extra_packages": ["gs://team/p.tar.gz"]}).items()
    assert "Give --temp_location" in caplog.text and "doesn't fetch the recipe" in caplog.text


def test_a_job_has_no_folder_of_beams_for_a_kill_to_leave(videos, tiny, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    seen = []
    extract(videos / "v00.mp4", tmp_path / "store", recipe=tiny, on_progress=lambda _: seen.append(os.listdir(scratch)))
    assert seen[-1] == []


def launch(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["launch.py", *arguments])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(ROOT / "docker/launch.py")
    return stop.value.code


def test_a_template_with_nothing_to_do_still_writes_a_job(s3, videos, tiny, tmp_path, monkeypatch, capsys):
    from apache_beam.options.pipeline_options import GoogleCloudOptions
    from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient

    s3.filesystem.pipe({"bucket/done/a.mp4": (videos / "v00.mp4").read_bytes(), "bucket/done/empty.mp4": b""})
    extract("s3://bucket/done", "s3://bucket/done.zarr", recipe=tiny)
    # Beam's own client writes the job file. Only its calls to Cloud Storage are left out.
    monkeypatch.setattr(GoogleCloudOptions, "_warn_if_soft_delete_policy_enabled", lambda *arguments: None)
    stage = DataflowApplicationClient.stage_file
    monkeypatch.setattr(
        DataflowApplicationClient, "stage_file", lambda self, to, *a, **k: "://" in to or stage(self, to, *a, **k)
    )
    flags = [*DATAFLOW, *IMAGE, "--no_auth", "--temp_location=gs://team/temp", f"--template_location={tmp_path}/job"]
    assert launch(monkeypatch, "--videos=s3://bucket/done", "--store=s3://bucket/done.zarr", *flags) == 0
    assert json.loads((tmp_path / "job").read_text())["type"] == "JOB_TYPE_BATCH"
    assert "0 extracted, 1 already stored, 1 rejected" in capsys.readouterr().out


def test_the_templates_parameters_are_used_twice_or_refused(monkeypatch, capsys, caplog):
    given = ["--videos=/first", "--videos=gs://team/b", "--store=gs://team/s", "--flags=--gpu t4", "--flags=--replace"]
    assert launch(monkeypatch, *given, *DRY) == 0
    assert json.loads(capsys.readouterr().out)["machine_type"] == "n1-standard-8" and "/first" in caplog.text
    for again in ("--store=gs://team/other", "--flags=--gpu l4", "--flags=--region europe-west4"):
        assert launch(monkeypatch, *given, again, *DRY) == 2
        assert "Give it once" in capsys.readouterr().err


def test_the_flex_templates_entry(monkeypatch, capsys):
    values = {"videos": "gs://team/videos", "store": "gs://team/store.zarr", "flags": "--recipe quick --gpu a100"}
    assert [p["name"] for p in json.loads((ROOT / "docker/metadata.json").read_text())["parameters"]] == list(values)
    assert launch(monkeypatch, *(f"--{name}={value}" for name, value in values.items()), *DRY) == 0
    assert json.loads(capsys.readouterr().out)["machine_type"] == "a2-highgpu-1g"


def test_what_would_fail_later_is_refused_before_anything_is_written(s3, videos, tiny, tmp_path, monkeypatch):
    s3.filesystem.pipe_file("bucket/one/a.mp4", (videos / "v00.mp4").read_bytes())
    (tmp_path / "list.txt").write_text(str(videos / "v00.mp4"))
    (tmp_path / "local.pth").touch()
    register_backbone("homemade", torch.nn.Flatten(), size=2)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "own.py").write_text(
        "import torch\nfrom framesift.models import register_backbone\n"
        "register_backbone('own', torch.nn.Flatten(), size=2)"
    )
    flags = [*DATAFLOW, *IMAGE, "--temp_location=gs://team/temp"]
    good = {"videos": "s3://bucket/one", "store": "s3://bucket/refused.zarr", "recipe": tiny, "beam_args": flags}
    for changes, message in [
        ({"videos": videos}, "can't see the video"),
        ({"videos": tmp_path / "list.txt"}, "can't see the video"),
        ({"store": tmp_path / "store"}, "can't see the store"),
        ({"motion_weights": tmp_path / "local.pth"}, "can't see the motion weights"),
        ({"motion_weights": "s3://bucket/gone.pth"}, "Can't get the motion weights"),
        ({"appearance": "homemade"}, "entry point"),
        ({"appearance": str(tmp_path / "own.py")}, "can't see .*own.py"),
        ({"device": "cuda"}, "--gpu"),
        ({"beam_args": DATAFLOW}, "--sdk_container_image"),
    ]:
        with pytest.raises(FramesiftError, match=message):
            extract(**good | changes)
    for changes in ({"gpu": "l5"}, {"gpu": "l4", "beam_args": []}, {"beam_args": DATAFLOW[:3]}):
        with pytest.raises(UsageError):
            extract(**good | changes)
    s3.fault = lambda method, path: ("before", 403) if method == "PUT" else None
    with pytest.raises(PermissionError):
        extract(**good)
    s3.fault = lambda method, path: None
    assert not s3.filesystem.exists("bucket/refused.zarr") and not (tmp_path / "store").exists()


def test_worker_processes_on_the_built_wheel_equal_a_local_run(s3, videos, expected, tiny, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("schemas", "models", "pipeline", "cli"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, stdout=subprocess.DEVNULL)
    shutil.unpack_archive(next(source.glob("*.whl")), site, "zip")
    assert sorted(path.name for path in site.iterdir() if "dist-info" not in path.name) == ["framesift"]
    # Each process says where its extractor came from, at the moment that it starts a decoder.
    (site / "sitecustomize.py").write_text(f"""
import gc, os, sys

gc.disable()  # which makes the imports quicker

def note(event, arguments):
    if event == "subprocess.Popen" and "framesift.pipeline.decoding.process" in arguments[1]:
        with open({str(tmp_path / "workers")!r}, "a") as file:
            print(os.getpid(), sys.modules["framesift.pipeline.worker.extractor"].__file__, file=file)

sys.addaudithook(note)
""")
    for path in videos.iterdir():
        s3.filesystem.pipe_file(f"bucket/videos/{path.name}", path.read_bytes())
    s3.filesystem.pipe_file("bucket/videos/empty.mp4", b"")

    portable = ["--direct_running_mode=multi_processing", "--direct_num_workers=2", "--direct_runner_bundle_repeat=1"]
    arguments = ["s3://bucket/videos", "s3://bucket/store.zarr", "--recipe", tiny, "--shard-size=1", *portable]
    command = [sys.executable, "-m", "framesift.cli", "extract", *arguments]
    launcher = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert launcher.wait(180) == 3

    workers = dict(line.split() for line in (tmp_path / "workers").read_text().splitlines())
    assert str(launcher.pid) not in workers
    assert set(workers.values()) == {str(site / "framesift/pipeline/worker/extractor.py")}
    assert_same("s3://bucket/store.zarr", expected)
    assert len(Folder("s3://bucket/store.zarr").names("claims")) == 5
    assert open_store("s3://bucket/store.zarr").index.is_published and verify("s3://bucket/store.zarr").is_sound


def test_a_batch_that_runs_out_of_memory_is_split(videos, tmp_path):
    class Hungry(torch.nn.AdaptiveAvgPool2d):
        def forward(self, pictures):
            if len(pictures) > 1:
                raise torch.OutOfMemoryError
            return super().forward(pictures)

    for name, module in {"hungry": Hungry(2), "modest": torch.nn.AdaptiveAvgPool2d(2)}.items():
        register_backbone(name, module, size=32)
        extract(videos, tmp_path / name, appearance=name, motion="none", device="cpu", precision="fp32")
    assert_same(tmp_path / "hungry", dict(open_store(tmp_path / "modest")))


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1000000"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_size_the_pool(files, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert hardware.usable_cores() == len(os.sched_getaffinity(0)) and hardware.usable_memory() > 1e9
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (hardware.usable_cores(), hardware.usable_memory()) == (1, 1_000_000)
