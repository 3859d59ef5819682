"""Generated videos whose answers are known by construction, for the demo, the tests and the benchmarks.

A coloured ball rolls in one corner of the picture, among a few grey squares.
"""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import av
import numpy as np

from framesift.schemas.questions import Question

SIZE, FRAMES, RATE = 128, 24, 12
TRAVEL, SQUARE = 34, 14  # pixels
COLOURS = {"red": (235, 60, 50), "green": (60, 200, 70), "blue": (70, 110, 255), "yellow": (240, 220, 50)}
PLACES = {"top left": (32, 32), "top right": (96, 32), "bottom left": (32, 96), "bottom right": (96, 96)}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
MOST_SQUARES = 4


@dataclass(frozen=True)
class Scene:
    colour: str
    place: str
    direction: str
    squares: int
    seed: int  # for what no question asks about: the background, the ball's size, where the squares lie

    def frames(self, count: int = FRAMES, visible: range | None = None) -> Iterator[np.ndarray]:
        """RGB pictures. The ball shows only in the `visible` frames, if they are given."""
        rng, visible = random.Random(self.seed), visible or range(count)
        background = np.full((SIZE, SIZE, 3), [rng.uniform(15, 45) for _ in range(3)])
        for left, top in rng.sample(self._free_spots(), self.squares):
            background[top : top + SQUARE, left : left + SQUARE] = 190
        radius, middle = rng.uniform(11, 14), np.add(PLACES[self.place], [rng.uniform(-3, 3), rng.uniform(-3, 3)])
        y, x = np.mgrid[:SIZE, :SIZE]
        for frame in range(count):
            way = TRAVEL / FRAMES * (frame - (visible[0] + visible[-1]) / 2)
            centre = middle + way * np.array(DIRECTIONS[self.direction])
            cover = np.clip(radius - np.hypot(x - centre[0], y - centre[1]), 0, frame in visible)[..., None]
            yield (background + cover * (COLOURS[self.colour] - background)).astype(np.uint8)

    def questions(self, video: str) -> list[Question]:
        right = f"a {self.colour} ball"
        choices = random.Random(self.seed).sample([f"a {colour} ball" for colour in COLOURS], len(COLOURS))
        return [
            Question(video, "What colour is the ball?", self.colour, type="colour"),
            Question(video, "Where is the ball?", self.place, type="place"),
            Question(video, "Which way does the ball roll?", self.direction, type="direction"),
            Question(video, "What is rolling?", right, tuple(choices), task="choice", type="choice"),
            Question(video, "How many squares are there?", str(self.squares), task="count", type="count"),
        ]

    def _free_spots(self) -> list[tuple[int, int]]:
        ball_x, ball_y = PLACES[self.place]
        spots = product(range(9, SIZE, 32), repeat=2)
        return [(x, y) for x, y in spots if (x < SIZE / 2, y < SIZE / 2) != (ball_x < SIZE / 2, ball_y < SIZE / 2)]


def random_scenes(count: int, seed: int = 0) -> list[Scene]:
    """Each combination of colour, place and direction comes once before any comes again."""
    rng, combinations = random.Random(seed), list(product(COLOURS, PLACES, DIRECTIONS))
    drawn: list[tuple[str, str, str]] = []
    while len(drawn) < count:
        drawn += rng.sample(combinations, len(combinations))
    return [Scene(*facts, rng.randint(0, MOST_SQUARES), rng.getrandbits(32)) for facts in drawn[:count]]


def write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    """A file that is already there is kept, so that a store made from it stays valid."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.part")
    with av.open(str(unfinished), "w", format="mp4") as file:
        stream = file.add_stream("libx264", RATE, {"crf": "16", "preset": "veryfast", "threads": "1"})
        stream.width = stream.height = SIZE
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    unfinished.replace(path)


def write_collection(folder: Path, count: int, seed: int = 0) -> list[Question]:
    """Writes the videos, and returns their questions of all three tasks."""
    questions = []
    for number, scene in enumerate(random_scenes(count, seed)):
        name = f"scene-{number:03d}.mp4"
        write_video(folder / name, scene.frames())
        questions += scene.questions(name)
    return questions
