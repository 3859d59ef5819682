"""From the files, folders, globs and lists that a user names, to videos with ids."""

import os
import posixpath
import re
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from framesift.pipeline.inputs.clips import describe_videos
from framesift.pipeline.inputs.local_files import files_at, matching
from framesift.pipeline.inputs.path_lists import is_path_list, read_path_list
from framesift.pipeline.inputs.sources import Source, describe, from_details, from_stat, storable
from framesift.schemas.clips import clip_name, split_clip
from framesift.schemas.errors import FramesiftError, UsageError, WrongPlaceError
from framesift.schemas.io.files import kind_of, locate
from framesift.schemas.io.locations import Location, absolute, redact
from framesift.schemas.io.retries import retried

VIDEO_SUFFIXES = frozenset(
    "264 265 266 3g2 3gp 3gp2 3gpp amv apng apv asf av1 avc avi bik cine dav divx dv dvr-ms f4v flc fli flv gif gxf "
    "h261 h263 h264 h265 h266 hevc insv ismv ivf lrv m1v m2p m2t m2ts m2v m4v mj2 mjpeg mjpg mk3d mkv mod mov mp2v mp4 "
    "mp4v mpe mpeg mpeg4 mpg mpv mts mxf nsv nut nuv obu ogg ogm ogv ogx qt rm rmvb smk swf tod trp ts vc1 vob vro vvc "
    "webm wm wmv wtv xvid y4m".split()
)
# Skipped even when named, since a shell's `videos/*` names them.
COMPANION_SUFFIXES = frozenset("srt vtt ass ssa sub idx nfo md json xml jpg jpeg png pdf".split())
ARCHIVE_SUFFIXES = frozenset("zip tar gz tgz bz2 xz 7z rar".split())
ARCHIVE_PROTOCOLS = ("zip://", "tar://", "libarchive://")
GLOB_CHARACTERS = re.compile(r"[*?[]")


@dataclass
class Collection:
    videos: dict[str, Source] = field(default_factory=dict)  # by id
    skipped: Counter[str] = field(default_factory=Counter)  # files that aren't videos, by kind
    given_ids: set[str] = field(default_factory=set)  # those that came from a table, not from a path
    folders: list[str] = field(default_factory=list)  # those that were searched whole
    left_out: set[str] = field(default_factory=set)  # ids of files that are gone, which the user does without


def find_videos(inputs: Iterable[Location], root: Location | None = None) -> Collection:
    search = Search(None if root is None else absolute(root).rstrip("/"))
    urls = [absolute(location) for location in inputs]
    for url in urls:
        search.add(url)
    if not search.found:
        skipped = f" ({describe_skipped(search.collection.skipped)})" if search.collection.skipped else ""
        has_archive = any(kind.lstrip(".") in ARCHIVE_SUFFIXES for kind in search.collection.skipped)
        raise FramesiftError(
            f"Found no videos in {', '.join(map(storable, urls[:5])) or 'the empty list'}{skipped}. "
            + ("Unpack archives first. " if has_archive else "")
            + "A video with an unusual extension is taken when it is named itself, or in a list."
        )
    return search.with_ids()


def describe_skipped(skipped: Counter[str]) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in skipped.most_common(5))
    return f"skipped {skipped.total()} that {'is not a video' if skipped.total() == 1 else 'are not videos'}: {kinds}"


