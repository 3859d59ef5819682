"""Training questions whose video is gone. Some models still learn from their text."""

from collections.abc import Sequence

from framesift.models.qa.data.finder import Finder
from framesift.schemas import Store
from framesift.schemas.clips import file_of
from framesift.schemas.questions.groups import families
from framesift.schemas.questions.question import Question
from framesift.schemas.questions.splits import HELD_OUT, assign_splits, of_split


def usable_as_text(absent: Sequence[Question], present: Sequence[Question], store: Store) -> list[Question]:
    """The training rows among those whose video is gone, unless they may tell of a validation or test video."""
    absent = assign_splits(absent, {}, otherwise="train")
    records_of = Finder(store).records_of
    # A name that finds no one video may still mean a stored file: as another clip of it, or as one of its namesakes.
    namesakes = [[name, *(record.id for record in records_of(name))] for name in {row.video for row in absent}]
    rows = [*present, *absent]
    family = families(rows, {row.video: file_of(row.video) for row in rows}, namesakes)
    held = {family[row.video] for row in of_split(rows, *HELD_OUT)}
    return [row for row in of_split(absent, "train") if family[row.video] not in held]
