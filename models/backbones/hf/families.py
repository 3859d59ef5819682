"""The kinds of model that are known to run right, by transformers' `model_type`, and how each gives its features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


Read = Callable[[Any, "Tensor"], "Tensor"]  # a model and its input → features


@dataclass(frozen=True)
class Family:
    model_class: str
    embedding: Read  # (sample, channel)
    patches: Read  # (sample, [frame,] patch, channel), row by row, with no class or register tokens
    unused: tuple[str, ...] = ()  # parts that are never loaded to extract
    text_parts: tuple[str, ...] = ()
    vision_parts: tuple[str, ...] = ()
    span: int = 0  # the frames that a clip covered in training, which configurations don't record
    is_spread: bool = False


def _states(model: Any, pixels: Tensor) -> Tensor:
    return model.encode(pixels).last_hidden_state


def _pooled(model: Any, pixels: Tensor) -> Tensor:
    return model.encode(pixels).pooler_output.flatten(1)


def _class_token(model: Any, pixels: Tensor) -> Tensor:
    return _states(model, pixels)[:, 0]


def _mean_token(model: Any, pixels: Tensor) -> Tensor:
    return _states(model, pixels).mean(1)


def _cells(model: Any, pixels: Tensor) -> Tensor:
    return _states(model, pixels).flatten(2).transpose(1, 2)


def _patch_count(size: int | list[int], pixels: Tensor) -> int:
    return (pixels.shape[-1] // (size if isinstance(size, int) else size[-1])) ** 2


def _patches(model: Any, pixels: Tensor) -> Tensor:
    return _states(model, pixels)[:, -_patch_count(model.config.patch_size, pixels) :]


def _patches_by_frame(model: Any, pixels: Tensor) -> Tensor:
    states = _states(model, pixels)
    count = _patch_count(getattr(model.config, "patch_size", None) or model.config.tubelet_size, pixels)
    return states[:, states.shape[1] % count :].unflatten(1, (-1, count))


def _frames_by_patch(model: Any, pixels: Tensor) -> Tensor:
    return _states(model, pixels)[:, 1:].unflatten(1, (-1, pixels.shape[1])).transpose(1, 2)


def _aligned_picture(model: Any, pixels: Tensor) -> Tensor:
    return model.get_image_features(pixels).pooler_output


def _aligned_clip(model: Any, pixels: Tensor) -> Tensor:
    return model.get_video_features(pixels).pooler_output


def _tower_patches(model: Any, pixels: Tensor) -> Tensor:
    states = model.vision_model(pixels.flatten(0, -4)).last_hidden_state
    return states[:, -_patch_count(model.config.vision_config.patch_size, pixels) :].unflatten(0, pixels.shape[:-3])


FAMILIES = {
    "siglip": Family("SiglipModel", _aligned_picture, _tower_patches, (), ("text_model",), ("vision_model",)),
    "clip": Family(
        "CLIPModel",
        _aligned_picture,
        _tower_patches,
        text_parts=("text_model", "text_projection"),
        vision_parts=("vision_model", "visual_projection"),
    ),
    # Its prompts adapt a text to each video's patches, which a store doesn't keep.
    "xclip": Family(
        "XCLIPModel",
        _aligned_clip,
        _tower_patches,
        unused=("prompts_generator", "prompts_visual_layernorm", "prompts_visual_projection"),
        text_parts=("text_model", "text_projection"),
        vision_parts=("vision_model", "visual_projection", "mit"),
        is_spread=True,
    ),
    "dinov2": Family("Dinov2Model", _class_token, _patches),
    "dinov2_with_registers": Family("Dinov2WithRegistersModel", _class_token, _patches),
    "dinov3_vit": Family("DINOv3ViTModel", _class_token, _patches),
    "vit": Family("ViTModel", _class_token, _patches, ("pooler",)),
    "deit": Family("DeiTModel", _class_token, _patches, ("pooler",)),
    "swin": Family("SwinModel", _pooled, _states),
    "convnext": Family("ConvNextModel", _pooled, _cells),
    "convnextv2": Family("ConvNextV2Model", _pooled, _cells),
    "resnet": Family("ResNetModel", _pooled, _cells),
    "videomae": Family("VideoMAEModel", _mean_token, _patches_by_frame, span=64),
    "vivit": Family("VivitModel", _class_token, _patches_by_frame, ("pooler",), span=64),
    "timesformer": Family("TimesformerModel", _class_token, _frames_by_patch, span=256),
}
