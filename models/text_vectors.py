"""Texts as vectors in the space of a store's features. A CPU embeds a few texts a second, so each is embedded once."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from framesift.models.backbones.weights import load_weights
from framesift.models.downloads import cache_folder
from framesift.models.text_tower import BATCH, TextTower, aligned_stream
from framesift.schemas import Recipe
from framesift.schemas.io import in_batches

log = logging.getLogger("framesift")


class TextVectors:
    """Kept in torch's cache for all runs, by a hash of the weights' checksum and the text. New texts load the tower."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.stream = recipe, aligned_stream(recipe)
        self.known: dict[str, Tensor] = {}
        self.tower = cache(partial(TextTower, recipe))  # by device
        self.can_keep = True

    def logit_scale(self) -> float:
        """What the model multiplies a cosine by to get a logit. It is read without building the tower."""
        stream = self.recipe.streams[self.stream]
        return load_weights(self.stream, stream, lambda state: float(state["logit_scale"].exp()))

    def of(self, texts: Sequence[str], device: torch.device) -> list[Tensor]:
        """Each has length 1, in float16 on the host. `device` embeds the new ones."""
        if wanted := sorted(set(texts) - self.known.keys()):
            self._recall(wanted)
            self._embed([text for text in wanted if text not in self.known], device)
        return [self.known[text] for text in texts]

    def _recall(self, texts: Sequence[str]) -> None:
        with suppress(OSError, sqlite3.Error), _kept() as kept:  # saving will say what is wrong
            for text in texts:
                for (data,) in kept.execute("SELECT vector FROM vectors WHERE key = ?", [self._key(text)]):
                    self.known[text] = torch.tensor(np.frombuffer(data, np.float16))

    def _keep(self, texts: Sequence[str]) -> bool:
        rows = [(self._key(text), self.known[text].numpy().tobytes()) for text in texts]
        try:
            with _kept() as kept:
                kept.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        except (OSError, sqlite3.Error) as error:
            log.warning("Can't keep text vectors in %s (%s), so the next run embeds them again.", _path(), error)
            return False
        return True

    def _embed(self, texts: Sequence[str], device: torch.device) -> None:
        if not texts:
            return
        with torch.random.fork_rng([]):
            tower = self.tower(device)
        for some in tqdm(list(in_batches(texts, BATCH)), "Embedding texts", leave=False, disable=None, delay=1):
            self.known |= zip(some, torch.from_numpy(tower.embed(some)).half(), strict=True)
            self.can_keep = self.can_keep and self._keep(some)

    def _key(self, text: str) -> bytes:
        stream = self.recipe.streams[self.stream]
        return hashlib.sha256(ascii((stream.checksum, stream.definition, text)).encode()).digest()


def _path() -> Path:
    return cache_folder().with_name("framesift_text_vectors.sqlite")


@contextmanager
def _kept() -> Iterator[sqlite3.Connection]:
    _path().parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(_path())) as kept, kept:
        kept.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        yield kept
