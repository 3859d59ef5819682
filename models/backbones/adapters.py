"""Backbones from networks that we don't know in advance: timm's, torchvision's video models, and a user's own."""

import ast
import copy
import difflib
import hashlib
import inspect
import math
import re
import textwrap
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from framesift.models.backbones.spec import OWN_WEIGHTS, Backbone, Checkpoint, per_channel, to_grid, to_vector
from framesift.models.failures import is_out_of_memory
from framesift.schemas import UsageError

ADDRESS = re.compile(" at 0x[0-9a-f]+")
LIBRARIES = ("torch", "torchvision", "timm", "transformers")
# The frames in a clip that each family was evaluated with; torchvision has this only in its prose.
CLIP_LENGTHS = {"r3d": 16, "mc3": 16, "r2plus1d": 16, "s3d": 128, "mvit": 16, "swin3d": 32}


def from_timm(name: str) -> tuple[str, Backbone]:
    """Also returns the name with its weights' tag, since timm's default tag may change."""
    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # it has no such tag
        config = None
    if config is None:
        close = difflib.get_close_matches(name, timm.list_pretrained(), 3)
        raise UsageError(f"timm has no model {name!r}." + (f" Did you mean {' or '.join(close)}?" if close else ""))
    name = f"{config.architecture}.{config.tag}" if config.tag else name
    size = max(config.input_size[1:])
    square = {"img_size": size} if config.fixed_input_size and len(set(config.input_size[1:])) > 1 else {}

    def build_body() -> nn.Module:
        model = timm.create_model(name, num_classes=0, **square)
        # A ResNet's map needs no rearranging, which lets it be traced and fused.
        forward = type(model).forward_features if isinstance(model, timm.models.ResNet) else _timm_feature_map
        # A subclass and not a wrapper, so that the weights keep their names.
        model.__class__ = type(type(model).__name__, (type(model),), {"forward": forward})
        return model

    url = f"hf://{config.hf_hub_id}" if config.hf_hub_id else config.url or ""
    return name, _adapted(build_body, Checkpoint(url), size, 1, config.mean, config.std)


def from_torchvision(name: str) -> Backbone:
    from torchvision import models

    known = models.list_models(models.video)
    if name not in known:
        raise UsageError(f"torchvision has no video model {name!r}. Choose from {', '.join(known)}.")
    weights = models.get_model_weights(name)["KINETICS400_V1"]

    def build_body() -> nn.Module:
        model = models.get_model(name)
        head, _ = list(model.named_children())[-1]
        setattr(model, head, nn.Identity())
        return model

    checkpoint = Checkpoint(weights.url, re.findall(r"-([0-9a-f]{8,})\.", weights.url)[0])
    preset, frames = weights.transforms(), CLIP_LENGTHS[name.partition("_")[0]]
    return _adapted(build_body, checkpoint, preset.crop_size[0], frames, preset.mean, preset.std)


def from_module(module: nn.Module, size: int, frames: int, mean: Sequence[float], std: Sequence[float]) -> Backbone:
    frozen = copy.deepcopy(module).float().cpu()  # training it further must not change a store halfway
    digest = hashlib.sha256(repr((tuple(mean), tuple(std))).encode())
    for key, values in frozen.state_dict().items():
        digest.update(key.encode() + values.numpy().tobytes())
    weights_only = digest.hexdigest()
    digest.update(
        "\n".join(
            [ADDRESS.sub("", repr(frozen)), *sorted({_code_of(type(layer)) for layer in frozen.modules()})]
        ).encode()
    )
    checkpoint = Checkpoint(OWN_WEIGHTS, digest.hexdigest(), weights_only=weights_only)
    return _adapted(lambda: frozen, checkpoint, size, frames, mean, std)


def _code_of(layer: type[nn.Module]) -> str:
    """Without comments or layout. A library's own layers count by name, so that an upgrade changes no recipe."""
    if layer.__module__.partition(".")[0] in LIBRARIES:
        return ""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(layer.forward))))
    except (OSError, TypeError, SyntaxError):  # typed at a prompt
        code = layer.forward.__code__
        return repr((code.co_code, code.co_names, [value for value in code.co_consts if not inspect.iscode(value)]))


def _adapted(
    build_body: Callable[[], nn.Module],
    checkpoint: Checkpoint,
    size: int,
    frames: int,
    mean: Sequence[float],
    std: Sequence[float],
) -> Backbone:
    def prepare(clips: Tensor) -> Tensor:
        pixels = per_channel(clips / 255, tuple(mean), tuple(std))
        return pixels[:, 0] if frames == 1 else pixels.transpose(1, 2)

    body, noise = build_body().eval().requires_grad_(False), torch.Generator().manual_seed(0)
    example = prepare(255 * torch.rand(1, frames, 3, size, size, generator=noise)).contiguous()
    try:
        output = body(example)
        shape = (output.shape[1],)
    except UsageError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError("this machine has no room for the network. Free some memory and run again.") from error
        kind = "pictures" if frames == 1 else f"clips of {frames} frames"
        raise UsageError(f"The network doesn't turn {kind} of {size}×{size} into one tensor: {error}") from error
    has_grid, offsets = output.ndim == 4, tuple(range(-(frames // 2), frames - frames // 2))
    pool = to_grid if has_grid else to_vector
    return Backbone(prepare, lambda: copy.deepcopy(body), pool, checkpoint, offsets, size, shape, has_grid=has_grid)


def _timm_feature_map(model: nn.Module, pictures: Tensor) -> Tensor:
    """(picture, channel, y, x), whichever way the model lays out its last features."""
    features = model.forward_features(pictures)  # type: ignore[operator]
    if isinstance(features, tuple | list):  # several branches, which only the head knows how to join
        return model.forward_head(features, pre_logits=True)  # type: ignore[operator]
    if features.ndim == 4:
        is_channels_last = getattr(model, "output_fmt", "") == "NHWC" or features.shape[2] != features.shape[3]
        return features.permute(0, 3, 1, 2) if is_channels_last else features
    if features.ndim == 3:
        side = math.isqrt(features.shape[1] - getattr(model, "num_prefix_tokens", 0))
        if side < 2:
            name = type(model).__name__
            raise UsageError(f"timm's {name} gives only its class token, and no map to pool. Choose another network.")
        if features.shape[1] - side**2 <= 8:  # class and register tokens come first
            return features[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        return features.mean(1)
    return features
