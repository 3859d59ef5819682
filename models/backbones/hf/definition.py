"""Everything but the weights that decides a model's numbers. A recipe holds it, so it outlives the model's files."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

import msgspec

from framesift.models.backbones.hf.families import FAMILIES, Family
from framesift.models.downloads import model_file
from framesift.models.failures import first_line, is_out_of_memory
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.recipe import Resample

PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")
FILTERS: dict[int, Resample] = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
SECTIONS = re.compile(r"(text|vision)_config(_dict)?|rope_parameters")
CHOICES = re.compile(r"\w+_(act|type)")
NOT_ARCHITECTURE = re.compile(r"_.*|return_dict.*|output_.*|num_labels|out_indices")

_quiet = RLock()


class Definition(msgspec.Struct, frozen=True):
    model: dict[str, Any]  # from config.json
    size: int  # frames are resized to this,
    side: int  # and the model sees the middle square of this size
    is_cropped: bool  # whether resizing keeps a frame's proportions
    resample: Resample
    mean: tuple[float, ...]  # of values from 0 to 255
    std: tuple[float, ...]
    frames: int
    channels: int
    patch_channels: int

    @property
    def family(self) -> Family:
        return FAMILIES[self.model["model_type"]]

    def encode(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()


def decode(text: str) -> Definition:
    """It may come from anybody's store, so it gets the checks of a downloaded one."""
    try:
        definition = msgspec.json.decode(text, type=Definition)
    except msgspec.DecodeError as error:
        raise FramesiftError(f"The recipe's definition of its model is damaged ({error}).") from error
    return msgspec.structs.replace(definition, model=_checked(definition.model, "The recipe's model"))


def read_definition(place: str) -> tuple[str, Definition]:
    """Also returns the place, with its commit if it is on the Hub."""
    place, path = model_file(place, ["config.json"])
    with transformers_at_work(f"Can't read the configuration of {place}") as transformers:
        settings = _checked(json.loads(path.read_bytes()), place)
        config = config_of(transformers, settings)
        vision = getattr(config, "vision_config", config)
        patch_channels = (getattr(vision, "hidden_sizes", None) or [vision.hidden_size])[-1]
        channels, frames = getattr(config, "projection_dim", patch_channels), getattr(vision, "num_frames", 1)
        processor = _processor(transformers, model_file(place, PROCESSOR_FILES)[1])
        pictures = (*_geometry(processor, place), FILTERS[int(processor.resample)], *_normalisation(processor))
    return place, Definition(settings, *pictures, frames, channels, patch_channels)


def config_of(transformers: Any, settings: dict[str, Any]) -> Any:
    return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(json.loads(json.dumps(settings)))


@contextmanager
def transformers_at_work(failure: str) -> Iterator[Any]:
    """The library, kept quiet. It switches torch's defaults while it builds a model, so one thread has it at a time."""
    try:
        import transformers
        from transformers.utils import logging
    except ImportError as error:
        raise FramesiftError("Hugging Face models need another package: install framesift[hf]") from error
    with _quiet:
        verbosity = logging.get_verbosity()
        hook = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
        logging.set_verbosity_error()
        try:
            yield transformers
        except FramesiftError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise FramesiftError(f"{failure} ({first_line(error)}).") from error
        finally:
            logging.set_verbosity(verbosity)
            logging.set_tqdm_hook(hook)


def _checked(settings: dict[str, Any], name: str) -> dict[str, Any]:
    if "auto_map" in settings:
        raise UsageError(f"{name} comes with code of its own, which framesift never runs. Choose another model.")
    if "quantization_config" in settings:
        raise UsageError(f"{name} is quantised. Name the model that it was made from.")
    if (kind := str(settings.get("model_type"))) not in FAMILIES:
        raise UsageError(
            f"{name} is a model of type {kind}, but hf: takes {', '.join(FAMILIES)}. "
            "For another, use timm:NAME, or wrap it in a Python file of your own."
        )
    return _architecture(settings)


def _architecture(settings: dict[str, Any]) -> dict[str, Any]:
    """Numbers, switches and the choices of layer. Other text can name kernels or files for transformers to fetch."""
    kept = {}
    for key, value in settings.items():
        if isinstance(value, dict) and SECTIONS.fullmatch(key):
            kept[key] = _architecture(value)
        elif not NOT_ARCHITECTURE.fullmatch(key) and (_is_numeric(value) or CHOICES.fullmatch(key)):
            kept[key] = value
    return kept


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)


def _processor(transformers: Any, path: Path) -> Any:
    """Its class knows the defaults that the file leaves out."""
    settings = json.loads(path.read_bytes())
    is_for_video = path.name.startswith("video") or "video_processor" in settings
    kind = transformers.AutoVideoProcessor if is_for_video else transformers.AutoImageProcessor
    return kind.from_pretrained(path.parent, trust_remote_code=False, local_files_only=True)


def _geometry(processor: Any, place: str) -> tuple[int, int, bool]:
    shortest, size = processor.size.get("shortest_edge"), _square(processor.size)
    crop = _square(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    if share := shortest and getattr(processor, "crop_pct", None):  # ConvNeXt's way, which crops only small pictures
        shortest, size, crop = (int(shortest / share), None, shortest) if shortest < 384 else (None, shortest, None)
    size, side = shortest or size, crop or size
    if not (processor.do_resize and size and side and side <= size and int(processor.resample) in FILTERS):
        raise UsageError(f"{place} doesn't resize pictures to one square, bilinearly or bicubically, as hf: needs.")
    return size, side, bool(shortest)


def _square(size: Any) -> int | None:
    return size.get("height") if size.get("height") == size.get("width") else None


def _normalisation(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    factor = processor.rescale_factor if processor.do_rescale else 1
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    offset = getattr(processor, "offset", False)  # ViViT's subtracts 1 after scaling
    mean, std = ([value] * 3 if isinstance(value, int | float) else value for value in (mean, std))
    return tuple(round((one + offset) / factor, 6) for one in mean), tuple(round(one / factor, 6) for one in std)
