"""Whether a failure inside FFmpeg can be held against the file."""

import errno
import mmap

import av

# FFmpeg also uses these for bad data. Its other system errors are the machine's.
AMBIGUOUS_ERRNOS = (errno.EPERM, errno.EIO, errno.EAGAIN, errno.ERANGE, errno.EDOM, errno.ENOSYS, errno.ENOTSUP)
OUR_MISTAKES = (
    av.error.BugError,
    av.error.OptionNotFoundError,
    av.error.ProtocolNotFoundError,
    av.error.FilterNotFoundError,
)
SPARE_BYTES, SPARE_BYTES_A_PIXEL = 2**27, 32  # more than a decoder asks for at once, or frees when it gives up


def check_blame(error: av.FFmpegError, stream: av.VideoStream | None = None) -> None:
    """Raises, unless the file's bytes are the cause."""
    is_the_machines = isinstance(error, OSError) and error.errno not in AMBIGUOUS_ERRNOS
    if is_the_machines or isinstance(error, (MemoryError, *OUR_MISTAKES)):
        raise error
    check_memory(stream)


def check_memory(stream: av.VideoStream | None = None) -> None:
    """Decoders report a failed allocation as invalid data, so damage is believed only while there is room to spare."""
    pixels = stream.codec_context.width * stream.codec_context.height if stream else 0
    try:
        mmap.mmap(-1, SPARE_BYTES + SPARE_BYTES_A_PIXEL * pixels, mmap.MAP_PRIVATE).close()  # never touched, so free
    except OSError:
        raise MemoryError from None
