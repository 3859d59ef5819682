"""Learning with no video: models that read no features, and training questions whose video is gone."""

from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import Tensor

from framesift.models.qa.data.feature_source import FeatureSource
from framesift.models.qa.data.finder import Finder
from framesift.schemas import Store
from framesift.schemas.clips import file_of
from framesift.schemas.questions.groups import families
from framesift.schemas.questions.question import Question
from framesift.schemas.questions.splits import HELD_OUT, assign_splits, of_split

NO_VIDEO = "\0"  # stands for the video of such a question. No id has this character


class NoFeatures(FeatureSource):
    """For a model with no streams."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.place, self.rows = device, "device", {}

    def take(self, videos: Sequence[str]) -> dict[str, Tensor]:
        return {}


def take_or_zeros(features: FeatureSource, videos: Sequence[str]) -> dict[str, Tensor]:
    """As `features.take`, with zeros for NO_VIDEO."""
    gone = [row for row, video in enumerate(videos) if video == NO_VIDEO]
    stand_in = next(iter(features.rows), NO_VIDEO)
    taken = features.take([stand_in if video == NO_VIDEO else video for video in videos])
    for values in taken.values() if gone else ():
        values[gone] = 0
    return taken


def text_only(absent: Sequence[Question], present: Sequence[Question], store: Store) -> list[Question]:
    """The training rows among those whose video is gone, unless they may tell of a validation or test video."""
    absent = assign_splits(absent, {}, otherwise="train")
    records_of = Finder(store).records_of
    # A name that finds no one video may still mean a stored file: as another clip of it, or as one of its namesakes.
    namesakes = [[name, *(record.id for record in records_of(name))] for name in {row.video for row in absent}]
    rows = [*present, *absent]
    family = families(rows, {row.video: file_of(row.video) for row in rows}, namesakes)
    held = {family[row.video] for row in of_split(rows, *HELD_OUT)}
    return [row for row in of_split(absent, "train") if family[row.video] not in held]


def without_videos(rows: Sequence[Question]) -> list[Question]:
    return [replace(row, video=NO_VIDEO) for row in rows]
