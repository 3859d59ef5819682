"""Errors of storage: which are worth another try, and how to tell a person."""

import errno

import tenacity

from framesift.schemas.errors import FramesiftError
from framesift.schemas.io.locations import redact

CLIENT_PACKAGES = ("aiohttp", "botocore", "aiobotocore", "s3fs", "gcsfs", "google", "fsspec")
LASTING_ERRORS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def is_passing(error: BaseException) -> bool:
    """Each cloud client has its own exception types, so this lists what is *not* worth another try."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG):
        return False
    return isinstance(error, Exception) and not isinstance(error, (FramesiftError, *LASTING_ERRORS))


def _has_tried_enough(state: tenacity.RetryCallState) -> bool:
    has_stalled = state.outcome is not None and isinstance(state.outcome.exception(), TimeoutError)
    return state.attempt_number >= (2 if has_stalled else 5)


retried = tenacity.retry(
    retry=tenacity.retry_if_exception(is_passing),
    wait=tenacity.wait_exponential_jitter(0.2, jitter=0.2),
    stop=_has_tried_enough,
    reraise=True,
)


def _is_storage_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in CLIENT_PACKAGES


def is_expected(error: BaseException) -> bool:
    """Whether a person can act on its message, as opposed to its being a bug of ours."""
    return isinstance(error, FramesiftError | MemoryError) or _is_storage_error(error)


def explain(error: BaseException) -> str:
    """One line for a person, with no credentials in it."""
    if isinstance(error, OSError) and error.strerror:
        return redact(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    if isinstance(error, FramesiftError):
        return redact(str(error))
    if isinstance(error, TimeoutError):
        return "the server stopped answering"
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))
