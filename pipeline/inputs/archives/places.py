"""What an archive's headers say: where each member is, and which are not to be read."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

MAX_MEMBER_BYTES = 8 * 2**30
MAX_RATIO, MAX_RATIO_FROM = 100, 32 * 2**20  # no real video packs so well, and a small one does no harm

REFUSALS = {
    "large": f"it is over {MAX_MEMBER_BYTES // 2**30} GiB, the limit for a member of an archive; unpack it",
    "bomb": f"it would unpack to over {MAX_RATIO} times its size, as a zip bomb does; if you trust it, unpack it",
    "overlap": "it shares its bytes with another member, as in a zip bomb; get the archive again",
    "encrypted": "it is encrypted; unpack the archive with its password",
    "method": "it is compressed with another method than deflate; unpack it, or zip it again",
    "sparse": "it is stored as a sparse file; unpack it, or make the archive without --sparse",
    "cut": "the archive is cut short inside it; copy or download the archive again",
    "lost": "the archive is cut short or damaged, and doesn't list it; copy or download the archive again",
    "damaged": "it is damaged in the archive; copy or download the archive again",
}


class Place(NamedTuple):
    form: str  # "tar", "stored" or "deflated", or else one of the REFUSALS
    size: int
    start: int = 0  # of its header
    end: int = 0  # of its bytes
    check: int = 0  # CRC-32 of its header in a tar, or of its content in a zip: proof that it is still there

    def within(self, archive_version: str) -> str:
        """The member's version. It takes the place to the workers, and changes whenever the archive's does."""
        return f"{archive_version}|{','.join(map(str, self))}"


def split_version(version: str) -> tuple[str, Place | None]:
    """The archive's version, and the place, if it is a member's."""
    if match := re.fullmatch(r"(.*)\|([a-z]+),(\d+),(\d+),(\d+),(\d+)", version):
        return match[1], Place(match[2], *map(int, match.groups()[2:]))
    return version, None


@dataclass
class Listing:
    members: dict[str, Place] = field(default_factory=dict)  # by name
    skipped: Counter[str] = field(default_factory=Counter)  # entries that are no members, by kind
    problem: str = ""  # why there may be more members than these

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.members:
            names[name.rpartition("/")[0]].append(name)
        return names

    def add(self, name: str, place: Place) -> None:
        """Of two members with one name the later counts, as when the archive is unpacked."""
        if (name := tidy(name)) in self.members:
            self.skipped["replaced in their archive"] += 1
        self.members[name] = place._replace(form="large") if place.size > MAX_MEMBER_BYTES else place


class MisplacedError(Exception):
    """The bytes at a place are not those that were listed."""


def tidy(name: str) -> str:
    """A name that stays below the archive, wherever it is used as a path."""
    parts = name.replace("\0", "_").split("/")
    return "/".join("__" if part == ".." else part for part in parts if part not in ("", "."))
