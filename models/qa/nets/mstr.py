"""MSTR, the multi-modal spatio-temporal reasoning network.

From "Temporally Multi-Modal Semantic Reasoning with Spatial Language Constraints for Video Question Answering".
Equation numbers and the names of the matrices are the paper's.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, cast

import torch
import torch.nn.functional as F
from msgspec import Meta, Struct
from torch import Tensor, nn

from framesift.models.qa.nets.layers import (
    OneQueryAttention,
    PairLinear,
    PositionalPairLinear,
    SelfAttention,
    SentenceEncoder,
    Standardiser,
    compute_dtype,
)
from framesift.models.qa.nets.model import Attention, Batch, Output, Problem, QaModel
from framesift.models.qa.nets.text import TextEncoder
from framesift.models.qa.tasks import ChoiceTask
from framesift.schemas import UsageError

WHOLE_LOSS_SHARE, BRANCHES_LOSS_SHARE = 0.8, 0.2
PAPERS_STREAMS = ("appearance", "motion")


class MstrOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are section 4.2. Setting a switch to false gives its row of Table 4."""

    size: Annotated[int, Meta(ge=2, le=8192, multiple_of=2)] = 512  # d
    heads: Annotated[int, Meta(ge=1)] = 8
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    appearance: bool = True
    motion: bool = True
    slc: bool = True
    s_v2q: bool = True
    tli: bool = True
    t_v2q: bool = True
    standardise: bool = True  # not in the paper; see `Standardiser`

    def __post_init__(self) -> None:
        if self.size % self.heads:
            raise ValueError(f"size ({self.size}) must be a multiple of heads ({self.heads})")


