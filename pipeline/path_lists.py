"""Lists and tables of video paths."""

import os
import posixpath
from typing import NamedTuple

from framesift.schemas.errors import FramesiftError
from framesift.schemas.questions.cells import decode, read_bytes
from framesift.schemas.storage import absolute, exists, redact

PLAIN_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")


class Listed(NamedTuple):
    url: str
    id: str | None
    place: str


def is_path_list(url: str) -> bool:
    return redact(url).lower().endswith(PLAIN_SUFFIXES + TABLE_SUFFIXES)


def read_path_list(url: str, root: str | None) -> list[Listed]:
    lines = decode(read_bytes(url)).splitlines()
    entries = [Listed(line.strip(), None, f"line {n}") for n, line in enumerate(lines, 1) if line.strip()]
    if not entries:
        raise FramesiftError(f"{redact(url)} lists no videos.")
    return _anchored(entries, [*filter(None, [root]), posixpath.dirname(redact(url)), os.getcwd()])


def _anchored(entries: list[Listed], folders: list[str]) -> list[Listed]:
    """Relative paths start from the first of these folders that has the first of them."""

    def within(folder: str, path: str) -> str:
        return absolute(path if "://" in path or path.startswith("~") else posixpath.join(folder, path))

    first = next((entry.url for entry in entries if "://" not in entry.url and not entry.url.startswith("/")), None)
    base = next((folder for folder in folders if first and exists(within(folder, first))), folders[0])
    return [entry._replace(url=within(base, entry.url)) for entry in entries]
