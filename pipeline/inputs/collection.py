"""The videos that a job is about, with their ids."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

from framesift.pipeline.inputs.files import Source
from framesift.schemas.io import redact


@dataclass
class Collection:
    videos: dict[str, Source] = field(default_factory=dict)  # by id
    skipped: Counter[str] = field(default_factory=Counter)  # files that aren't videos, by kind
    given_ids: set[str] = field(default_factory=set)  # those that came from a table, not from a path
    folders: list[str] = field(default_factory=list)  # those that were searched whole
    left_out: set[str] = field(default_factory=set)  # ids of files that are gone, which the user does without
    bad_archives: dict[str, str] = field(default_factory=dict)  # why videos may be missing from each, by its path


def describe_skipped(skipped: Counter[str]) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in skipped.most_common(5))
    return f"skipped {skipped.total()} that {'is not a video' if skipped.total() == 1 else 'are not videos'}: {kinds}"


def common_parent(folders: set[str]) -> str:
    levels = zip(*(redact(folder).split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
