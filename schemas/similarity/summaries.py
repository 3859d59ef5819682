"""Each video as one vector, or a timeline as its outline. A large store keeps these, to be searched quickly.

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

from framesift.schemas.io import ahead, explain, is_expected
from framesift.schemas.similarity.outlines import outline
from framesift.schemas.similarity.vectors import summarised
from framesift.schemas.store.arrays import numeric_names
from framesift.schemas.store.header import SUMMARIES
from framesift.schemas.store.index import read_index
from framesift.schemas.store.reader import Store
from framesift.schemas.store.records import numbers
from framesift.schemas.store.shards import BadBytesError, checked, with_checksum

log = logging.getLogger("framesift")

VERSION = 1  # of the way that summaries are made
FILE_BYTES = 2**23  # about the most; a store that grows makes only its last file anew
WORTH_KEEPING = 2**25  # bytes of features: fewer are read in a moment


class Stretch(NamedTuple):
    """The videos of one file."""

    file: str
    digest: bytes
    videos: np.ndarray  # by their places in `list(store)`, in the order of their rows


def summaries(store: Store, stream: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some videos' places in `list(store)`, and the bytes of their (video, channel) vectors or of their outline."""
    is_large = 2 * math.prod(store.recipe.streams[stream].shape) * store.sample_counts.sum() >= WORTH_KEEPING
    stretches, may_write, ids = _stretches(store, stream), is_large, list(store)
    kept = ahead(lambda each: _read(store, each) if is_large else None, stretches, 2 if store.folder.is_local else 8)
    for stretch, summary in zip(stretches, kept, strict=True):
        if summary is None:
            made = _made(store, stream, [ids[video] for video in stretch.videos])
            may_write = may_write and _keep(store, stretch, made)
            summary = np.frombuffer(made, np.uint8)
        yield stretch.videos, summary


def _made(store: Store, stream: str, ids: list[str]) -> bytes:
    sampler, blocks = store.recipe.sampler, store.blocks(stream, ids)
    if sampler.is_timeline:
        return outline(blocks)
    return b"".join(summarised(block.values, sampler.samples).astype("<f4").data for block in blocks)


def _stretches(store: Store, stream: str) -> list[Stretch]:
    names, channels = numeric_names(store.header), store.recipe.streams[stream].shape[-1]
    lists = store.index.where("stored", columns=["checksums"])["checksums"]
    checksums = numbers(pc.list_flatten(lists))[names.index(stream) :: len(names)]
    rows = store.index.numbers("row", "stored")
    order = np.argsort(rows)
    if store.recipe.sampler.is_timeline:
        files = np.cumsum(store.sample_counts[order]) * channels // FILE_BYTES
    else:
        files = rows[order] // max(FILE_BYTES // (4 * channels), 1)

    def stretch(file: int, videos: np.ndarray) -> Stretch:
        facts = np.stack([rows[videos], checksums[videos]]).astype("<i8").tobytes()
        digest = hashlib.sha256(f"{VERSION} {store.recipe.fingerprint} {stream}".encode() + facts).digest()
        return Stretch(f"{SUMMARIES}/{stream}/{file}", digest, videos)

    files, firsts = np.unique(files, return_index=True)
    return list(map(stretch, files, np.split(order, firsts[1:])))


def _read(store: Store, stretch: Stretch) -> np.ndarray | None:
    with suppress(OSError, BadBytesError):
        if (data := store.folder.read(stretch.file)).startswith(stretch.digest):
            return checked(data)[len(stretch.digest) :]
    return None


def _keep(store: Store, stretch: Stretch, summary: bytes) -> bool:
    """Says whether more may be written."""
    try:
        store.folder.write(stretch.file, with_checksum(stretch.digest + summary))
        # A video that has left the store since it was opened must not live on in this file.
        if not store.index.is_current(store.folder):
            rows = read_index(store.folder).numbers("row", "stored")
            if not np.isin(store.index.numbers("row", "stored")[stretch.videos], rows).all():
                store.folder.delete(stretch.file)
    except Exception as error:
        if not is_expected(error):
            raise
        log.warning(
            "Searches of %s are slow until someone who can write to it makes one. %s", store.folder, explain(error)
        )
        return False
    return True
