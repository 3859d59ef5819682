"""`weights`: everything that a recipe would download, fetched and checked ahead of time."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from framesift.models.backbones.checkpoints import fetch_weights
from framesift.models.backbones.hf.backbone import PREFIX, place_of
from framesift.models.backbones.registry import BUILT_IN
from framesift.models.backbones.spec import OWN_WEIGHTS
from framesift.models.backbones.weights import load_body
from framesift.models.downloads import HUB, model_file
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.text_tower import TextTower, is_text_aligned
from framesift.schemas import Recipe, Stream
from framesift.schemas.io import Location
from framesift.schemas.recipe import RANDOM_WEIGHTS, RecipeChanges


@dataclass(frozen=True)
class Weights:
    stream: str
    network: str
    checksum: str
    paths: tuple[Path, ...]  # the files and folders that another machine needs a copy of


def weights(recipe: Recipe | Location | None = None, **changes: Unpack[RecipeChanges]) -> list[Weights]:
    """Downloads what a recipe needs, its text side included, and checks it by loading each network."""
    if unknown := changes.keys() - RecipeChanges.__annotations__.keys():
        raise TypeError(f"Unknown option {', '.join(sorted(unknown))}")
    resolved, found = resolve_recipe(recipe, changes), []
    for name, stream in resolved.streams.items():
        load_body(name, stream)
        if is_text_aligned(stream):
            TextTower(Recipe(resolved.sampler, {name: stream}))
        found.append(Weights(name, stream.network, stream.checksum, tuple(dict.fromkeys(_paths(name, stream)))))
    return found


def _paths(name: str, stream: Stream) -> list[Path]:
    files = {}
    if stream.weights not in (RANDOM_WEIGHTS, OWN_WEIGHTS):
        files[stream.weights] = fetch_weights(name, stream.weights, stream.checksum)[0]
    # Beside other weights, a model's own place still has its configuration or its tokenizer.
    if stream.network.startswith(PREFIX) and (stream.network not in BUILT_IN or is_text_aligned(stream)):
        files[place_of(stream.network)] = model_file(place_of(stream.network), ["config.json", "tokenizer.json"])[1]
    return [_whole(place, file) for place, file in files.items()]


def _whole(place: str, file: Path) -> Path:
    """In Hugging Face's cache a file is REPOSITORY/snapshots/COMMIT/NAME, and only a link to its bytes."""
    return file.parents[2] if place.startswith(HUB) else file.parent if os.path.isdir(place) else file
