"""A stream's plain network, with its published, given or seeded weights."""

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

from framesift.models.backbones.checkpoints import INDEX, fetch_weights, parts_of
from framesift.models.backbones.registry import backbone_of
from framesift.models.backbones.spec import OWN_WEIGHTS, MisfitError
from framesift.models.failures import is_out_of_memory
from framesift.schemas import FramesiftError
from framesift.schemas.recipe import RANDOM_WEIGHTS, Stream

Fitted = TypeVar("Fitted")

BLOCK_NUMBER = re.compile(r"\.\d+\.")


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


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if path.name == INDEX:
            return {key: value for part in parts_of(path) for key, value in safetensors.torch.load_file(part).items()}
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
