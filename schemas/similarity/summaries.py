"""Each video as one vector. A large store keeps these in files, so that a search needn't read every sample.

A file starts with a digest of the rows and checksums that it was made from, and is used only while the index gives the
same digest. So nothing that changes a store has to know about these files, and any of them may be deleted at any time.
"""

import hashlib
import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numcodecs import CRC32C

from framesift.schemas.io import ahead, explain, is_expected
from framesift.schemas.similarity.vectors import summarised
from framesift.schemas.store.arrays import numeric_names
from framesift.schemas.store.header import SUMMARIES
from framesift.schemas.store.index import log_files
from framesift.schemas.store.reader import Store, open_store
from framesift.schemas.store.shards import BadBytesError, checked

log = logging.getLogger("framesift")

VERSION = 1  # of the way that summaries are made
FILE_BYTES = 2**23  # the most; a store that grows makes only its last file anew
WORTH_KEEPING = 2**25  # bytes of features: fewer are read in a moment


class Part(NamedTuple):
    file: str
    digest: bytes
    videos: np.ndarray  # by their places in `list(store)`, in the order of their rows


def summaries(store: Store, stream: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some videos' places in `list(store)`, and their (video, channel) vectors. Not for timelines."""
    shape = store.recipe.shape_of(stream)
    is_large = 2 * math.prod(shape) * len(store) >= WORTH_KEEPING
    parts, may_write, ids = _parts(store, stream), is_large, list(store)
    found = ahead(lambda part: _read(store, part) if is_large else None, parts, 2 if store.folder.is_local else 8)
    for part, vectors in zip(parts, found, strict=True):
        if vectors is None:
            blocks = store.blocks(stream, [ids[video] for video in part.videos])
            vectors = np.concatenate([summarised(block.values, shape[0]) for block in blocks])
            may_write = may_write and _keep(store, part, vectors)
        yield part.videos, vectors


def _parts(store: Store, stream: str) -> list[Part]:
    stored = store.index.where("stored", columns=["row", "checksums"])
    names = numeric_names(store.header)
    checksums = pc.list_flatten(stored["checksums"]).to_numpy()[names.index(stream) :: len(names)]
    rows = stored["row"].to_numpy()
    order = np.argsort(rows)
    files = rows // max(FILE_BYTES // (4 * store.recipe.streams[stream].shape[-1]), 1)

    def part(videos: np.ndarray) -> Part:
        facts = np.stack([rows[videos], checksums[videos]]).astype("<i8").tobytes()
        digest = hashlib.sha256(f"{VERSION} {store.recipe.fingerprint} {stream}".encode() + facts).digest()
        return Part(f"{SUMMARIES}/{stream}/{files[videos[0]]}", digest, videos)

    return [part(videos) for videos in np.split(order, np.flatnonzero(np.diff(files[order])) + 1) if len(videos)]


def _read(store: Store, part: Part) -> np.ndarray | None:
    with suppress(OSError, BadBytesError):
        if (data := store.folder.read(part.file)).startswith(part.digest):
            return np.frombuffer(checked(data), "<f4", offset=len(part.digest)).reshape(len(part.videos), -1)
    return None


def _keep(store: Store, part: Part, vectors: np.ndarray) -> bool:
    """Says whether more may be written."""
    try:
        store.folder.write(part.file, bytes(CRC32C().encode(part.digest + vectors.astype("<f4").tobytes())))
        # A video that has left the store since it was opened must not live on in this file.
        if not store.index.files.issuperset(log_files(store.folder)):
            rows = open_store(store.folder.url).index.numbers("row", "stored")
            if not np.isin(store.index.numbers("row", "stored")[part.videos], rows).all():
                store.folder.delete(part.file)
    except Exception as error:
        if not is_expected(error):
            raise
        log.warning(
            "Searches of %s are slow until someone who can write to it makes one. %s", store.folder, explain(error)
        )
        return False
    return True
