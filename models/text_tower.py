"""The text side of a vision-language model: texts as vectors in the space of a stream's features."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framesift.models.backbones.hf.backbone import PREFIX, place_of
from framesift.models.backbones.hf.definition import decode, transformers_at_work
from framesift.models.backbones.hf.towers import build_tower
from framesift.models.backbones.weights import load_weights
from framesift.models.downloads import MissingFileError, model_file
from framesift.schemas import FramesiftError, Recipe, Stream
from framesift.schemas.io import in_batches
from framesift.schemas.recipe import RANDOM_WEIGHTS

BATCH = 64
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


def is_text_aligned(stream: Stream) -> bool:
    return _has_text_side(stream) and stream.grid is None and stream.checksum != RANDOM_WEIGHTS


def aligned_stream(recipe: Recipe) -> str:
    """The name of the first stream whose features can be compared with texts. Needs no weights or transformers."""
    for name, stream in recipe.streams.items():
        if is_text_aligned(stream):
            return name
    cause = f"none of their networks ({', '.join(stream.network for stream in recipe.streams.values())}) knows text"
    for stream in filter(_has_text_side, recipe.streams.values()):
        cause = f"{stream.network} ran with {'--grid, which keeps patches' if stream.grid else 'random weights'}"
    raise FramesiftError(
        f"These features can't be compared with text, because {cause}. Extract a store with `--recipe siglip`."
    )


class TextTower:
    """From the recipe's own weights, in float32. They are mapped, so on a CPU only the rows of tokens in use are read.

    `stream` names the aligned stream, whose stored vectors are not normalised.
    """

    def __init__(self, recipe: Recipe, device: torch.device | str = "cpu") -> None:
        self.stream, self.device = aligned_stream(recipe), device
        stream = recipe.streams[self.stream]
        definition = decode(stream.definition or "")
        self.model = load_weights(
            self.stream, stream, lambda state: build_tower(definition, definition.family.vision_parts, _read, state)
        ).to(device)
        self.tokenizer = _tokenizer(stream, self.model.config.text_config.max_position_embeddings)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """(text, channel) in float32, each of length 1. A text longer than the model's context is cut."""
        return torch.cat([self._encode(some).cpu() for some in in_batches(texts, BATCH)]).numpy()

    @torch.no_grad()
    def _encode(self, texts: Sequence[str]) -> Tensor:
        # All these models learned from lower case. A command line may hold bytes that are not UTF-8.
        rows = self.tokenizer.encode_batch([text.lower().encode(errors="replace").decode() for text in texts])
        # No mask: SigLIP was trained to attend to its padding, and CLIP's tokens see only earlier ones.
        output = self.model(torch.tensor([row.ids for row in rows], device=self.device))
        return torch.nn.functional.normalize(output.pooler_output)


def _has_text_side(stream: Stream) -> bool:
    return stream.network.startswith(PREFIX) and bool(decode(stream.definition or "").family.text_parts)


def _read(model: Any, tokens: Tensor) -> Any:
    return model.get_text_features(tokens)


def _tokenizer(stream: Stream, length: int) -> Any:
    """The one beside the weights, or else the named model's."""
    for place in (stream.weights, place_of(stream.network)):
        try:
            vocabulary, settings = (model_file(place, [name])[1] for name in TOKENIZER_FILES)
            break
        except MissingFileError as error:
            missing = error
    else:
        raise FramesiftError(f"Can't get the tokenizer of {stream.network}. {missing}")
    with transformers_at_work(f"Can't read {vocabulary}"):
        from tokenizers import Tokenizer  # a third of the time of transformers' wrapper, which builds it anew

        tokenizer, padding = Tokenizer.from_file(str(vocabulary)), json.loads(settings.read_bytes())["pad_token"]
        padding = padding if isinstance(padding, str) else padding["content"]
        tokenizer.enable_padding(length=length, pad_token=padding, pad_id=tokenizer.token_to_id(padding))
        tokenizer.enable_truncation(length)
    return tokenizer
