"""Videos that may be clips. However many clips a file has, it is described, fetched and hashed once."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from framesift.pipeline.inputs.files import Content, Source, changed
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.sources import content_of, describe, describe_all, fetched
from framesift.schemas.clips import Span, clip_name, file_of, split_clip
from framesift.schemas.io import in_parallel

DESCRIBED_AT_ONCE = 2**16  # of a long list, since each takes a kilobyte meanwhile
KEPT_FILES = 2  # that no clip is using, in case another of theirs comes


def describe_videos(urls: Sequence[str]) -> list[Source | None]:
    files = {url: file_of(url) for url in urls}
    distinct = list(dict.fromkeys(files.values()))
    found = dict(zip(distinct, describe_all(distinct), strict=True))
    return [(source := found[files[url]]) and source._replace(url=url) for url in urls]


def contents_of(videos: Sequence[Source]) -> list[Content]:
    listed = {file_of(video.url): video.version for video in videos}
    found = dict(zip(listed, in_parallel(lambda file: content_of(file, listed[file]), listed), strict=True))
    return [_of_clip(found[file], span) for file, span in (split_clip(video.url) for video in videos)]


@contextmanager
def fetched_video(url: str, listed: str = "") -> Iterator[tuple[Footage, Content]]:
    file, span = split_clip(url)
    with fetched(file, listed) as (footage, content):
        yield footage._replace(span=span), _of_clip(content, span)


@dataclass
class _Held:
    users: int = 0
    fetched: tuple[Footage, Content] | None = None
    fetching: threading.Lock = field(default_factory=threading.Lock)
    stack: ExitStack = field(default_factory=ExitStack)

    def release(self) -> None:
        self.fetched = None
        with suppress(OSError):  # each clip has made sure for itself that the file didn't change
            self.stack.close()


class SharedFiles:
    """`fetched_video` for many threads, which keeps a file from one of its clips to the next."""

    def __init__(self) -> None:
        self.held: dict[str, _Held] = {}  # least recently asked for first
        self.lock, self.kept = threading.Lock(), KEPT_FILES

    @contextmanager
    def fetched(self, url: str, listed: str = "") -> Iterator[tuple[Footage, Content]]:
        file, span = split_clip(url)
        fetch = self._shared if span else fetched
        with fetch(file, listed) as (footage, content):
            yield footage._replace(span=span), _of_clip(content, span)

    def close(self) -> None:
        with self.lock:
            self.kept = 0
            self._release_idle()

    @contextmanager
    def _shared(self, file: str, listed: str) -> Iterator[tuple[Footage, Content]]:
        with self.lock:
            held = self.held[file] = self.held.pop(file, _Held())
            held.users += 1
        try:
            with held.fetching:
                if held.fetched and _has_changed(file, held.fetched[1]):
                    held.release()
                held.fetched = held.fetched or held.stack.enter_context(fetched(file, listed))
                footage, content = held.fetched
            try:
                yield footage, content
            finally:
                if _has_changed(file, content):
                    raise changed()
        finally:
            with self.lock:
                held.users -= 1
                self._release_idle()

    def _release_idle(self) -> None:
        idle = [file for file, held in self.held.items() if not held.users]
        for file in idle[: max(len(idle) - self.kept, 0)]:
            self.held.pop(file).release()


def _has_changed(file: str, content: Content) -> bool:
    """Only what is on this machine is decoded in place. Of anything else we have a copy."""
    return os.path.exists(file) and describe(file) != Source(file, content.size, content.version)


def _of_clip(content: Content, span: Span | None) -> Content:
    return content._replace(content_hash=clip_name(content.content_hash, span))
