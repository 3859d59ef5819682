"""Videos that belong together. A family is all that is tied by a file, by a `group`, or in any other known way."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from framesift.schemas.questions.question import Question, plain
from framesift.schemas.similarity.pairs import leaders

Related = Iterable[Collection[str]]  # sets of videos that belong together, such as near copies


def families(questions: Sequence[Question], files: Mapping[str, str], related: Related = ()) -> dict[str, str]:
    """For each video, the first of its family by name. `files` says what each video is cut from."""
    ties = defaultdict(set)
    for video, group in {(row.video, row.group) for row in questions}:
        ties["file", files.get(video, video)].add(video)
        if group:
            ties["group", plain(group)].add(video)
    for video, file in files.items():  # a video with no question may still link two that have some
        ties["file", file].add(video)
    tied = [*ties.values(), *related]
    numbers = {video: number for number, video in enumerate(sorted(set().union(*tied)))}
    pairs = np.array([(numbers[one], numbers[two]) for tie in tied for one, two in pairwise(tie)])
    leader_of = dict(zip(numbers, leaders(len(numbers), pairs).tolist(), strict=True))
    first: dict[int, str] = {}
    return {video: first.setdefault(leader, video) for video, leader in leader_of.items()}


def crossing_groups(questions: Sequence[Question]) -> list[str]:
    """The groups whose rows are in more than one split."""
    splits = defaultdict(set)
    spelling: dict[str, str] = {}
    for group, split in sorted({(row.group, row.split) for row in questions if row.group and row.split}):
        splits[spelling.setdefault(plain(group), group)].add(split)
    return [group for group, found in splits.items() if len(found) > 1]