class Search:
    def __init__(self, root: str | None) -> None:
        self.root = root
        self.found: dict[str, Source] = {}  # by URL
        self.given_ids: dict[str, str] = {}
        self.anchors: set[str] = set()  # folders whose common parent is the default root
        self.collection = Collection()

    def add(self, url: str) -> None:
        if url.startswith("http") and redact(url).endswith("/"):
            raise FramesiftError(f"{redact(url)} is a folder on a web server. Put its videos' URLs in a list instead.")
        if url.startswith(ARCHIVE_PROTOCOLS):
            raise FramesiftError(f"{storable(url)} is in an archive. Unpack it, and name the folder.")
        if (clip := split_clip(url))[1]:
            self._add_clip(clip_name(*clip))
            return
        kind = kind_of(url)
        if kind == "directory":
            self.anchors.add(url.rstrip("/"))
            self.collection.folders.append(storable(url).rstrip("/") + "/")
            self._add_folder(url)
        elif kind == "file" and is_path_list(url):
            self._add_list(url)
        elif kind == "file" and _suffix(url) in COMPANION_SUFFIXES | ARCHIVE_SUFFIXES:
            self.collection.skipped[f".{_suffix(url)}"] += 1
        elif kind == "file" and (file := describe(url)):
            self.anchors.add(_parent(url))
            self.found[url] = file
        elif not url.startswith("http") and (wildcard := GLOB_CHARACTERS.search(url)):
            self._add_glob(url, posixpath.dirname(url[: wildcard.start()]))
        else:
            raise WrongPlaceError(f"{storable(url)} does not exist.")

    def with_ids(self) -> Collection:
        root = common_parent(self.anchors) if self.root is None else self.root
        prefix, videos = storable(root) + "/", self.collection.videos
        for url in sorted(self.found):
            source, video_id = storable(url), self.given_ids.get(url)
            if video_id is None and source.startswith(prefix):
                video_id = source.removeprefix(prefix)
            elif video_id is None:
                if self.root is not None:
                    raise UsageError(f"{source} is not below --root {storable(root)}.")
                video_id = source.rpartition("://")[2]  # inputs on several file systems have no common parent
            if video_id in videos:
                raise FramesiftError(
                    f"{storable(videos[video_id].url)} and {source} would both have the id {video_id!r}. "
                    "Give each video its own id in a table with the columns path and id."
                )
            videos[video_id] = self.found[url]
        self.collection.given_ids = set(self.given_ids.values())
        return self.collection

    def _add_clip(self, url: str) -> None:
        (source,) = describe_videos([url])
        if source is None:
            raise WrongPlaceError(f"The file of the clip {storable(url)} does not exist.")
        self.anchors.add(_parent(url))
        self.found[url] = source

    def _add_folder(self, url: str) -> None:
        if "://" in url:
            self._add_listed(url, _list_remote(url, None))
        else:
            self._add_local([os.path.join(url, "")])

    def _add_glob(self, pattern: str, fixed: str) -> None:
        self.anchors.add(fixed.rstrip("/"))
        if "://" in pattern:
            self._add_listed(fixed, files := _list_remote(fixed, pattern))
            matches = len(files)
        else:
            self._add_local(paths := matching(pattern))
            matches = len(paths)
        if not matches:
            raise FramesiftError(f"{storable(pattern)} does not exist, and matches no file.")

    def _add_list(self, url: str) -> None:
        listed = read_path_list(url, self.root)
        files = describe_videos([entry.url for entry in listed])
        if missing := [entry for entry, file in zip(listed, files, strict=True) if file is None]:
            raise FramesiftError(
                f"{len(missing)} of the {len(listed)} files that {storable(url)} lists do not exist, "
                f"such as {storable(missing[0].url)} ({missing[0].place})."
            )
        for entry, file in zip(listed, filter(None, files), strict=True):
            self.found[entry.url] = file
            self.anchors.add(_parent(entry.url))
            if entry.id and self.given_ids.setdefault(entry.url, entry.id) != entry.id:
                raise FramesiftError(f"{storable(url)} gives {storable(entry.url)} a second id ({entry.place}).")

    def _add_listed(self, folder: str, files: Iterable[Source]) -> None:
        for file in files:
            if not self._skips(file.url[len(folder) :]):
                self.found[file.url] = file

    def _add_local(self, paths: Iterable[str]) -> None:
        for path, status in files_at(paths):
            if self._skips(os.path.basename(path)):
                continue
            if status is None:  # a broken link to a video is planned all the same, so that the job reports it
                self.found[path] = Source(path, 0, "")
            elif stat.S_ISREG(status.st_mode):
                self.found[path] = from_stat(path, status)

    def _skips(self, relative: str) -> bool:
        is_hidden, suffix = relative.startswith(".") or "/." in relative, _suffix(relative)
        if not is_hidden and suffix in VIDEO_SUFFIXES:
            return False
        kind = "hidden" if is_hidden else f".{storable(suffix)}" if suffix else "with no extension"
        self.collection.skipped[kind] += 1
        return True


@retried
def _list_remote(folder: str, pattern: str | None) -> list[Source]:
    filesystem, base = locate(folder)
    listed = filesystem.glob(locate(pattern)[1], detail=True) if pattern else filesystem.find(base, detail=True)
    return [
        from_details(f"{folder.rstrip('/')}/{path.removeprefix(base).lstrip('/')}", details)
        for path, details in listed.items()
        if details["type"] == "file" and not path.endswith("/")
    ]


def _suffix(url: str) -> str:
    _, dot, suffix = redact(url).rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def _parent(url: str) -> str:
    return redact(url).rpartition("/")[0]


def common_parent(folders: set[str]) -> str:
    levels = zip(*(redact(folder).split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
