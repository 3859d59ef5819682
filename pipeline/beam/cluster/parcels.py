"""Values and errors on their way through Dask, which logs the arguments and the error of any call that fails."""

import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from framesift.schemas import FramesiftError
from framesift.schemas.io import explain, is_expected

Value = TypeVar("Value")


class Parcel(Generic[Value]):
    """Shows nothing of the signed URLs in it. It also spares the scheduler from unpacking a million records."""

    def __init__(self, value: Value) -> None:
        self.data = zlib.compress(pickle.dumps(value), 1)

    def open(self) -> Value:
        return pickle.loads(zlib.decompress(self.data))


@contextmanager
def plain_errors(prefix: str = "") -> Iterator[None]:
    """A storage client's own error may hold a signed URL, and may not survive pickling."""
    try:
        yield
    except Exception as error:
        if not is_expected(error):
            raise
        raise FramesiftError(prefix + explain(error)) from None
