"""Sorts the files that a search turns up into videos, archives to look into, frames, and the rest."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from fsspec.utils import glob_translate

from framesift.pipeline.inputs.archives.members import list_archive, member_source
from framesift.pipeline.inputs.files import Source, storable
from framesift.pipeline.inputs.frame_folders.folders import FrameFolder
from framesift.pipeline.inputs.frame_folders.order import MAX_STRAYS, is_frame
from framesift.pipeline.inputs.frame_folders.rates import with_rate, without_rate
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, VIDEO_SUFFIXES, is_hidden, path_and_query, suffix_of
from framesift.schemas.io import in_parallel

DOUBTFUL_SUFFIXES = frozenset(("ts", "mts", "mod", "gif", "ogg"))  # as likely source code, a web page's, or sound


@dataclass
class Sieve:
    rate: float | None  # of frame folders, if they are wanted
    videos: dict[str, Source] = field(default_factory=dict)  # by URL
    archives: dict[str, Source] = field(default_factory=dict)
    pictures: Counter[str] = field(default_factory=Counter)  # numbered ones, by their folder
    skipped: Counter[str] = field(default_factory=Counter)  # by kind
    problem: str = ""  # of the archive that these came from

    def add(self, file: Source, relative: str) -> None:
        suffix = None if is_hidden(relative) else suffix_of(relative)
        if suffix in VIDEO_SUFFIXES:
            self.videos[file.url] = file
        elif suffix in ARCHIVE_SUFFIXES and file.size:
            self.archives[file.url] = file
        elif suffix is None:
            self.skipped["hidden"] += 1
        elif not (is_frame(posixpath.basename(relative)) and self._add_picture(file)):
            self.skipped[f".{storable(suffix)}" if suffix else "with no extension"] += 1

    def add_frame_folders(self) -> None:
        def look(url: str) -> tuple[Source, int]:
            return (folder := FrameFolder(url)).source, len(folder.pictures)

        urls = [with_rate(folder, self.rate) for folder in self.pictures] if self.rate else []
        self.take_folders(in_parallel(look, urls) if any("://" in url for url in urls) else list(map(look, urls)))

    def _add_picture(self, file: Source) -> bool:
        path, query = path_and_query(file.url)
        self.pictures[posixpath.dirname(path) + query] += 1
        return self.rate is not None

    def take_folders(self, folders: list[tuple[Source, int]]) -> None:
        """A picture or two beside other videos is a preview of them, and no video."""
        places = {posixpath.dirname(url) for url in (*self.videos, *self.archives, *self.pictures)} if folders else ()
        holding_more = {above for place in places for above in accumulate(place.split("/"), "{}/{}".format)}
        for source, frames in folders:
            folder = without_rate(source.url)
            if not frames or (frames <= MAX_STRAYS and folder in holding_more):
                frames = 0
            else:
                self.videos[source.url] = source
            if (strays := self.pictures[folder] - frames) > 0:
                self.skipped["stray pictures"] += strays


class Loose(NamedTuple):
    """The videos that are in no archive."""

    names_and_sizes: set[tuple[str, int]]
    suffixes: set[str]

    @staticmethod
    def of(sieve: Sieve) -> "Loose":
        names = {(posixpath.basename(url), file.size) for url, file in sieve.videos.items()}
        return Loose(names, set(map(suffix_of, sieve.videos)))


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
    if rate:
        start = len(path_and_query(archive.url)[0]) + 1
        folders = (
            FrameFolder(with_rate(url, rate), (archive, path_and_query(url)[0][start:], listing))
            for url in sieve.pictures
        )
        sieve.take_folders([(folder.source, len(folder.pictures)) for folder in folders])
    return sieve
