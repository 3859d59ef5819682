"""From questions to batches of tensors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from framesift.models.qa.data.feature_source import NO_VIDEO, FeatureSource
from framesift.models.qa.nets.model import Batch, QaModel
from framesift.models.qa.nets.text import PADDING
from framesift.schemas.io import ahead, in_batches, in_parallel
from framesift.schemas.questions import Question

BURST = 4  # batches that are read ahead together


class Example(NamedTuple):
    video: str
    words: list[int]
    choices: list[list[int]]
    target: int
    texts: tuple[Tensor, ...] = ()  # from `QaModel.embed`


def encode(questions: Sequence[Question], model: QaModel) -> list[Example]:
    tokens = cache(model.embedding.tokens)
    embedded = iter(model.embed([question for question in questions if question.video != NO_VIDEO]))
    return [
        Example(
            q.video,
            tokens(q.question),
            list(map(tokens, q.choices)),
            target,
            () if q.video == NO_VIDEO else next(embedded),
        )
        for q, target in zip(questions, model.task.targets(questions), strict=True)
    ]


def shuffled(examples: Sequence[Example], size: int, buckets: int, rng: np.random.Generator) -> list[list[Example]]:
    """One epoch's groups. Each comes from one of `buckets` equally full ranges of question length."""
    by_length = sorted(rng.permutation(len(examples)).tolist(), key=lambda i: len(examples[i].words))
    groups = [
        [examples[i] for i in bucket[start : start + size].tolist()]
        for bucket in map(rng.permutation, np.array_split(by_length, buckets))
        for start in range(0, len(bucket), size)
    ]
    return [groups[i] for i in rng.permutation(len(groups))]


def collate(examples: Sequence[Example], take: Callable[[list[str]], dict[str, Tensor]], few_shapes: bool) -> Batch:
    """With `few_shapes`, lengths are rounded up and a repeated video is repeated: each shape costs a CUDA graph."""
    videos = [example.video for example in examples]
    rows = {video: row for row, video in enumerate(dict.fromkeys(videos))}
    shares_videos = len(rows) < len(videos) and not few_shapes
    most_choices = max(len(example.choices) for example in examples)
    choices = [choice for e in examples for choice in e.choices + [[]] * (most_choices - len(e.choices))]
    padded_choices = _padded(choices, few_shapes)
    return Batch(
        features=take(list(rows) if shares_videos else videos),
        video=torch.tensor([rows[video] for video in videos]) if shares_videos else None,
        words=_padded([example.words for example in examples], few_shapes),
        choices=padded_choices.view(len(examples), most_choices, padded_choices.shape[1]),
        target=torch.tensor([example.target for example in examples]),
        has_video=torch.tensor([video != NO_VIDEO for video in videos]),
        texts=_stacked([example.texts for example in examples], 1 + most_choices),
    )


def load(groups: Iterable[Sequence[Example]], features: FeatureSource, few_shapes: bool = False) -> Iterator[Batch]:
    """The groups as batches on the device. Features that have a way to come are fetched ahead, in threads."""

    def prepare(group: Sequence[Example]) -> Batch:
        batch = collate(group, features.take, few_shapes)
        needs_pinning = features.device.type == "cuda" and not features.is_on_device
        return tree_map_only(Tensor, Tensor.pin_memory, batch) if needs_pinning else batch

    for batch in map(prepare, groups) if features.is_on_device else _in_bursts(prepare, groups):
        yield to_device(batch, features.device)


def to_device(batch: Batch, device: torch.device) -> Batch:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)


def _in_bursts(prepare: Callable[[Sequence[Example]], Batch], groups: Iterable[Sequence[Example]]) -> Iterator[Batch]:
    """A steady trickle of reading would hold up one of torch's threads at every step, and the rest wait for it."""
    return chain.from_iterable(ahead(partial(in_parallel, prepare), in_batches(groups, BURST), depth=1))


def _stacked(texts: Sequence[tuple[Tensor, ...]], width: int) -> Tensor | None:
    if not any(texts):
        return None
    blank = (torch.zeros_like(next(filter(None, texts))[0]),)
    vectors = [vector for some in texts for vector in some + blank * (width - len(some))]
    return torch.stack(vectors).unflatten(0, (-1, width))


def _padded(sentences: Sequence[list[int]], few_shapes: bool) -> Tensor:
    width = max(map(len, sentences), default=0)
    if few_shapes:
        width += -width % max(4, 2 ** width.bit_length() // 4)  # 4, 8, 12, 16, 24, 32, 48, ...
    padded = np.full((len(sentences), width), PADDING, np.int64)
    for row, sentence in zip(padded, sentences, strict=True):
        row[: len(sentence)] = sentence
    return torch.from_numpy(padded)
