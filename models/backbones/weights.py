"""Finding, checking and loading a stream's weights."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from framesift.models.backbones.adapters import OWN_WEIGHTS
from framesift.models.backbones.registry import BUILT_IN, backbone_of
from framesift.models.backbones.spec import MisfitError
from framesift.models.downloads import HUB, cache_folder, checked_model_file, checksum_of, download
from framesift.models.hardware import is_out_of_memory
from framesift.schemas import FramesiftError
from framesift.schemas.recipe import RANDOM_WEIGHTS, Stream

Fitted = TypeVar("Fitted")

# A model's folder or repository has one of these. The last is read for its tensors only, like any checkpoint.
WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
BLOCK_NUMBER = re.compile(r"\.\d+\.")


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


def load_body(name: str, stream: Stream) -> nn.Module:
    """The plain float32 network."""
    backbone = backbone_of(stream)
    if backbone.build_loaded and stream.checksum == RANDOM_WEIGHTS:
        return backbone.build_loaded(random_state(backbone.build_body()))
    if backbone.build_loaded:
        return load_weights(name, stream, backbone.build_loaded)
    body = backbone.build_body()
    if stream.checksum == RANDOM_WEIGHTS:
        state = random_state(body)
    elif stream.weights == OWN_WEIGHTS:
        if stream.checksum not in (backbone.checkpoint.sha256, backbone.checkpoint.weights_only):
            raise FramesiftError(f"{stream.network} is registered with other weights or code than the recipe has.")
        state = {}
    else:
        state = load_weights(name, stream, partial(_fitted, body))
    counters = {key: torch.tensor(0) for key in body.state_dict() if key.endswith("num_batches_tracked")}
    body.load_state_dict(body.state_dict() | state | counters, assign=True)
    return body.eval().requires_grad_(False)


def load_weights(name: str, stream: Stream, fit: Callable[[dict[str, Any]], Fitted]) -> Fitted:
    """What `fit` makes of the stream's checked weights."""
    state = _read_checkpoint(fetch_weights(name, stream.weights, stream.checksum)[0])
    try:
        return fit(state)
    except MisfitError as error:
        raise FramesiftError(f"{stream.weights} is not a checkpoint of {stream.network}: {error}.") from error


def random_state(body: nn.Module) -> dict[str, Tensor]:
    """Seeded weights that keep every branch active and the outputs within float16's range.

    They come from NumPy's raw bit stream, which unlike torch's generators is promised never to change.
    """
    state = {}
    shapes = _shapes(body)
    for key, shape in shapes.items():
        bits = np.random.PCG64(zlib.crc32(key.encode())).random_raw(-(-shape.numel() // 4)).view("<i2")
        noise = torch.from_numpy(bits[: shape.numel()]).view(shape) / 2**15  # −1 to 1
        if len(shape) > 1:
            state[key] = noise.mul_((6 / shape[1:].numel()) ** 0.5)
        elif key.endswith(("weight", "running_var")):
            state[key] = (1 + 0.2 * noise) * (0.1 if _ends_residual_branch(key, shapes) else 1)
        else:
            state[key] = 0.1 * noise
    return state


def _ends_residual_branch(key: str, shapes: dict[str, torch.Size]) -> bool:
    match = re.fullmatch(r"(.+\.bn)(\d)\.weight", key)
    return match is not None and f"{match[1]}{int(match[2]) + 1}.weight" not in shapes


def _shapes(body: nn.Module) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in body.state_dict().items() if value.is_floating_point()}


def _of_model(place: str) -> tuple[Path, str]:
    path, checksum = checked_model_file(place, WEIGHT_FILES)
    if path.suffix == ".json":
        parts = [checked_model_file(place, [part.name])[1] for part in _parts(path)]
        checksum = hashlib.sha256("".join(parts).encode()).hexdigest()
    return path, checksum


def _parts(index: Path) -> list[Path]:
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


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if path.name == WEIGHT_FILES[1]:
            return {key: value for part in _parts(path) for key, value in safetensors.torch.load_file(part).items()}
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in saved.get("state_dict", saved).items()}
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(f"this machine has no room for {path}. Free some memory and run again.") from error
        raise FramesiftError(
            f"{path} is not a file of weights. It must be a .safetensors file, "
            "or a state dict saved by torch.save that holds only tensors and plain values."
        ) from error


def _fitted(body: nn.Module, state: dict[str, Any]) -> dict[str, Tensor]:
    shapes = _shapes(body)
    for key, shape in shapes.items():
        if getattr(state.get(key), "shape", None) != shape:
            raise MisfitError(f"it has no {key} of shape {tuple(shape)}")
    # A deeper network's checkpoint holds every key of a shallower one. Only a head may be left over.
    kinds = {BLOCK_NUMBER.sub(".", key) for key in shapes}
    for key in sorted(state.keys() - body.state_dict().keys()):
        if BLOCK_NUMBER.sub(".", key) in kinds:
            raise MisfitError(f"that network has no place for {key}")
    return {key: state[key].float() for key in shapes}
