"""How a model reads: text to tokens, and tokens to vectors."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from framesift.schemas.questions.question import Question, words

PADDING, UNKNOWN = 0, 1
RESERVED = ("<padding>", "<unknown>")


class TextEncoder(nn.Module):
    """What a model is given to read with. Calling it turns tokens, (..., word), into vectors, (..., word, size)."""

    size: int

    def tokens(self, text: str) -> list[int]:
        """At least one, and none of them PADDING."""
        raise NotImplementedError


class WordEmbedding(nn.Embedding, TextEncoder):
    """A learned vector for each known word. Those in `pretrained` start from there."""

    def __init__(self, known: Sequence[str], size: int, pretrained: Mapping[str, np.ndarray] | None = None) -> None:
        super().__init__(len(RESERVED) + len(known), size, padding_idx=PADDING)
        self.size, self.numbers = size, {word: number for number, word in enumerate((*RESERVED, *known))}
        table = self.weight.data
        table[UNKNOWN] = 0  # training never meets this row, so it would stay noise
        if pretrained:
            vectors = torch.from_numpy(np.stack(list(pretrained.values())))
            table[len(RESERVED) :] *= vectors.square().mean().sqrt()  # words with no vector start at the same scale
            table[[self.numbers[word] for word in pretrained]] = vectors

    def tokens(self, text: str) -> list[int]:
        return [self.numbers.get(word, UNKNOWN) for word in words(text)] or [UNKNOWN]  # as for the choice "?"


def vocabulary(training: Iterable[Question]) -> list[str]:
    texts = {text for question in training for text in (question.question, *question.choices)}
    return sorted({word for text in texts for word in words(text)})
