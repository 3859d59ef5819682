"""Finding features in a store's files with no help from its indexes, and stepping in at each storage call."""

import itertools
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import zarr
import zstandard

from framesift.schemas import open_store, verify
from framesift.schemas.io.folder import Folder

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Killed(BaseException):
    pass


def files_holding(location, *versions):
    """Those with the first sample of any stream of these features, as it is or in any zstd frame."""
    needles = [values[0].tobytes() for streams in versions for values in streams.values()]
    filesystem, path = Folder(location).locate()
    found = []
    for file in filesystem.find(path):
        texts = [data := filesystem.cat_file(file)]
        for rest in itertools.accumulate(
            data.split(ZSTD_MAGIC)[:0:-1], lambda later, piece: piece + ZSTD_MAGIC + later
        ):
            try:
                texts.append(zstandard.ZstdDecompressor().decompressobj().decompress(ZSTD_MAGIC + rest))
            except zstandard.ZstdError:
                continue
        found += [file] * any(needle in text for needle in needles for text in texts)
    return found


def assert_holds_just(location, videos):
    """For framesift and for plain Zarr."""
    assert verify(location).is_sound
    store, group = open_store(location), zarr.open_group(str(location), mode="r")
    rows = np.flatnonzero(group["valid"][:])
    ids = group["video_id"][:][rows].tolist()
    assert list(store) == sorted(ids) == sorted(videos)
    for name in store.recipe.streams:
        plain = group[name][:]
        for video, row in zip(ids, rows, strict=True):
            assert np.array_equal(getattr(store[video], name), wanted := videos[video][name])
            assert np.array_equal(plain[row, : len(wanted)], wanted)


def die():
    raise Killed


@contextmanager
def before_change(number, step_in):
    """Calls `step_in` before that write or deletion. Yields a list, which is empty if there were too few.

    A kill before a read leaves the files as one before the next change does. Once killed, no thread changes anything.
    """
    counter, happened, is_dead, lock = itertools.count(), [], threading.Event(), threading.Lock()

    def watched(real):
        def call(*arguments, **options):
            with lock:
                is_due = next(counter) == number
                if is_due and step_in is die:
                    is_dead.set()
            if is_due:
                happened.append(arguments[1])
                step_in()
            if is_dead.is_set():
                die()
            return real(*arguments, **options)

        return call

    with mock.patch.multiple(Folder, _put=watched(Folder._put), delete=watched(Folder.delete)):
        yield happened
