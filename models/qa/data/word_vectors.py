"""Pretrained word vectors: GloVe as text or zip, and word2vec as text or binary, gzipped or not."""

import gzip
import io
import re
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from framesift.models.downloads import download
from framesift.models.qa.settings import GLOVE
from framesift.schemas import FramesiftError
from framesift.schemas.io import absolute, redact

GLOVE_URL = "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip"
WAYS_OUT = "Give a GloVe or word2vec file with --word-vectors FILE, or learn the vectors with --word-vectors none."
MAX_LINE = 2**20

Entries = Iterator[tuple[bytes, np.ndarray]]
Filter = Callable[[bytes], bool]


def load_word_vectors(source: str, words: Collection[str]) -> dict[str, np.ndarray]:
    """The vectors of those of the words that the source has. It is "glove", a path or a URL."""
    location = GLOVE_URL if source == GLOVE else absolute(source)
    try:
        path = download(location) if "://" in location else Path(location)
    except FramesiftError as error:
        raise FramesiftError(f"{error} {WAYS_OUT}") from error
    try:
        vectors = _read(path, words)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FramesiftError(f"Can't read word vectors from {path}: {reason}. {WAYS_OUT}") from error
    if not vectors:
        raise FramesiftError(f"{redact(location)} has no vector for any word of the questions. {WAYS_OUT}")
    return vectors


def _read(path: Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """Our words are lower case. A file that keeps case may have only "Paris", which then stands in for "paris"."""
    missing = {word.encode() for word in words}
    found: dict[bytes, np.ndarray] = {}
    with ExitStack() as stack:
        for word, vector in _entries(_open(path, stack), lambda word: word.lower() in missing):
            if not np.isfinite(vector).all():
                raise ValueError(f"the vector of {word.decode()!r} is not finite")
            if word in missing or word.lower() not in found:
                found[word.lower()] = vector
            missing.discard(word)
            if not missing:
                break
    return {word.decode(): vector for word, vector in found.items()}


def _open(path: Path, stack: ExitStack) -> IO[bytes]:
    file = stack.enter_context(path.open("rb"))
    if file.peek(4).startswith(b"\x1f\x8b"):
        return io.BufferedReader(gzip.GzipFile(fileobj=file))
    if file.peek(4).startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        widest = max(archive.infolist(), key=lambda member: member.file_size)  # glove.6B.zip holds four widths
        return io.BufferedReader(archive.open(widest))  # type: ignore[type-var]
    return file


def _entries(file: IO[bytes], is_wanted: Filter) -> Entries:
    lines = iter(lambda: file.readline(MAX_LINE), b"")
    first = next(lines, b"").removeprefix(BOM_UTF8)
    header = re.fullmatch(rb"\s*(\d+)\s+([1-9]\d{0,4})\s*", first)
    if header:
        count, width, first = int(header[1]), int(header[2]), next(lines, b"")
        if _numbers(first.split()[1:], width) is None:
            return _binary_entries(first, file, count, width, is_wanted)
    width = len(first.split()) - 1
    if width < 1 or _numbers(first.split()[1:], width) is None:
        raise ValueError("it starts neither with a word and its numbers, nor with a word2vec header")
    return _text_entries(chain([first], lines), width, is_wanted)


def _numbers(fields: list[bytes], width: int) -> np.ndarray | None:
    try:
        return np.array([float(field) for field in fields], np.float32) if len(fields) == width else None
    except ValueError:
        return None


def _text_entries(lines: Iterable[bytes], width: int, is_wanted: Filter) -> Entries:
    for line in lines:
        word, *rest = line.split(None, 1) or [b""]
        if not is_wanted(word):
            continue
        fields = b"".join(rest).split()
        if len(fields) > width:  # glove.840B has "words" with spaces, such as "at name@domain.com"
            continue
        vector = _numbers(fields, width)
        if vector is None:
            raise ValueError(f"the line of {word.decode()!r} doesn't have {width} numbers")
        yield word, vector


def _binary_entries(buffer: bytes, file: IO[bytes], count: int, width: int, is_wanted: Filter) -> Entries:
    """Each entry is a word, a space and the float32 values, with or without a newline after them."""
    start = 0
    for _ in range(count):
        if len(buffer) - start < MAX_LINE:
            buffer, start = buffer[start:] + file.read(8 * MAX_LINE), 0
        space = buffer.find(b" ", start)
        word, start = buffer[start:space].lstrip(), space + 1 + 4 * width
        if space < 0 or start > len(buffer):
            raise ValueError(f"it ends before the {count:,} words that its header promises")
        if is_wanted(word):
            yield word, np.frombuffer(buffer[space + 1 : start], "<f4")
