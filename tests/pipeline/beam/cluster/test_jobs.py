"""Jobs on a real scheduler, whose workers are processes that can be killed."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from distributed import default_client

from framesift.pipeline import ExtractFeatures, ExtractToStore, extract
from framesift.pipeline.beam.cluster import visits, workers
from framesift.schemas import FramesiftError, UsageError, open_store, verify
from framesift.schemas.io import Folder
from framesift.schemas.store.index import read_index
from tests.clusters import DaskCluster, until, use_environment
from tests.pipeline.beam.cluster.watched import RECIPE, command, register, watch
from tests.pipeline.conftest import assert_same
from tests.servers import SECRET, cloud_storage, serving_files


def stored(store):
    return {record.id for record in read_index(Folder(store)).records("stored")}


def in_background(function, *arguments, **options):
    return ThreadPoolExecutor(1).submit(function, *arguments, **options)


def kill_the_worker_of(video, cluster):
    (pid,) = until(lambda: cluster.journal.who(video))
    cluster.kill(*(name for name, worker in cluster.workers.items() if worker.pid == pid))
    cluster.journal.hold()
    return pid


def is_at_rest(cluster):
    return not any(cluster.decoders().values())


def test_fewer_videos_than_a_shard_spread_over_all_workers(cluster, videos, expected, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("apache_beam.runners.dask.dask_runner.is_in_notebook", lambda: True)
    (videos / "bad.mp4").touch()
    seen = []
    report = extract(videos, tmp_path / "store", recipe=tiny, beam_args=cluster.flags, on_progress=seen.append)
    assert_same(tmp_path / "store", expected)
    assert open_store(tmp_path / "store").index.is_published
    assert (report.extracted, list(report.rejected)) == (5, ["bad.mp4"]) and report.stage_seconds["networks"] > 0
    assert [now.done for now in seen] == list(range(7)) and (seen[-1].rejected, seen[-1].total) == (1, 6)
    pids = [worker.pid for worker in cluster.workers.values()]
    assert sorted(cluster.journal.who("load")) == sorted(2 * pids)  # two networks
    assert is_at_rest(cluster)
    assert extract(videos, tmp_path / "store", beam_args=cluster.flags).already_stored == 5


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_a_killed_worker_costs_only_its_open_shards(cluster, twelve, tmp_path, monkeypatch, request, place):
    (videos, expected), store = twelve, tmp_path / "store"
    if place == "s3":
        cloud = (server := cloud_storage("s3", monkeypatch)).__enter__()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        cluster.client.run(use_environment, dict(os.environ))
        cloud.filesystem.put(str(videos), "bucket/videos", recursive=True)
        videos, store = "s3://bucket/videos", "s3://bucket/store"
    cluster.journal.hold("05.mp4")
    seen, flags = [], [*cluster.flags, "--dask_npartitions=6"]
    job = in_background(extract, videos, store, beam_args=flags, on_progress=seen.append, **RECIPE)
    until(lambda: job.done() or (seen and seen[-1].done == 11 and len(stored(store)) == 10))
    kill_the_worker_of("05.mp4", cluster)
    assert job.result().extracted == 12 and seen[-1].done == 12
    assert_same(store, expected)
    assert verify(store).is_sound
    assert [video for video in expected if len(cluster.journal.who(video)) > 1] == ["04.mp4", "05.mp4"]
    assert len(cluster.journal.who("load")) == 2
    assert SECRET not in cluster.log.read_text()


def test_a_job_waits_for_workers_and_one_with_many_threads_leaves_work_for_later_ones(
    cluster, twelve, tmp_path, caplog
):
    (videos, expected), journal = twelve, cluster.journal
    cluster.kill(*cluster.workers)
    with pytest.raises(FramesiftError, match="no workers for 1 s. Start some with `dask worker tcp://"):
        extract(videos, tmp_path / "store", beam_args=[*cluster.flags, "--dask_connection_timeout=1"], **RECIPE)
    assert not (tmp_path / "store").exists()

    caplog.clear()
    journal.hold(*expected)
    job = in_background(extract, videos, tmp_path / "store", beam_args=cluster.flags, **RECIPE)
    until(lambda: "Waiting for workers" in caplog.text)
    cluster.add_watched(nthreads=16, memory_limit="1.2GB")  # which is memory for one decoder
    until(lambda: journal.who("load"))
    (late,) = cluster.add_watched()
    until(lambda: any(cluster.workers[late].pid in journal.who(video) for video in expected))
    journal.hold()
    assert job.result().extracted == 12
    assert_same(tmp_path / "store", expected)
    assert len(journal.who("load")) == 2


def test_a_worker_starts_its_next_shard_before_the_last_has_ended(cluster, twelve, tmp_path):
    videos, expected = twelve
    cluster.kill(next(iter(cluster.workers)))
    cluster.journal.hold("00.mp4")
    job = in_background(extract, videos, tmp_path / "store", beam_args=cluster.flags, **RECIPE)
    until(lambda: job.done() or all(map(cluster.journal.who, expected)))
    cluster.journal.hold()
    assert job.result().extracted == 12


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_launcher_frees_the_workers_and_is_resumed(cluster, twelve, tmp_path, request, blow):
    def idle_for(seconds):
        cluster.client.run(lambda: setattr(visits, "IDLE_SECONDS", seconds))

    idle_for(1)
    request.addfinalizer(partial(idle_for, visits.IDLE_SECONDS))
    (videos, expected), store = twelve, tmp_path / "store"
    cluster.journal.hold("05.mp4", "11.mp4")
    arguments = (videos, store, *cluster.flags, "--dask_npartitions=4")
    launcher = cluster.start(command, *arguments)
    until(lambda: all(map(cluster.journal.who, expected)) and len(stored(store)) == 6)
    os.kill(launcher.pid, blow)
    launcher.join()
    assert blow == signal.SIGKILL or (
        launcher.exitcode == 130 and "What was finished is kept" in cluster.log.read_text()
    )
    until(lambda: len(stored(store)) > 6)  # the finished videos of the open shards
    until(lambda: is_at_rest(cluster))

    cluster.journal.hold()
    (again := cluster.start(command, *arguments)).join()
    assert again.exitcode == 0 and "Traceback" not in cluster.log.read_text()
    assert_same(store, expected)


def test_a_users_pipeline_spreads_and_outlives_the_worker_that_planned_it(cluster, twelve, tmp_path):
    (videos, expected), store, out = twelve, tmp_path / "store", tmp_path / "out"
    pipeline = beam.Pipeline(DaskRunner(), PipelineOptions(cluster.flags[1:]))
    paths = pipeline | beam.Create(sorted(videos.iterdir()))
    with pytest.raises(UsageError, match="Use ExtractToStore"):
        beam.Pipeline(DaskRunner()) | beam.Create([]) | ExtractFeatures(**RECIPE)
    out.mkdir()
    paths | ExtractToStore(store, **RECIPE) | beam.Map(lambda record, out: (out / record.id).touch(), out)
    cluster.journal.hold("05.mp4")
    result = pipeline.run()
    with closing(default_client()):
        until(lambda: len(stored(store)) == 11)
        assert len(set(cluster.journal.who("load"))) == 2
        names = cluster.client.run(lambda dask_worker: dask_worker._client and dask_worker.name)
        cluster.kill(*filter(None, names.values()))
        cluster.journal.hold()
        assert result.wait_until_finish() == "DONE"
    assert_same(store, expected)
    assert open_store(store).index.is_published and sorted(os.listdir(out)) == sorted(expected)


def test_a_users_pipeline_regenerates_from_no_paths(cluster, twelve, tmp_path):
    videos, expected = twelve
    with beam.Pipeline(DaskRunner(), PipelineOptions(cluster.flags[1:])) as pipeline:
        pipeline | beam.Create([]) | ExtractToStore(tmp_path / "new", regenerate_from=videos.parent / "store")
    default_client().close()
    assert_same(tmp_path / "new", expected)


def test_signed_urls_reach_workers_but_no_log_or_task_name(cluster, twelve, tmp_path):
    videos, expected = twelve
    with serving_files(videos) as address:
        table = "id,video\n" + "".join(f"{name},http://{address}/{name}?key=hush\n" for name in ("00.mp4", "01.mp4"))
        (tmp_path / "list.csv").write_text(table)
        # A task fails, and so Dask logs it with its arguments.
        (store := tmp_path / "store").mkdir()
        block = lambda now: now.done or (store / "appearance/c").touch()  # noqa: E731
        with pytest.raises(FramesiftError, match="On the worker tcp://.*appearance/c.*\n.*to resume") as failure:
            extract(tmp_path / "list.csv", store, beam_args=cluster.flags, on_progress=block, **RECIPE)
        (store / "appearance/c").unlink()
        extract(tmp_path / "list.csv", store, beam_args=cluster.flags)
    assert_same(store, {name: expected[name] for name in ("00.mp4", "01.mp4")})
    history = cluster.client.run_on_scheduler(lambda dask_scheduler: str(dask_scheduler.transition_log))
    told = [cluster.log.read_text(), history, str(cluster.client.get_events()), str(failure.value)]
    assert "Compute Failed" in told[0] and "apply_dofn" in history and "hush" not in "".join(told)


def with_other_version(folder):
    (folder / "framesift-0.0.1.dist-info").mkdir()
    (folder / "framesift-0.0.1.dist-info/METADATA").write_text("Name: framesift\nVersion: 0.0.1\n")
    sys.path.insert(0, str(folder))


def without_packages(folder):
    sys.path[:] = [place for place in sys.path if place.startswith(sys.base_prefix) and "-packages" not in place]


def elsewhere(folder):
    """Paths below /proc/self/cwd now lead to an empty folder, as a local disk's do on another machine."""
    register()
    os.chdir(folder)


