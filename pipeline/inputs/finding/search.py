"""From the files, folders, archives, globs and lists that a user names, to videos with ids."""

import errno
import logging
import os
import posixpath
import re
import stat
from collections.abc import Iterable

from framesift.pipeline.inputs.archives.members import archive_around, archive_paths, is_member
from framesift.pipeline.inputs.clips import DESCRIBED_AT_ONCE, describe_videos
from framesift.pipeline.inputs.collection import Collection, common_parent
from framesift.pipeline.inputs.files import Source, describe_file, from_stat, list_remote, storable
from framesift.pipeline.inputs.finding.advice import ONLY_TAR_AND_ZIP, warn_of_frame_folders, why_no_videos
from framesift.pipeline.inputs.finding.local_files import files_at, matching
from framesift.pipeline.inputs.finding.sieve import Loose, Sieve, reason_to_skip, sift_archive
from framesift.pipeline.inputs.frame_folders.order import is_frame
from framesift.pipeline.inputs.frame_folders.rates import rate_of, with_rate, without_rate
from framesift.pipeline.inputs.lists.entries import Listed
from framesift.pipeline.inputs.lists.reader import is_path_list, is_question_json, read_path_list
from framesift.pipeline.inputs.sources import at_rate, describe
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, COMPANION_SUFFIXES, name_of, parent_of, suffix_of
from framesift.schemas.clips import clip_name, file_of, split_clip
from framesift.schemas.errors import FramesiftError, UsageError, WrongPlaceError
from framesift.schemas.io import Location, Shelf, absolute, in_batches, in_parallel, kind_of, redact

log = logging.getLogger("framesift")

ARCHIVE_PROTOCOLS = ("zip://", "tar://", "libarchive://")
GIVE_A_ROOT = " If its paths start from another folder, give that as --root."
GLOB_CHARACTERS = re.compile(r"[*?[]")


def find_videos(inputs: Iterable[Location], root: Location | None = None, rate: float | None = None) -> Collection:
    """With a `rate`, folders of numbered pictures are videos too."""
    urls = [absolute(location) for location in inputs]
    # Among videos, as from a shell's `videos/*`, a JSON file is one more companion.
    takes_json = all(is_path_list(url) or suffix_of(url) == "json" for url in urls)
    search = Search(None if root is None else absolute(root).rstrip("/"), rate, takes_json)
    search.add_all(urls)
    if not search.found:
        raise FramesiftError(why_no_videos(urls, search.sieve, search.bad_archives))
    warn_of_frame_folders(search.sieve)
    for archive in search.bad_archives:  # a worker rejects it, so that the store has a record of what is missing
        search.found.add(archive)
    return search.with_ids()


