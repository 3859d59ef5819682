"""What each video is called in an export. Other code looks for the video file's name, with another extension."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote

from framesift.pipeline.inputs.suffixes import VIDEO_SUFFIXES, suffix_of
from framesift.schemas.clips import file_of
from framesift.schemas.store.names import without_suffix

NAME_BYTES = 250  # most disks take 255, and the extension needs some


def stem(video_id: str) -> str:
    """Only a video's extension goes. An id from a table, such as `abc_60.0_210.0`, has none."""
    return without_suffix(video_id) if suffix_of(file_of(video_id)) in VIDEO_SUFFIXES else video_id


def keys(ids: Iterable[str]) -> dict[str, str]:
    """By id: its stem, or all of it where another video has that too."""
    return _told_apart({video: stem(video) for video in ids}, str, lambda video, name: video)


def paths(ids: Iterable[str], ignores_case: bool) -> dict[str, str]:
    """By id: a path below the export's folder that is no other video's, without its extension."""
    names = {video: _as_path(video, key) for video, key in keys(ids).items()}
    return _told_apart(names, _folded if ignores_case else str, _tagged)


def _told_apart(
    names: Mapping[str, str], seen_as: Callable[[str], str], longer: Callable[[str, str], str]
) -> dict[str, str]:
    while True:  # a longer name may be a third video's
        users = Counter(map(seen_as, names.values()))
        if len(users) == len(names):
            return dict(names)
        names = {video: longer(video, name) if users[seen_as(name)] > 1 else name for video, name in names.items()}


def _as_path(video: str, key: str) -> str:
    parts = key.split("/")
    is_unsafe = {"", ".", ".."} & set(parts) or re.search(r"[\x00-\x1f]|\.\.\\", key)
    if not is_unsafe and all(len(part.encode()) <= NAME_BYTES for part in parts):
        return key
    escaped = quote(key, safe="#=,")
    return escaped if len(escaped) <= NAME_BYTES else _tagged(video, escaped)


def _tagged(video: str, name: str) -> str:
    folder, slash, file = name.rpartition("/")
    start = file.encode()[: NAME_BYTES - 17].decode(errors="ignore")
    return f"{folder}{slash}{start}~{hashlib.sha256((video + name).encode()).hexdigest()[:16]}"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name.casefold())
