"""Training runs on several devices at once, with a process for each.

Threads would share torch's random generators, and `multiprocessing` would need a `__main__` guard in users' scripts.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

import torch

from framesift.models.qa.compare.variants import blaming
from framesift.models.qa.run_files import read_history
from framesift.models.qa.settings import SetupOptions
from framesift.models.qa.training.plan import TrainingPlan
from framesift.models.qa.training.trainer import TrainingProgress
from framesift.models.qa.training.workbench import Workbench
from framesift.schemas import FramesiftError

Job = tuple[str, TrainingPlan]  # with its variant's name
OnProgress = Callable[[str, TrainingProgress], None]


def train_all(
    jobs: Sequence[Job], devices: Sequence[torch.device], setup: SetupOptions, on_progress: OnProgress
) -> None:
    """Each device takes the next job when it is free. A run's weights don't depend on which took it."""
    devices = devices[: len(jobs)]
    folders = (folder for _, plan in jobs for folder in (plan.run.folder, plan.data.store.folder))
    if len(devices) > 1 and not any(folder.url.startswith("memory://") for folder in folders):
        _in_processes(jobs, [setup | {"device": str(device)} for device in devices], on_progress)
        return
    bench = Workbench(setup)
    for name, plan in jobs:
        with blaming(name):
            bench.carry_out(plan, partial(on_progress, name))


def _in_processes(jobs: Sequence[Job], setups: Sequence[SetupOptions], on_progress: OnProgress) -> None:
    inbox: queue.SimpleQueue[tuple[IO[bytes], Any]] = queue.SimpleQueue()
    waiting, busy = iter(range(len(jobs))), {}

    def give_next(worker: IO[bytes]) -> None:
        if (number := next(waiting, None)) is not None:
            busy[worker] = jobs[number]
            _send(worker, number)

    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(inbox)) for _ in setups]
        for worker, setup in zip(workers, setups, strict=True):
            _send(worker, (setup, len(setups), torch.get_num_threads(), [plan for _, plan in jobs]))
            give_next(worker)
        while busy:
            worker, message = inbox.get()
            if worker not in busy:
                continue
            name, plan = busy[worker]
            if isinstance(message, BaseException):
                with blaming(name):
                    raise message
            if message is None:
                plan.run.history = read_history(plan.run.folder)
                del busy[worker]
                give_next(worker)
            else:
                on_progress(name, TrainingProgress(plan.run, *message))


@contextmanager
def _worker(inbox: queue.SimpleQueue[tuple[IO[bytes], Any]]) -> Iterator[IO[bytes]]:
    """Yields the pipe to a new process. Its messages arrive in `inbox`, each with that pipe."""
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def listen() -> None:
        with process.stdout, suppress(Exception):  # at the end of the pipe, which may cut a message short
            while True:
                inbox.put((process.stdin, pickle.load(process.stdout)))
        problem = "Its process died, perhaps for lack of memory. Run the command again, or add --features stream."
        inbox.put((process.stdin, FramesiftError(problem)))

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield process.stdin
    finally:
        process.kill()  # a run loses at most the epoch under way
        process.wait()
        with suppress(BrokenPipeError):
            process.stdin.close()


def _send(pipe: IO[bytes], message: object) -> None:
    with suppress(BrokenPipeError):  # its listener reports that the process died
        pipe.write(pickle.dumps(message))
        pipe.flush()


def _serve() -> None:
    """Trains the plans whose numbers arrive. Sends each step's progress, and then None or the error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a library's prints must not get among them

    def reply(message: object) -> None:
        replies.write(pickle.dumps(message))  # it fails, and so ends this process, if the parent was killed

    with suppress(EOFError, BrokenPipeError):
        setup, processes, threads, plans = pickle.load(sys.stdin.buffer)
        torch.set_num_threads(threads)
        bench = Workbench(setup, processes)
        while True:
            plan = plans[pickle.load(sys.stdin.buffer)]
            try:
                bench.carry_out(plan, lambda now: reply((now.epoch, now.step, now.steps, now.finished)))
                reply(None)
            except Exception as error:
                reply(error if isinstance(error, FramesiftError | OSError) else RuntimeError(traceback.format_exc()))


if __name__ == "__main__":
    _serve()
