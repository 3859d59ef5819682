"""A decoder process: answers pickled requests on a socket, until the socket closes.

A request is the arguments of `read_video`; or a stretch, for its first piece; or None, for the piece after.
The pixels go back through a nameless file, which stays in the page cache and is several times faster than the socket.
"""

import pickle
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import av

from framesift.pipeline.decoding.damage.blame import check_blame
from framesift.pipeline.decoding.gallery import Pixels
from framesift.pipeline.decoding.reading import Reading, Stretch, read_stretch, read_video
from framesift.schemas.errors import BadVideoError, DecoderError, FramesiftError

HEARTBEAT_SECONDS = 0.5


def serve(connection: socket.socket, tray: int) -> None:
    channel = connection.makefile("rwb")
    last_sent = 0.0
    pieces: Iterator[Pixels] = iter(())

    def send(message: object) -> None:
        nonlocal last_sent
        pickle.dump(message, channel)
        channel.flush()
        last_sent = time.monotonic()

    def heartbeat() -> None:
        # Shows that we aren't stuck. It also fails, and so ends us, when the job was killed.
        if time.monotonic() - last_sent > HEARTBEAT_SECONDS:
            send(None)

    def answer(request: Any) -> Reading | Pixels:
        nonlocal pieces
        try:
            if request is None:
                return next(pieces)
            if isinstance(request, Stretch):
                return next(pieces := read_stretch(request, heartbeat))
            pieces = iter(())
            return partial(read_video, heartbeat=heartbeat)(*request)
        except av.FFmpegError as error:
            check_blame(error)
            raise BadVideoError(f"FFmpeg can't convert its pictures ({error.strerror}); re-encode it") from error

    send("ready")
    while True:
        request = pickle.load(channel)
        last_sent = time.monotonic()
        try:
            _hand_over(answer(request), tray)
            send("done")
        except FramesiftError as error:
            send(error)
        except MemoryError:
            send(MemoryError("the decoder ran out of memory"))
        except OSError as error:
            send(OSError(error.errno, error.strerror))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}, with PyAV {av.__version__}"
            send(DecoderError(f"the decoder failed, through no fault of the video ({cause})"))


def _hand_over(answer: Reading | Pixels, tray: int) -> None:
    try:
        with open(tray, "wb", closefd=False) as file:
            file.seek(0)
            pickle.dump(answer, file, protocol=5)  # which writes arrays straight from their memory
    except OSError as error:
        raise no_temporary_file(error) from None


def no_temporary_file(error: OSError) -> FramesiftError:
    return FramesiftError(f"Can't write to the temporary folder ({error.strerror}). Make room there, or set TMPDIR.")


def main() -> None:
    with suppress(EOFError, ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))


if __name__ == "__main__":
    main()
