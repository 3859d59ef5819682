"""TMCF with SAMB, on the attention memory unit.

From "Triple Multimodal Cyclic Fusion and Self-Adaptive Balancing for Video Q&A Systems" (Zhang et al. 2022).
Equation numbers and the names of the matrices are the paper's.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, cast

import torch
from msgspec import Meta, Struct
from torch import Tensor, nn

from framesift.models.qa.nets.amu import AttentionMemory, State
from framesift.models.qa.nets.cyclic import triple_fusion, two_way_fusion
from framesift.models.qa.nets.layers import Standardiser, compute_dtype, last_word, mean_over_cells
from framesift.models.qa.nets.model import Attention, Batch, Output, Problem, QaModel
from framesift.models.qa.nets.text import TextEncoder
from framesift.models.qa.tasks import ChoiceTask
from framesift.schemas import UsageError

FUSIONS = {"add": lambda q, a, o: q + a + o, "mcf": two_way_fusion, "tmcf": triple_fusion}

Penalty = Annotated[float, Meta(ge=0, le=1)]


class TmcfOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """`fusion`, `samb` and `balance` give the rows of Table 7. The plain AMU is fusion=amu with samb=false."""

    size: Annotated[int, Meta(ge=2, le=8192)] = 256  # d
    fusion: str = "tmcf"
    samb: bool = True
    balance: Annotated[float, Meta(gt=0, le=1000)] = 1.0  # a fixed factor on the video
    appearance: bool = True
    motion: bool = True
    weight_penalty: Penalty = 0.0  # the two extra terms of the AMU's own loss
    gate_penalty: Penalty = 0.0
    standardise: bool = True  # not in the paper; see `Standardiser`

    def __post_init__(self) -> None:
        if self.fusion not in ("amu", *FUSIONS):
            raise ValueError(f"fusion must be one of amu, {', '.join(FUSIONS)}, not {self.fusion!r}")
        if self.samb and self.balance != 1:
            raise ValueError("a fixed balance takes the place of SAMB, so add samb=false")


class SelfAdaptiveBalance(nn.Module):
    """SAMB, equations 1 to 7. Its matrices are a diagonal and a last column, so they come to C ⊙ v + X."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.c, self.x = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))

    def forward(self, v: Tensor) -> Tensor:
        return self.c * v + self.x


class Tmcf(QaModel):
    Options = TmcfOptions
    defaults = MappingProxyType(
        {"epochs": 30, "batch_size": 64, "learning_rate": 1e-3, "patience": 10, "length_buckets": 5}
    )
    condense = staticmethod(mean_over_cells)

    def __init__(self, problem: Problem, options: TmcfOptions, embedding: TextEncoder) -> None:
        super().__init__(problem, options, embedding)
        switches = {"appearance": options.appearance, "motion": options.motion}
        self.streams = [name for name in sorted(problem.streams) if switches.get(name, True)]
        if not self.streams:
            raise UsageError(f"TMCF needs a stream switched on. The store has {', '.join(problem.streams)}.")
        size, channels = options.size, [problem.streams[name].shape[-1] for name in self.streams]

        self.standardise = nn.ModuleList(map(Standardiser, channels))
        self.project = nn.ModuleList(nn.Linear(count, size) for count in channels)
        self.amu = AttentionMemory(embedding.size, size, len(self.streams))
        self.samb = SelfAdaptiveBalance(size) if options.samb else None
        self.w_s = nn.Linear(size, problem.task.outputs)
        # Last, so that with one seed all fusions start from the same weights.
        if options.fusion != "amu":
            self.w_q, self.w_a = nn.Linear(embedding.size, size, bias=False), nn.Linear(size, size, bias=False)

    def adapt(self, features: Mapping[str, Tensor]) -> None:
        for name, standardiser in zip(self.streams, self.standardise, strict=True):
            if self.options.standardise:
                cast(Standardiser, standardiser).fit(features[name])

    def forward(self, batch: Batch) -> Output:
        video = batch.for_each_question(self._video(batch.features))
        # The rest is small, and stays out of autocast: FFTs take no bfloat16, and a recurrence adds up its rounding.
        with torch.autocast(video.device.type, enabled=False):
            state, weights = self.amu(video, batch.words[:, None], self.embedding, self.amu.start(video))
            if has_choices := isinstance(self.task, ChoiceTask):  # each choice is read as the rest of the question
                state, _ = self.amu(video, batch.choices, self.embedding, state)
            scores = self.w_s(self._fuse(state)).flatten(1)  # equation 17
            if has_choices:
                scores = batch.without_padded_choices(scores)
            if self.training:
                return Output(scores, self.task.loss(scores, batch.target) + self._penalties(weights, batch.words))
        of_streams = zip(self.streams, weights[:, 0].unbind(2), strict=True)
        return Output(scores, attention={name: Attention(("word", "sample"), each) for name, each in of_streams})

    def _video(self, features: Mapping[str, Tensor]) -> Tensor:
        """(video, stream, sample, d)."""
        weight = self.w_s.weight
        layers = zip(self.streams, self.standardise, self.project, strict=True)
        dtype = compute_dtype(weight)
        projected = [project(standardise(features[name], dtype)) for name, standardise, project in layers]
        return torch.stack(projected, 1).to(weight.dtype).tanh()

    def _fuse(self, state: State) -> Tensor:
        # Without the AMU's tanh, normalising for equation 17 would cancel any fixed balance.
        o = torch.tanh(self.samb(state.v) if self.samb else self.options.balance * state.v)  # equation 10
        if self.options.fusion == "amu":
            return self.amu.project(state.c_q) * state.c_a.tanh() * o
        return FUSIONS[self.options.fusion](self.w_q(state.c_q), self.w_a(state.c_a), o)  # equations 8 and 9

    def _penalties(self, weights: Tensor, words: Tensor) -> Tensor | float:
        total: Tensor | float = 0.0
        if self.options.weight_penalty:
            layers = (*self.project, self.amu.p, self.amu.g, self.w_s)
            matrices = (*self.embedding.parameters(), *(cast(Tensor, layer.weight) for layer in layers))
            total += self.options.weight_penalty * sum(matrix.square().sum() for matrix in matrices) / 2
        if self.options.gate_penalty:  # on how unequal the streams' shares are at the question's last word
            shares = weights[torch.arange(len(words), device=words.device), 0, last_word(words)].sum(-1)
            total += self.options.gate_penalty * (shares.amax(-1) - shares.amin(-1)).mean()
        return total
