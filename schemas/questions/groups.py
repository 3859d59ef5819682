"""Videos that belong together. A family is all that is tied by a file, by a `group`, or in any other known way."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from framesift.schemas.questions.question import Question, plain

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
    ties_of = defaultdict(list)
    for tie in (*ties.values(), *map(set, related)):
        for video in tie:
            ties_of[video].append(tie)

    family: dict[str, str] = {}
    for first in sorted(ties_of):
        waiting = [first]
        while waiting:
            if (video := waiting.pop()) not in family:
                family[video] = first
                for tie in ties_of[video]:
                    waiting += tie
                    tie.clear()  # so that a large one is walked once
    return family


def crossing_groups(questions: Sequence[Question]) -> list[str]:
    """The groups whose rows are in more than one split."""
    splits = defaultdict(set)
    spelling: dict[str, str] = {}
    for group, split in sorted({(row.group, row.split) for row in questions if row.group and row.split}):
        splits[spelling.setdefault(plain(group), group)].add(split)
    return [group for group, found in splits.items() if len(found) > 1]