class Condenser(nn.Module):
    """Sums many hidden states up in one vector: equations 6 to 8 over cells, and 11 and 12 over samples."""

    def __init__(self, options: MstrOptions, v2q: bool) -> None:
        super().__init__()
        self.v2q = v2q
        self.attention = OneQueryAttention(options.size, options.heads, options.dropout)
        self.fuse = nn.Linear(2 * options.size, options.size)  # W_4, or W_5

    def forward(self, h: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        if self.v2q:
            q = h.sum(1, dtype=h.dtype)  # the question as the video supplements it: q^SP, or q^T
        attended, weights = self.attention(q, h)  # equations 6 and 7, or 11
        return F.elu(self.fuse(torch.cat([attended, q], -1))), weights  # equation 8, or 12


class SpatialLanguageConstraint(nn.Module):
    """SLC, equations 3 to 8: one vector for each sample, from the cells that the question is about."""

    def __init__(self, options: MstrOptions, cells: int) -> None:
        super().__init__()
        self.w1, self.w3 = PairLinear(options.size), PairLinear(options.size)
        # In equation 5 a cell starts with a mask of 1/cells, while q comes whole and is then summed over the cells.
        # Unless W_3 starts by making up for both, the question drowns the picture, and learning hangs on the seed.
        # A root suits a sum over cells; the whole factor lets appearance drown motion on real clips.
        self.w3.x.weight.data *= math.sqrt(cells)
        for parameter in self.w3.q.parameters():
            parameter.data /= cells
        self.w2 = nn.Linear(options.size, 1, bias=False)
        self.condense = Condenser(options, options.s_v2q)

    def forward(self, v: Tensor, q: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """v is (video, sample, cell, d). Its products don't depend on the question, so each video's are made once."""
        w1_v, w3_v = batch.for_each_question(self.w1.x(v)), batch.for_each_question(self.w3.x(v))
        w1_q, w3_q = self.w1.q(q)[:, None, None], self.w3.q(q)[:, None, None]
        mask = self.w2(F.elu(w1_v + w1_q, inplace=True)).softmax(2, dtype=v.dtype)  # equation 3
        # Equations 4 and 5. A cell's mask is one number, so W·(mask ⊙ v) = mask ⊙ (W·v).
        h = F.elu((mask * w3_v).add_(w3_q), inplace=True)
        each_q = q[:, None].expand(-1, v.shape[1], -1).flatten(0, 1)
        clues, _ = self.condense(h.flatten(0, 1), each_q)
        return clues.unflatten(0, h.shape[:2]), mask[..., 0]


class TemporalLanguageInteraction(nn.Module):
    """TLI, equations 9 to 12: one vector for the video, from the samples that the question is about."""

    def __init__(self, options: MstrOptions, samples: int) -> None:
        super().__init__()
        self.context = SelfAttention(options.size, options.heads, options.dropout)
        self.w_i = PositionalPairLinear(samples, options.size)
        self.condense = Condenser(options, options.t_v2q)

    def forward(self, v: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        v = self.context(v)  # equation 9
        h = F.elu(self.w_i(v, q))  # equation 10
        return self.condense(h, q)


class AnswerDecoder(nn.Module):
    """Equation 13 for open questions, 16 for counts, and 17 for multiple choice."""

    def __init__(self, options: MstrOptions, branches: int, outputs: int, has_choices: bool) -> None:
        super().__init__()
        self.hidden = nn.Linear((branches + 1) * options.size, options.size)  # W_o, W_c, or most of W_m
        self.choice = _choice_layer(options.size) if has_choices else None  # the rest of W_m
        self.out = nn.Linear(options.size, outputs)  # W_open, W_count or W_multi
        self.dropout = nn.Dropout(options.dropout)

    def forward(self, clues: list[Tensor], q: Tensor, choices: Tensor | None) -> Tensor:
        hidden = self.hidden(torch.cat([*clues, q], -1))
        if self.choice is not None:
            hidden = hidden[:, None] + self.choice(choices)
        return self.out(self.dropout(F.elu(hidden))).flatten(1)


class Mstr(QaModel):
    Options = MstrOptions
    defaults = MappingProxyType({"epochs": 25, "batch_size": 32, "learning_rate": 1e-4, "halve_every": 5})

    def __init__(self, problem: Problem, options: MstrOptions, embedding: TextEncoder) -> None:
        super().__init__(problem, options, embedding)
        self.streams = [name for name in PAPERS_STREAMS if getattr(options, name) and name in problem.streams]
        self.streams += sorted(problem.streams.keys() - PAPERS_STREAMS)  # each gets a branch like motion's
        if not self.streams:
            raise UsageError(f"MSTR needs a stream switched on. The store has {', '.join(problem.streams)}.")
        self.layouts = problem.streams
        size, has_choices = options.size, isinstance(problem.task, ChoiceTask)

        self.encode = SentenceEncoder(embedding.size, size)
        channels = {_key(name): self.layouts[name].shape[-1] for name in self.streams}
        self.standardise = nn.ModuleDict({name: Standardiser(count) for name, count in channels.items()})
        self.project = nn.ModuleDict({name: nn.Linear(count, size) for name, count in channels.items()})  # W_app, W_mot
        self.slc = None
        if options.slc and "appearance" in self.streams:
            self.slc = SpatialLanguageConstraint(options, cells=math.prod(self.layouts["appearance"].shape[:-1]))
        self.tli = TemporalLanguageInteraction(options, problem.samples) if options.tli else None
        self.w_q, self.w_a = nn.Linear(size, size), _choice_layer(size) if has_choices else None
        self.decoder = AnswerDecoder(options, len(self.streams), problem.task.outputs, has_choices)
        self.branch_decoders = nn.ModuleList(
            AnswerDecoder(options, 1, problem.task.outputs, has_choices) for _ in self.streams if len(self.streams) > 1
        )

    def adapt(self, features: Mapping[str, Tensor]) -> None:
        for name in self.streams if self.options.standardise else ():
            cast(Standardiser, self.standardise[_key(name)]).fit(features[name])

    def forward(self, batch: Batch) -> Output:
        attention: dict[str, Attention] = {}
        q = self.encode(batch.words, self.embedding).to(compute_dtype(self.w_q.weight))
        sequences = [self._sequence(name, batch, q, attention) for name in self.streams]
        clues = self._over_time(sequences, q, attention)

        q, choices = self.w_q(q), None
        if self.w_a is not None:
            choices = self.w_a(self.encode(batch.choices.flatten(0, 1), self.embedding)).unflatten(0, (len(q), -1))

        def decode(decoder: nn.Module, clues: list[Tensor]) -> Tensor:
            scores = decoder(clues, q, choices)
            return scores if choices is None else batch.without_padded_choices(scores)

        scores = decode(self.decoder, clues)
        if not self.training:
            return Output(scores, attention=attention)
        loss = self.task.loss(scores, batch.target)
        if self.branch_decoders:  # equation 19
            alone = (decode(decoder, [clue]) for decoder, clue in zip(self.branch_decoders, clues, strict=True))
            share = BRANCHES_LOSS_SHARE / len(clues)
            loss = WHOLE_LOSS_SHARE * loss + share * sum(self.task.loss(s, batch.target) for s in alone)
        return Output(scores, loss)

    def _sequence(self, name: str, batch: Batch, q: Tensor, attention: dict[str, Attention]) -> Tensor:
        """V^sapp or V^mot: (question, sample, d). A stream's cells are whatever lies between sample and channel."""
        features = self.standardise[_key(name)](batch.features[name], q.dtype)
        cells = features.reshape(*features.shape[:2], -1, features.shape[-1])
        if name != "appearance" or self.slc is None:
            return batch.for_each_question(self.project[_key(name)](cells.mean(2)))
        sequence, mask = self.slc(self.project[name](cells), q, batch)
        *cell_dims, _ = self.layouts[name].dims
        attention["spatial"] = Attention(("sample", *cell_dims), mask.view(len(q), *features.shape[1:-1]))
        return sequence

    def _over_time(self, sequences: list[Tensor], q: Tensor, attention: dict[str, Attention]) -> list[Tensor]:
        """h_app and h_mot. The branches share the module, so they go through it as one batch."""
        if self.tli is None:
            return [sequence.sum(1) for sequence in sequences]
        clues, weights = self.tli(torch.cat(sequences), q.repeat(len(sequences), 1))
        if not self.training:
            for name, of_branch in zip(self.streams, weights.mean(1).split(len(q)), strict=True):
                attention[f"{name} stream" if name in attention else name] = Attention(("sample",), of_branch)
        return list(clues.split(len(q)))


def _key(stream: str) -> str:
    """A module can't be called by any name that a user may give a stream, such as "type" or "clip.b32"."""
    return stream if stream in PAPERS_STREAMS else f"stream_{stream.encode().hex()}"


def _choice_layer(size: int) -> nn.Linear:
    """Starts wide. In equation 17 a choice meets the video only in the bend of one ELU.

    With torch's usual start the choices differ too little to reach that bend, and the loss stays at chance for long.
    """
    layer = nn.Linear(size, size, bias=False)
    nn.init.normal_(layer.weight, std=2.5 / size**0.5)
    return layer
