"""Finding a stream's weights, and checking that they are the ones meant."""

import hashlib
import json
import os
from pathlib import Path

from framesift.models.backbones.registry import BUILT_IN
from framesift.models.downloads import HUB, cache_folder, checked_model_file, checksum_of, download
from framesift.schemas import FramesiftError

INDEX = "model.safetensors.index.json"  # of weights that come in several files
# A model's folder or repository has one of these. The last is read for its tensors only, like any checkpoint.
WEIGHT_FILES = ("model.safetensors", INDEX, "pytorch_model.bin")


def fetch_weights(name: str, location: str, sha256: str | None) -> tuple[Path, str]:
    """A local file with the weights of the stream called `name`, or with an index of them, and their checksum."""
    try:
        if location.startswith(HUB) or os.path.isdir(location):
            path, actual = _of_model(location)
        else:
            path = download(location, sha256) if "://" in location else Path(location)
            if not path.is_file():
                raise FramesiftError(f"There is no file {path}.")
            actual = checksum_of(path)
        if not actual.startswith(sha256 or ""):
            raise FramesiftError(f"The checksum of {path.resolve()} is {actual}, but should be {sha256}.")
    except FramesiftError as error:
        quick = "" if "resnet50" in location else " `--recipe quick` needs only ResNet-50."
        raise FramesiftError(
            f"Can't get the {name} weights. {error} {_by_hand(location)}You can copy the Hugging Face and torch caches "
            f"from a machine that has them, or give `extract` a file as --{name}-weights.{quick}"
        ) from error
    return path, actual


def _of_model(place: str) -> tuple[Path, str]:
    path, checksum = checked_model_file(place, WEIGHT_FILES)
    if path.suffix == ".json":
        parts = [checked_model_file(place, [part.name])[1] for part in parts_of(path)]
        checksum = hashlib.sha256("".join(parts).encode()).hexdigest()
    return path, checksum


def parts_of(index: Path) -> list[Path]:
    try:
        return sorted({index.with_name(name) for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FramesiftError(f"{index} is not an index of weights.") from error


def _by_hand(url: str) -> str:
    for checkpoint in (backbone.checkpoint for backbone in BUILT_IN.values()):
        if checkpoint.url == url and checkpoint.original:
            place = cache_folder() / url.rpartition("/")[2]
            return f"Download the author's copy from {checkpoint.original} and save it as {place}. "
    return ""