@pytest.mark.parametrize(
    ("prepare", "options", "message"),
    [
        (with_other_version, {}, "worker tcp://.* has framesift 0.0.1, but this launcher has"),
        (without_packages, {}, "worker tcp://.* has no framesift"),
        (str, {}, "worker tcp://.* Unknown network 'patches'"),
        (elsewhere, {}, "can't see the video /proc/self/cwd/videos/00.mp4. Use a bucket"),
        (elsewhere, {"memory_limit": "500MiB"}, "may use only 500.00 MiB.* --memory-limit"),
    ],
)
@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_unfit_worker_is_named_before_anything_is_written(
    cluster, twelve, tmp_path, monkeypatch, prepare, options, message
):
    monkeypatch.chdir(twelve[0].parent)
    cluster.client.run(os.chdir, str(twelve[0].parent))
    cluster.add_workers(prepare=partial(prepare, tmp_path), **options)
    with pytest.raises(FramesiftError, match=message):
        extract("/proc/self/cwd/videos", tmp_path / "store", beam_args=cluster.flags, **RECIPE)
    assert not (tmp_path / "store").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_store_that_workers_cannot_see(cluster, twelve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FramesiftError, match="can't see the store /proc/self/cwd/own.zarr. Use a bucket"):
        extract(twelve[0], "/proc/self/cwd/own.zarr", beam_args=cluster.flags, **RECIPE)


