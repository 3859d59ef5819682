"""A model that never sees the video: a bag of words and word pairs. It shows what the questions alone give away."""

from types import MappingProxyType
from typing import Annotated

import torch.nn.functional as F
from msgspec import Meta, Struct
from torch import Tensor, nn

from framesift.models.qa.nets.model import Batch, Output, Problem, QaModel
from framesift.models.qa.nets.text import PADDING, TextEncoder
from framesift.models.qa.tasks import ChoiceTask, CountTask

WORD_SCALE = 0.1  # words start small, so that a rare one adds little noise
PAIRS_A_WORD, FEWEST_PAIRS = 2, 256  # rows in the table that pairs are hashed into


class BlindOptions(Struct, frozen=True, forbid_unknown_fields=True):
    size: Annotated[int, Meta(ge=1, le=8192)] = 128
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.5


class Blind(QaModel):
    Options = BlindOptions
    defaults = MappingProxyType(
        {"epochs": 6, "batch_size": 256, "learning_rate": 1e-2, "halve_every": 2, "word_vectors": "none"}
    )
    learned_word_size = 128
    learns_without_video = True

    def __init__(self, problem: Problem, options: BlindOptions, embedding: TextEncoder) -> None:
        super().__init__(problem, options, embedding)
        self.streams = []
        for table in embedding.parameters():
            table.data *= WORD_SCALE
        size, known = options.size, sum(map(len, embedding.parameters()))
        self.project = nn.Identity() if embedding.size == size else nn.Linear(embedding.size, size)
        self.pairs = nn.Embedding(max(FEWEST_PAIRS, PAIRS_A_WORD * known), size)
        nn.init.normal_(self.pairs.weight, std=WORD_SCALE**2)
        self.dropout = nn.Dropout(options.dropout)
        self.out = nn.Linear(size, size if isinstance(self.task, ChoiceTask) else self.task.outputs)

    def forward(self, batch: Batch) -> Output:
        scores = self._scores(self._from_words(self._read(batch.words), self._read(batch.choices)), batch)
        return Output(scores, self.task.loss(scores, batch.target) if self.training else None)

    def _from_words(self, question: Tensor, choices: Tensor) -> Tensor:
        """The evidence for each answer, or for a count above the mean."""
        evidence = self.out(self.dropout(question))
        if isinstance(self.task, ChoiceTask):  # the question says what to look for in a choice
            return (self.dropout(choices) * evidence[:, None]).sum(-1)
        return evidence

    def _scores(self, evidence: Tensor, batch: Batch) -> Tensor:
        if isinstance(self.task, CountTask):
            return evidence + self.task.mean
        return batch.without_padded_choices(evidence) if isinstance(self.task, ChoiceTask) else evidence

    def _read(self, tokens: Tensor) -> Tensor:
        """(..., word) to (..., size): the mean of the words, each with the pair that it ends."""
        is_word, before = (tokens != PADDING)[..., None], F.pad(tokens, (1, 0))[..., :-1]
        pairs = self.pairs((before * 7919 + tokens * 31) % self.pairs.num_embeddings)
        bag = ((self.project(self.embedding(tokens)) + pairs) * is_word).sum(-2)
        return bag / is_word.sum(-2).clamp(min=1)
