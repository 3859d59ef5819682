"""A real Dask scheduler and workers on loopback, each a process. They are forked from one that has done the imports."""

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import signal
import sys
import time

import fsspec
import psutil
from distributed import Client, Scheduler, Worker

from framesift.cli.main import main

PROCESSES = multiprocessing.get_context("forkserver")
BEAM_PARTS = ("framesift.pipeline.beam.cluster.connection", "framesift.pipeline.beam.transforms")
PROCESSES.set_forkserver_preload([__name__, *BEAM_PARTS, "zarr", "timm", "s3fs"])
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class DaskCluster:
    """The output of every process goes to `log`."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.file, self.log = folder, folder / "scheduler.json", folder / "log"
        self.processes, self.workers = [], {}

    def __enter__(self):
        self.scheduler = self.start(_serve, Scheduler, {"port": 0, "scheduler_file": str(self.file)})
        until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]
        self.flags = ["--runner=DaskRunner", f"--dask_client_address={self.address}"]
        self.client = Client(self.address, set_as_default=False)
        return self

    def __exit__(self, *error):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.join()

    def start(self, function, *arguments, prepare=None):
        self.processes.append(process := forked(self.log, function, *arguments, prepare=prepare))
        return process

    def add_workers(self, count=1, prepare=None, **options):
        names = [f"worker-{len(self.processes) + number}" for number in range(count)]
        options = {"scheduler_ip": self.address, "nthreads": 1, "local_directory": str(self.folder)} | options
        for name in names:
            self.workers[name] = self.start(_serve, Worker, options | {"name": name}, prepare=prepare)
        until(lambda: set(names) <= self.present())
        return names

    def kill(self, *names):
        for name in names:
            self.workers.pop(name).kill()
        until(lambda: self.present().isdisjoint(names))

    def present(self):
        return {worker["name"] for worker in self.client.sync(self.client.scheduler.identity)["workers"].values()}

    def decoders(self):
        return {name: psutil.Process(worker.pid).children() for name, worker in self.workers.items()}


def forked(log, function, *arguments, prepare=None):
    """A new process, whose output goes to `log`. `prepare` is called first in it."""
    process = PROCESSES.Process(target=_main, args=[log, dict(os.environ), prepare, function, arguments])
    process.start()
    return process


def run_command(*words):
    sys.argv = ["framesift", *map(str, words)]
    main()


def _main(log, environment, prepare, function, arguments):
    gc.freeze()  # or collecting would copy the pages that all these processes share
    with open(log, "a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    logging.getLogger("distributed").setLevel(logging.INFO)
    use_environment(environment)
    if prepare:
        prepare()
    function(*arguments)


def use_environment(environment):
    os.environ.update(environment)
    fsspec.config.set_conf_env(fsspec.config.conf)


def _serve(kind, options):
    async def serve():
        async with kind(**LOOPBACK, **options) as server:
            # As `dask worker` does.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: asyncio.ensure_future(server.close()))
            await server.finished()

    asyncio.run(serve())
