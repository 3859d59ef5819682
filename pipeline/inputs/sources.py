"""A video's source, be it a file, an archive's member or a folder of pictures: what is known of it, and its bytes.

`listed` is a version that the source had when it was listed. It saves looking for a member in its archive again.
"""

import errno
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain

from framesift.pipeline.inputs.archives.members import archive_paths, describe_members, fetched_member, list_archive
from framesift.pipeline.inputs.files import Content, Source, describe_file, fetched_file, map_for, refused, storable
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.frame_folders.folders import describe_folder, fetched_folder
from framesift.pipeline.inputs.frame_folders.rates import USE_THE_FLAG, check_rate, rate_of, with_rate, without_rate
from framesift.pipeline.inputs.suffixes import ARCHIVE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from framesift.schemas.clips import file_of
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import details_of, kind_of, retried


def at_rate(url: str, frame_folders: float | None) -> str:
    """The source of one video that a user names: a folder of pictures gets its rate, and anything else stays."""
    check_rate(frame_folders)
    file = file_of(url)
    if rate_of(file) or (frame_folders is None and "://" in file and suffix_of(file) in VIDEO_SUFFIXES):
        return url
    has_pictures = describe_folder(with_rate(file, frame_folders or 1))
    if has_pictures and frame_folders:
        return with_rate(url, frame_folders)
    if has_pictures:
        raise WrongPlaceError(f"{storable(file)} holds pictures, and is no video file. {USE_THE_FLAG}")
    if not file.startswith("http") and kind_of(file) == "directory":
        raise WrongPlaceError(f"{storable(file)} is a folder with no numbered pictures in it. Name one video.")
    return url


def describe(url: str, listed: str = "") -> Source | None:
    """None when there is no such thing. Storage that can't say raises."""
    return _describe_together([url], listed)[0]


def describe_all(urls: Sequence[str]) -> list[Source | None]:
    """An archive is listed once, however many of its members are asked for."""
    groups = defaultdict(list)
    for url in urls:
        ways = archive_paths(url)
        groups[(ways[0][0], bool(rate_of(url))) if ways else url].append(url)
    described = map_for(urls)(_describe_together, groups.values())
    by_url = dict(zip(chain(*groups.values()), chain(*described), strict=True))
    return [by_url[url] for url in urls]


def is_there(url: str) -> bool:
    """Whether it is a file or folder, in an archive or not. Storage that gives no answer is asked only once."""
    try:
        return bool(details_of(without_rate(url)))
    except (FileNotFoundError, PermissionError) as error:
        if archive_paths(url):
            return bool(describe(url) or describe_folder(with_rate(url, 1)))
        if isinstance(error, PermissionError):
            raise
        return False
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return False


def fetched(url: str, listed: str = "") -> AbstractContextManager[tuple[Footage, Content]]:
    """A file to decode on this machine, and what it holds. Any failure here is the storage's, not the video's."""
    if rate_of(url):
        return fetched_folder(url)
    if archive_paths(url):
        return fetched_member(url, listed)
    if (suffix := suffix_of(url)) in ARCHIVE_SUFFIXES and (archive := describe_file(url)):
        name_one = f"it is an archive; name one video in it, as in ARCHIVE.{suffix}/VIDEO.mp4"
        return nullcontext(refused(list_archive(archive).problem or name_one, archive.size, archive.version))
    return fetched_file(url)


@retried
def content_of(url: str, listed: str = "") -> Content:
    with fetched(url, listed) as (_, content):
        return content


def _describe_together(urls: list[str], listed: str = "") -> list[Source | None]:
    if rate_of(urls[0]):
        return list(map(describe_folder, urls))
    return describe_members(urls, listed) if archive_paths(urls[0]) else list(map(describe_file, urls))
