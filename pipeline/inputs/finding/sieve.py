"""Sorts the files that a search turns up into videos, archives to look into, frames, and the rest."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import NamedTuple

from fsspec.utils import glob_translate

from framesift.pipeline.inputs.archives.members import list_archive, member_source
from framesift.pipeline.inputs.files import Source, map_for, storable
from framesift.pipeline.inputs.frame_folders.folders import FrameFolder
from framesift.pipeline.inputs.frame_folders.order import MAX_STRAYS, is_frame
from framesift.pipeline.inputs.frame_folders.rates import with_rate, without_rate
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, VIDEO_SUFFIXES, is_hidden, path_and_query, suffix_of
from framesift.schemas.io import Shelf, in_order

DOUBTFUL_SUFFIXES = frozenset(("ts", "mts", "mod", "gif", "ogg"))  # as likely source code, a web page's, or sound


class Found:
    """Videos, each of which counts once, however often it turns up."""

    def __init__(self) -> None:
        self._added: Shelf[tuple[str, bool, int, str]] = Shelf()

    def __bool__(self) -> bool:
        return bool(self._added)

    def __iter__(self) -> Iterator[Source]:
        """In the order of their URLs."""
        last = None
        for url, _, size, version in in_order(self._added):
            if url != last:
                yield Source(last := url, size, version)

    def add(self, file: Source, gives_way: bool = False) -> None:
        self._added.append((file.url, gives_way, file.size, file.version))

    def urls(self) -> Iterator[str]:
        """In any order, and some perhaps twice."""
        return (added[0] for added in self._added)


@dataclass
class Sieve:
    rate: float | None  # of frame folders, if they are wanted
    videos: Found = field(default_factory=Found)
    archives: dict[str, Source] = field(default_factory=dict)
    pictures: Counter[str] = field(default_factory=Counter)  # numbered ones, by their folder
    skipped: Counter[str] = field(default_factory=Counter)  # by kind
    problem: str = ""  # of the archive that these came from

    def add(self, file: Source, relative: str) -> None:
        suffix = suffix_of(relative)
        if is_hidden(relative):
            self.skipped["hidden"] += 1
        elif suffix in VIDEO_SUFFIXES:
            self.videos.add(file)
        elif suffix in ARCHIVE_SUFFIXES and file.size:
            self.archives[file.url] = file
        elif is_frame(posixpath.basename(relative)):
            path, query = path_and_query(file.url)
            self.pictures[posixpath.dirname(path) + query] += 1
            if not self.rate:
                self.skipped[f".{suffix}"] += 1
        else:
            self.skipped[f".{storable(suffix)}" if suffix else "with no extension"] += 1

    def add_frame_folders(self, look: Callable[[str], FrameFolder] = FrameFolder) -> None:
        """A picture or two beside other videos is a preview of them, and no video."""
        if not self.rate or not self.pictures:
            return

        def count_frames(url: str) -> tuple[Source, int]:
            return (folder := look(url)).source, len(folder.pictures)

        urls = [with_rate(folder, self.rate) for folder in self.pictures]
        places = set(map(posixpath.dirname, chain(self.videos.urls(), self.archives, self.pictures)))
        holding_more = {above for place in places for above in accumulate(place.split("/"), "{}/{}".format)}
        for source, frames in map_for(urls)(count_frames, urls):
            folder = without_rate(source.url)
            is_video = frames > (MAX_STRAYS if folder in holding_more else 0)
            if is_video:
                self.videos.add(source)
            if (strays := self.pictures[folder] - (frames if is_video else 0)) > 0:
                self.skipped["stray pictures"] += strays


class Loose(NamedTuple):
    """The videos that are in no archive."""

    names_and_sizes: set[tuple[str, int]]
    suffixes: set[str]

    @staticmethod
    def of(sieve: Sieve) -> "Loose":
        names = {(posixpath.basename(file.url), file.size) for file in sieve.videos}
        return Loose(names, set(map(suffix_of, sieve.videos.urls())))


def reason_to_skip(inside: Sieve, is_named: bool, loose: Loose) -> str:
    """Beside loose videos, an archive may be anything: labels, code, or the download that they came from."""
    if not inside.videos:
        return inside.problem
    if is_named:
        return ""
    members = Loose.of(inside)
    if members.names_and_sizes <= loose.names_and_sizes:
        return "its videos are there unpacked; name it to take them twice"
    if members.suffixes <= DOUBTFUL_SUFFIXES - loose.suffixes:
        return f"its .{min(members.suffixes)} files may be no videos; name it to take them"
    return ""


def sift_archive(archive: Source, rate: float | None, wanted: str = "") -> Sieve:
    """What it holds; or only what is at `wanted` in it, which is a folder or a glob."""
    listing = list_archive(archive)
    sieve = Sieve(rate, skipped=Counter() if wanted else listing.skipped.copy(), problem=listing.problem)
    glob = re.compile(glob_translate(wanted or "**"))
    for name, place in listing.members.items():
        if not wanted or name.startswith(f"{wanted}/") or glob.match(name) or glob.match(posixpath.dirname(name)):
            sieve.add(member_source(archive, name, place), name)
    if inner := len(sieve.archives):
        sieve.skipped["archives in an archive"] += inner
        sieve.archives.clear()
    start = len(path_and_query(archive.url)[0]) + 1
    sieve.add_frame_folders(
        lambda url: FrameFolder(url, (archive, path_and_query(without_rate(url))[0][start:], listing))
    )
    return sieve
