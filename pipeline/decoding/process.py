"""A decoder process: answers pickled calls of `read_video` on a socket, until the socket closes.

The pixels go back through a nameless file, which stays in the page cache and is several times faster than the socket.
"""

import pickle
import socket
import sys
import time
from contextlib import suppress
from typing import Any

import av

from framesift.pipeline.decoding.damage.blame import check_blame
from framesift.pipeline.decoding.reading import Reading, read_video
from framesift.schemas.errors import BadVideoError, DecoderError, FramesiftError

HEARTBEAT_SECONDS = 0.5


def serve(connection: socket.socket, tray: int) -> None:
    channel = connection.makefile("rwb")
    last_sent = 0.0

    def send(message: object) -> None:
        nonlocal last_sent
        pickle.dump(message, channel)
        channel.flush()
        last_sent = time.monotonic()

    def heartbeat() -> None:
        # Shows that we aren't stuck. It also fails, and so ends us, when the job was killed.
        if time.monotonic() - last_sent > HEARTBEAT_SECONDS:
            send(None)

    send("ready")
    while True:
        footage, where, needs, budget = pickle.load(channel)
        last_sent = time.monotonic()
        try:
            _hand_over(_read(footage, where, needs, budget, heartbeat), tray)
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


def _read(*arguments: Any) -> Reading:
    try:
        return read_video(*arguments)
    except av.FFmpegError as error:
        check_blame(error)
        raise BadVideoError(f"FFmpeg can't convert its pictures ({error.strerror}); re-encode it") from error


def _hand_over(reading: Reading, tray: int) -> None:
    try:
        with open(tray, "wb", closefd=False) as file:
            file.seek(0)
            pickle.dump(reading, file, protocol=5)  # which writes arrays straight from their memory
    except OSError as error:
        raise no_temporary_file(error) from None


def no_temporary_file(error: OSError) -> FramesiftError:
    return FramesiftError(f"Can't write to the temporary folder ({error.strerror}). Make room there, or set TMPDIR.")


def main() -> None:
    with suppress(EOFError, ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))


if __name__ == "__main__":
    main()
