"""Small stores and questions whose answers are written into the features."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from framesift.schemas.questions import Question
from tests.stores import write_store

COLOURS, WAYS = ("red", "green", "blue"), ("left", "right")
SHAPES = {"appearance": (2, 2, 8), "motion": (6,)}
SMALL = {"options": {"size": 16, "heads": 2}, "word_vectors": "none", "learning_rate": 0.01, "batch_size": 16}
SMALL_TMCF = SMALL | {
    "model": "tmcf",
    "options": {"size": 32},
    "learning_rate": 0.003,
    "length_buckets": 2,
    "batch_size": 8,
}

needs_gpu = pytest.mark.cuda
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def real_data(name):
    path = Path(os.environ.get("FRAMESIFT_DATA", "/nonexistent"), name)
    if not path.exists():
        pytest.skip(f"needs {name} in the folder that FRAMESIFT_DATA names")
    return path


def make_store(path, videos=40, shapes=SHAPES, samples=4):
    """Channel n % 3 of video n's appearance is raised, and channel n % 2 of its motion."""
    rng, features = np.random.default_rng(0), {}
    for number in range(videos):
        streams = {name: rng.random((samples, *shape)) * 0.3 for name, shape in shapes.items()}
        for name, values in streams.items():
            values[..., number % (3 if name == "appearance" else 2)] += 2
        features[f"clips/v{number}.mp4"] = streams
    return write_store(path, features)


def make_questions(task="open", videos=40):
    questions = []
    for number in range(videos):
        video, colour = f"v{number}", COLOURS[number % 3]
        if task == "open":
            questions.append(Question(video, "What colour is it?", colour, type="colour"))
            questions.append(Question(video, "Which way does it go from here?", WAYS[number % 2], type="way"))
        elif task == "choice":
            choices = (*COLOURS, "no colour at all")[: 3 + number % 2]
            questions.append(Question(video, "What colour is it?", colour, choices, "choice"))
        else:
            questions.append(Question(video, "How many are there?", str(2 * (number % 3)), task="count"))
    return questions


def weights(run, checkpoint="last.pt"):
    return torch.load(Path(run.folder.url, checkpoint), weights_only=True)["model"]


def assert_same_weights(first, second, checkpoint="last.pt"):
    torch.testing.assert_close(weights(first, checkpoint), weights(second, checkpoint), rtol=0, atol=0)