class Search:
    """Each `_add` method takes one kind of input. All that they find goes through the sieve, or straight to `found`."""

    def __init__(self, root: str | None, rate: float | None, takes_json: bool = False) -> None:
        self.root, self.rate, self.takes_json = root, rate, takes_json
        self.sieve = Sieve(rate)
        self.found = self.sieve.videos
        self.named_archives: set[str] = set()  # as against those that turned up in a folder
        self.bad_archives: dict[Source, str] = {}  # why videos may be missing from each
        self.given_ids: dict[str, str] = {}  # by URL
        self.anchors: set[str] = set()  # folders whose common parent is the default root
        self.collection = Collection(skipped=self.sieve.skipped)

    def add_all(self, urls: Iterable[str]) -> None:
        for url in urls:
            self._add(url)
        self.sieve.add_frame_folders()
        self._add_archives()

    def with_ids(self) -> Collection:
        root = self._default_root() if self.root is None else self.root
        prefix = storable(root) + "/"
        for file in self.found:
            self.collection.listed.append((self.given_ids.get(file.url) or self._id_below(prefix, file.url), *file))
        if clash := self.collection.shared_id():
            raise FramesiftError(f"{clash}. Give each video its own id in a table with the columns path and id.")
        self.collection.given_ids = set(self.given_ids.values())
        return self.collection

    def _default_root(self) -> str:
        """A folder that is a video itself needs a name below the root."""
        frame_folders = {without_rate(url) for url in self.found.urls() if rate_of(url)}
        return common_parent({parent_of(folder) if folder in frame_folders else folder for folder in self.anchors})

    def _id_below(self, prefix: str, url: str) -> str:
        if (source := storable(without_rate(url))).startswith(prefix):
            return source.removeprefix(prefix)
        if self.root is not None:
            raise UsageError(f"{source} is not below --root {storable(self.root)}.")
        return source.rpartition("://")[2]  # inputs on several file systems have no common parent

    def _add(self, url: str) -> None:
        if url.startswith(ARCHIVE_PROTOCOLS):
            raise FramesiftError(f"Name {storable(url)} as ARCHIVE, or as ARCHIVE/MEMBER. {ONLY_TAR_AND_ZIP}")
        path, span = split_clip(url)
        if span or rate_of(url):
            self._add_clip(at_rate(clip_name(path, span), self.rate))
            return
        if archive_paths(url) and self._add_inside(url):
            return
        if url.startswith("http") and redact(url).endswith("/"):
            raise FramesiftError(f"{redact(url)} is a folder on a web server. Put its videos' URLs in a list instead.")
        kind = kind_of(url)
        if kind == "directory":
            self.anchors.add(url.rstrip("/"))
            self.collection.folders.append(storable(url).rstrip("/") + "/")
            self._add_folder(url)
        elif kind == "file" and (is_path_list(url) or (self.takes_json and is_question_json(url))):
            self._add_list(url)
        elif kind == "file" and self.rate and _is_picture(url):  # it stands for its folder, as from a shell's `cat/*`
            self.anchors.add(parent_of(url))
            self.sieve.pictures[parent_of(url)] += 1
        elif kind == "file" and suffix_of(url) in COMPANION_SUFFIXES:
            self.sieve.add(Source(url, 0, ""), name_of(url))
        elif kind == "file" and (file := describe_file(url)):
            self._add_named(file)
        elif not url.startswith("http") and (wildcard := GLOB_CHARACTERS.search(url)):
            self._add_glob(url, posixpath.dirname(url[: wildcard.start()]))
        else:
            raise WrongPlaceError(f"{storable(url)} does not exist.")

    def _add_archives(self) -> None:
        archives = list(self.sieve.archives.values())
        loose = Loose.of(self.sieve) if archives and self.found else None

        def sift(archive: Source) -> Sieve:
            try:
                return sift_archive(archive, self.rate)
            except (PermissionError, BlockingIOError, FileNotFoundError) as error:  # closed to us, or being written
                if not loose:
                    raise
                return Sieve(self.rate, problem=os.strerror(error.errno or errno.EACCES))

        for archive, inside in zip(archives, in_parallel(sift, archives), strict=True):
            is_named, shown = archive.url in self.named_archives, storable(archive.url)
            if loose and (reason := reason_to_skip(inside, is_named, loose)):
                log.warning("Skipped %s: %s.", shown, reason)
                inside = Sieve(self.rate)
            self._add_members(archive, inside, is_named)
            if not inside.videos and not inside.problem:
                self.sieve.skipped[f".{suffix_of(archive.url)}"] += 1
            elif is_named and not inside.problem:
                self.collection.folders.append(f"{shown}/")

    def _add_named(self, file: Source) -> None:
        if suffix_of(file.url) in ARCHIVE_SUFFIXES and not is_member(file):
            self.sieve.archives[file.url] = file
            self.named_archives.add(file.url)
            return
        # An id starts with its archive's name, even where only one member is named.
        ways = archive_paths(file_of(file.url))
        is_inside = ways and (is_member(file) or rate_of(file.url))
        self.anchors.add(parent_of(ways[-1][0] if is_inside else file.url))
        self.found.add(file)

    def _add_clip(self, url: str) -> None:
        (source,) = describe_videos([url])
        if source is None:
            raise WrongPlaceError(f"{storable(without_rate(file_of(url)))} does not exist.")
        self._add_named(source)

    def _add_inside(self, url: str) -> bool:
        """A member of an archive, a folder in it, or a glob for either. False if the URL leads into no archive."""
        file = describe(url)
        if not (file and file.size) and (around := archive_around(url)):
            archive, wanted = around
            inside = sift_archive(archive, self.rate, wanted)
            if inside.videos or inside.pictures:
                self._add_members(archive, inside, is_named=True)
                return True
            if not file:
                raise WrongPlaceError(f"{storable(archive.url)} has no video at {storable(wanted)}.")
        if file and is_member(file):
            self._add_named(file)
            return True
        return False

    def _add_members(self, archive: Source, inside: Sieve, is_named: bool) -> None:
        self.sieve.pictures.update(inside.pictures)
        if not inside.problem:
            self.collection.whole_archives.add(storable(archive.url))
        elif archive.url not in map(without_rate, inside.videos.urls()):  # or it is rejected as a folder of pictures
            self.bad_archives[archive] = inside.problem
        if is_named and (inside.videos or inside.problem):
            self.anchors.add(parent_of(archive.url))
        if inside.videos:
            # In a bucket, a file may have the very name of a member that it was unpacked from.
            for file in inside.videos:
                self.found.add(file, gives_way=True)
            self.sieve.skipped.update(inside.skipped)

    def _add_folder(self, url: str) -> None:
        if "://" in url:
            self._add_listed(url, list_remote(url))
        else:
            self._add_local([os.path.join(url, "")])

    def _add_glob(self, pattern: str, fixed: str) -> None:
        self.anchors.add(fixed.rstrip("/"))
        if "://" in pattern:
            files = list_remote(fixed, pattern)
            if self.rate and not pattern.endswith("**"):  # it may match the folders themselves
                files += [file for file in list_remote(fixed, f"{pattern.rstrip('/')}/*") if _is_picture(file.url)]
            self._add_listed(fixed, files)
            matches = len(files)
        else:
            self._add_local(paths := matching(pattern))
            matches = len(paths)
        if not matches:
            raise FramesiftError(f"{storable(pattern)} does not exist, and matches no file.")

    def _add_list(self, url: str) -> None:
        listed, missing = read_path_list(url, self.root, self._videos_below), Shelf[Listed]()
        for entries in in_batches(listed, DESCRIBED_AT_ONCE):
            for entry, file in zip(entries, self._describe([entry.url for entry in entries]), strict=True):
                if file:
                    self._add_entry(url, entry, file)
                else:
                    missing.append(entry)
        if first := next(iter(missing), None):
            at_rate(first.url, self.rate)  # which says what is wrong with a folder
            hint = GIVE_A_ROOT if len(missing) == len(listed) else ""
            raise FramesiftError(
                f"{len(missing)} of the {len(listed)} files that {storable(url)} lists do not exist, "
                f"such as {storable(first.url)} ({first.place}).{hint}"
            )

    def _add_entry(self, table: str, entry: Listed, file: Source) -> None:
        self._add_named(file)
        if entry.id and file.url in self.named_archives:
            raise FramesiftError(
                f"{storable(table)} gives an id to a whole archive ({entry.place}). "
                "Leave out the ids, or list each video as ARCHIVE/MEMBER."
            )
        if entry.id and self.given_ids.setdefault(file.url, entry.id) != entry.id:
            raise FramesiftError(f"{storable(table)} gives {storable(entry.url)} a second id ({entry.place}).")

    def _videos_below(self, folder: str) -> list[str]:
        search = Search(None, self.rate)
        search.add_all([folder])
        return [without_rate(file.url) for file in search.found]

    def _describe(self, urls: list[str]) -> list[Source | None]:
        """What is no video file may be a folder of pictures, or an archive of them."""
        files = dict(zip(urls, describe_videos(urls), strict=True))
        if self.rate:
            others = [url for url, file in files.items() if not file or suffix_of(file_of(url)) in ARCHIVE_SUFFIXES]
            folders = describe_videos([with_rate(url, self.rate) for url in others])
            files |= {url: folder for url, folder in zip(others, folders, strict=True) if folder}
        return [files[url] for url in urls]

    def _add_listed(self, folder: str, files: Iterable[Source]) -> None:
        for file in files:
            self.sieve.add(file, file.url[len(folder) :])

    def _add_local(self, paths: Iterable[str]) -> None:
        for path, status in files_at(paths):
            if status is None:  # a broken link to a video is planned all the same, so that the job reports it
                self.sieve.add(Source(path, 0, ""), os.path.basename(path))
            elif stat.S_ISREG(status.st_mode) or os.path.basename(path).startswith("."):
                self.sieve.add(from_stat(path, status), os.path.basename(path))


def _is_picture(url: str) -> bool:
    return is_frame(name_of(url))
