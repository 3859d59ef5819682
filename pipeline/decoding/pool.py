"""Decoder processes, so that decoding uses every core and a crash or a hang costs one video.

Ready-made process pools lose every task in flight when one worker dies, and can't say which task did it.
These are fresh interpreters: they neither fork after CUDA nor import the user's `__main__`.
"""

import errno
import fcntl
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from queue import LifoQueue
from typing import Any, TypeVar, cast

from framesift.pipeline.decoding.gallery import Pixels
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.process import no_temporary_file
from framesift.pipeline.decoding.reading import Points, Reading, Stretch
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, FramesiftError, Sampler

T = TypeVar("T")

STALL_SECONDS = 60.0
# What bad bytes can do to FFmpeg. Other signals come from people, limits, failing disks or the wrong processor.
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
COMMAND = [sys.executable, "-P", "-m", "framesift.pipeline.decoding.process"]
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Makes glibc keep freed frames for the next video, instead of having the kernel zero new pages each time.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
}


class DecoderLost(Exception):
    """The process crashed or stalled."""


class Decoder:
    """One process, started at its first use and again after it is lost."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.is_asked = False

    def read(self, arguments: tuple[object, ...]) -> Reading:
        self.ask(arguments)
        return self.answer()

    def ask(self, request: object) -> None:
        if self.is_asked:  # by someone who gave up waiting
            self.stop()
        self.process, self.is_asked = self.process or self._start(), True
        with self._watched():
            pickle.dump(request, self.channel)
            self.channel.flush()

    def answer(self) -> Any:
        with self._watched():
            while (answer := pickle.load(self.channel)) is None:
                pass
        self.is_asked = False
        if isinstance(answer, Exception):
            raise answer
        with open(self.tray.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            return pickle.load(file)

    def kill(self) -> None:
        if process := self.process:
            process.kill()
            process.wait()

    def stop(self) -> None:
        self.kill()
        if self.process:
            self.process = None
            self.tray.close()
            with suppress(OSError):
                self.channel.close()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        process = cast(subprocess.Popen[bytes], self.process)
        try:
            yield
        except TimeoutError:
            self.stop()
            raise DecoderLost(f"stalled for {STALL_SECONDS:.0f} s") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            self.stop()
            if process.returncode == -signal.SIGKILL:
                raise MemoryError("the decoder was killed, most likely for lack of memory") from None
            cause = signal.strsignal(-process.returncode) if process.returncode < 0 else f"status {process.returncode}"
            if -process.returncode not in CRASHES:
                raise OSError(errno.EINTR, f"the decoder was stopped ({cause})") from None
            raise DecoderLost(f"crashed ({cause})") from None

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            with tempfile.TemporaryFile() as file:
                # Above the standard streams, one of which may have been closed.
                self.tray = io.FileIO(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3))
        except OSError as error:
            raise no_temporary_file(error) from None
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # whatever the default timeout is; Beam's Google login sets one
        shared = [theirs.fileno(), self.tray.fileno()]
        with ours:
            with theirs:
                environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
                self.process = subprocess.Popen(
                    [*COMMAND, *map(str, shared)],
                    pass_fds=shared,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    process_group=0,  # out of Ctrl-C's reach: the job decides what that does
                )
            self.channel = ours.makefile("rwb")
            try:
                pickle.load(self.channel)
            except EOFError:  # no video is to blame for this
                self.stop()
                raise FramesiftError("A decoder process failed to start; its own message is above.") from None
            ours.settimeout(STALL_SECONDS)
        return self.process


class DecoderPool:
    def __init__(self, size: int, budget: int) -> None:
        self.budget = budget
        self.decoders = [Decoder() for _ in range(size)]
        self.idle: LifoQueue[Decoder] = LifoQueue()
        for decoder in self.decoders:
            self.idle.put(decoder)
        self.turn = threading.Lock()
        self.is_closed = False

    def read(
        self,
        footage: Footage,
        where: Sampler | Points,
        needs: Mapping[str, Need],
        piece: int = 0,
        is_thorough: bool = False,
    ) -> tuple[Reading, float]:
        """`read_video` on the next free decoder, and the seconds that it took there."""
        known_patches = where.patched_frames if isinstance(where, Points) else 0

        def job(decoder: Decoder, budget: int) -> tuple[Reading, float]:
            start = time.perf_counter()
            return decoder.read((footage, where, needs, budget, piece, is_thorough)), time.perf_counter() - start

        return self._insist(job, lambda result: result[0].points.patched_frames > known_patches)

    def read_stretch(self, stretch: Stretch, take: Callable[[slice, Pixels], None]) -> float:
        """Gives `take` each piece once, while the next is being decoded. Returns the seconds spent waiting for them."""
        left, seconds = list(stretch.pieces), 0.0

        def job(decoder: Decoder, budget: int) -> Pixels:
            nonlocal seconds
            decoder.ask(replace(stretch, pieces=left))
            while True:
                start, pixels = time.perf_counter(), decoder.answer()
                seconds += time.perf_counter() - start
                if len(left) == 1:
                    return pixels  # which frees the decoder first
                decoder.ask(None)
                take(left[0], pixels)
                del left[0], pixels

        take(stretch.pieces[-1], self._insist(job))
        return seconds

    def close(self) -> None:
        self.is_closed = True
        for decoder in self.decoders:
            decoder.kill()  # which wakes any thread that waits on it
        for decoder in list(self.idle.queue):
            decoder.stop()

    def _insist(self, job: Callable[[Decoder, int], T], is_blemished: Callable[[T], bool] = lambda result: False) -> T:
        """Runs a job with a decoder and its budget, and again before the video is blamed for anything."""
        with suppress(DecoderLost, MemoryError), self._borrow(1) as (decoder,):
            # To FFmpeg, a read that fails can look like damage, so a rejection or a blemish must come twice.
            with suppress(BadVideoError):
                if not is_blemished(result := job(decoder, self.budget)):
                    return result
            return job(decoder, self.budget)
        # The others may have taken the memory or the processor, so it gets one more try with all of both.
        with self._borrow(len(self.decoders)) as decoders:
            for decoder in decoders:
                decoder.stop()
            try:
                return job(decoders[0], 0)
            except DecoderLost as error:
                raise BadVideoError(f"the decoder {error} on it, twice; re-encode it") from None

    @contextmanager
    def _borrow(self, count: int) -> Iterator[list[Decoder]]:
        with self.turn:
            decoders = [self.idle.get() for _ in range(count)]
        try:
            if self.is_closed:
                raise FramesiftError("The job has stopped.")
            yield decoders
        finally:
            for decoder in decoders:
                if self.is_closed:
                    decoder.stop()
                self.idle.put(decoder)