def test_workers_that_dask_has_paused_for_their_memory(cluster, twelve, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LEAST_MEMORY", 0)
    monkeypatch.setattr(workers, "PAUSED_SECONDS", 0)
    cluster.kill(*cluster.workers)
    cluster.add_watched(memory_limit="100MB")
    with pytest.raises(FramesiftError, match="paused every worker.* --memory-limit"):
        extract(twelve[0], tmp_path / "store", beam_args=cluster.flags, **RECIPE)


def test_a_scheduler_that_is_lost_midway(cluster, twelve, tmp_path):
    cluster.journal.hold("05.mp4")
    with DaskCluster(tmp_path / "cluster") as doomed:
        doomed.add_workers(prepare=partial(watch, cluster.journal))
        doomed.client.close()
        flags = [*doomed.flags, "--dask_connection_timeout=5"]  # which a call that is under way waits for
        job = in_background(extract, twelve[0], tmp_path / "store", beam_args=flags, **RECIPE)
        until(lambda: cluster.journal.who("05.mp4"))
        doomed.scheduler.kill()
        with pytest.raises(FramesiftError, match="scheduler was lost. Run the same command again"):
            job.result()


def test_a_worker_that_is_told_to_stop_commits_what_it_has_finished(cluster, twelve, tmp_path):
    (videos, expected), store = twelve, tmp_path / "store"
    cluster.journal.hold("11.mp4")
    seen, flags = [], [*cluster.flags, "--dask_npartitions=1"]
    job = in_background(extract, videos, store, beam_args=flags, on_progress=seen.append, **RECIPE)
    until(lambda: seen and seen[-1].done == 11)
    (name,) = (name for name, worker in cluster.workers.items() if worker.pid in cluster.journal.who("11.mp4"))
    os.kill(cluster.workers.pop(name).pid, signal.SIGTERM)
    until(lambda: len(cluster.journal.who("11.mp4")) == 2)
    assert len(stored(store)) == 11
    cluster.journal.hold()
    assert job.result().extracted == 12
    assert_same(store, expected)


def test_the_lines_of_the_docs(twelve, tiny, tmp_path):
    """With Dask's own commands. Only the recipe is made smaller."""
    (lines,) = re.findall(r"(?s)```bash\n(.*?)```", (Path(__file__).parents[4] / "docs/cluster.md").read_text())
    (tmp_path / "videos").mkdir()
    shutil.copy(twelve[0] / "00.mp4", tmp_path / "videos")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        environment = {"PORT": str(probe.getsockname()[1]), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    script = ["bash", "-c", lines.replace("quick", f"{tiny} --motion none")]
    shell = subprocess.Popen(script, cwd=tmp_path, env=os.environ | environment, start_new_session=True)
    try:
        assert shell.wait(300) == 0
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
    assert list(open_store(tmp_path / "store.zarr")) == ["00.mp4"]


def test_a_scheduler_that_does_not_answer(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        flags = [f"--dask_client_address=127.0.0.1:{unused.getsockname()[1]}", "--dask_connection_timeout=1"]
        with pytest.raises(FramesiftError, match="No Dask scheduler answers at 127.0.0.1"):
            extract(tmp_path, tmp_path / "store", beam_args=["--runner=DaskRunner", *flags])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--runner=DaskRunner", "needs --dask_client_address"),
        ("--dask_scheduler_file=none.json", "is for --runner=DaskRunner"),
        ("--runner=dask --dask_scheduler_file=none.json", "There is no file none.json"),
        ("--runner=dask --dask_scheduler_file=none.json --no_wait_until_finish", "stops with its launcher"),
        ("--runner=dask --dask_client_adress=x", "Did you mean --dask_client_address"),
    ],
)
def test_flags_that_lead_to_no_cluster(tmp_path, flags, message):
    with pytest.raises(FramesiftError, match=message):
        extract(tmp_path, tmp_path / "store", beam_args=flags.split())


@pytest.mark.parametrize("flag", ["--runner=DaskRunner", "--dask_scheduler_file=none.json"])
def test_without_the_extra(tmp_path, monkeypatch, flag):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(FramesiftError, match=r"install framesift\[dask\]"):
        extract(tmp_path, tmp_path / "store", beam_args=[flag])
