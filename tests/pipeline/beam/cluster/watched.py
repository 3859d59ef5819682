"""Workers that note what they load and read, and that can be held up at a video."""

import os
import time

import torch

from framesift.models import register_backbone
from framesift.pipeline.worker import lanes
from framesift.pipeline.worker.extractor import Extractor
from tests.clusters import run_command

RECIPE = {"appearance": "patches", "motion": "none", "samples": 2, "precision": "fp32", "device": "cpu"}


class Journal:
    def __init__(self, folder):
        self.file, self.held = folder / "journal", folder / "held"
        self.clear()

    def clear(self):
        self.file.write_text("")
        self.hold()

    def hold(self, *videos):
        self.held.write_text(" ".join(videos))

    def note(self, what):
        with self.file.open("a") as file:
            file.write(f"{os.getpid()} {what}\n")

    def who(self, what):
        """A process id for each time that it happened."""
        return [int(pid) for pid, noted in map(str.split, self.file.read_text().splitlines()) if noted == what]


def register():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        register_backbone("patches", torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8)), size=32)


def watch(journal):
    register()
    load_body, extract = lanes.load_body, Extractor.extract

    def held_up(extractor, video, url):
        journal.note(video.id)
        while video.id in journal.held.read_text().split() and not extractor.decoders.is_closed:
            time.sleep(0.02)
        return extract(extractor, video, url)

    lanes.load_body = lambda *arguments: journal.note("load") or load_body(*arguments)
    Extractor.extract = held_up


def command(*arguments):
    register()
    run_command("extract", *arguments, *(f"--{name}={value}" for name, value in RECIPE.items()))
