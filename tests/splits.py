"""Splits of generated questions, and the control that shows whether a model uses the video."""

import random

from msgspec.structs import replace


def with_splits(questions, test, val):
    """The first videos are for testing, the next for validation, and the rest for training."""
    videos = sorted({question.video for question in questions})
    splits = dict.fromkeys(videos[:test], "test") | dict.fromkeys(videos[test : test + val], "val")
    return [replace(question, split=splits.get(question.video, "train")) for question in questions]


def with_videos_shuffled(questions):
    """Each video's questions get the features of another video of the same split."""
    rng, other = random.Random(0), {}
    for split in ("train", "val", "test"):
        videos = sorted({question.video for question in questions if question.split == split})
        rng.shuffle(videos)
        other |= zip(videos, videos[1:] + videos[:1], strict=True)
    return [replace(question, video=other[question.video]) for question in questions]
