"""A model for features that can be compared with text. An answer's score is a weighted sum of these parts:

- words: what the question gives away, as in the blind model;
- likeness: how well the answer's text fits the samples that fit the question. Nothing in it is learned;
- a correction from each stream: what the training videos add. It starts at zero.

Each learned part is fitted by itself, and validation sets the weights, so one that only memorised counts for little.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from types import MappingProxyType
from typing import Annotated, cast

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from framesift.models.qa.nets.blind import Blind, BlindOptions
from framesift.models.qa.nets.layers import Standardiser, mean_over_cells
from framesift.models.qa.nets.model import Attention, Batch, Output, Problem
from framesift.models.qa.nets.text import TextEncoder
from framesift.models.qa.tasks import UNKNOWN_ANSWER, ChoiceTask, CountTask, OpenTask
from framesift.models.text_vectors import TextVectors
from framesift.schemas import Recipe, Sampler
from framesift.schemas.questions.question import Question, plain

LIKENESS_SHARE, FOCUS_SHARE = 0.5, 0.1  # of the pretrained model's own scale, for answers and for samples
AGREEMENT = {"yes": 1, "no": -1}
HALF_TRUSTED = 50  # a part that learned from this many videos, or questions, has a weight of a half before validation
FEWEST_CHANNELS = 64  # that dropout leaves of a narrow stream
STIFFNESS = 2.0  # what moving a weight by 1 costs, in the validation questions' summed loss


class AlignedOptions(BlindOptions, frozen=True):
    video_dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.8


class Correction(nn.Module):
    """What one stream says about a question, as a vector to multiply the answers' keys by."""

    def __init__(self, channels: int, samples: int, options: AlignedOptions) -> None:
        super().__init__()
        size = options.size
        self.standardise = Standardiser(channels)
        self.dropout = nn.Dropout(min(options.video_dropout, max(0, 1 - FEWEST_CHANNELS / channels)))
        self.project, self.steer = _from_zero(channels, size), _from_zero(size, 2 * size + samples)
        # A quarter of the channels start as the change from the first sample to the last, the rest as the mean.
        self.by_position = nn.Parameter(torch.ones(samples, size))
        if samples > 1:
            self.by_position.data[:, : size // 4] = torch.linspace(-1.5, 1.5, samples)[:, None]

    def adapt(self, features: Tensor) -> None:
        self.standardise.fit(_evened(features))

    def forward(self, features: Tensor, video: Tensor, question: Tensor, focus: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns the samples' weights, whose logits start at `focus`."""
        features = self.standardise(_evened(features), torch.float32) / features.shape[-1] ** 0.5
        samples = (F.elu(self.project(self.dropout(features))) * self.by_position).index_select(0, video)
        count, size = self.by_position.shape
        gate, query, when = self.steer(question).split([size, size, count], -1)
        weights = (focus + when + (samples * query[:, None]).mean(-1)).softmax(-1)
        return _pooled(samples, weights) * (1 + gate), weights


class Aligned(Blind):
    Options = AlignedOptions
    defaults = MappingProxyType({**Blind.defaults, "max_answers": 1000})
    fewest_steps = 32
    condense = staticmethod(mean_over_cells)
    answer_vectors: Tensor  # an open task's. The run keeps them, so that another machine needn't embed them
    centre: Tensor  # the mean training video
    logit_scale: Tensor
    trust: Tensor  # each part's weight before validation
    weights: Tensor

    def __init__(self, problem: Problem, options: AlignedOptions, embedding: TextEncoder) -> None:
        super().__init__(problem, options, embedding)
        self.texts, self.streams = TextVectors(Recipe(Sampler(), dict(problem.streams))), sorted(problem.streams)
        channels, size = problem.streams[self.texts.stream].shape[-1], options.size
        self.read_text = nn.Linear(channels + 1 + size, size)
        self.corrections = nn.ModuleList(
            Correction(problem.streams[name].shape[-1], problem.samples, options) for name in self.streams
        )
        if not isinstance(self.task, ChoiceTask):
            self.answer_keys = nn.Parameter(F.normalize(torch.randn(self.task.outputs, size)))
        answers = self.task.outputs if isinstance(self.task, OpenTask) else 0
        self.register_buffer("answer_vectors", torch.zeros(answers, channels + 1))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("logit_scale", torch.ones(()))
        self.register_buffer("trust", F.pad(torch.ones(2), (0, len(self.streams))))
        self.register_buffer("weights", self.trust.clone())

    def embed(self, questions: Sequence[Question]) -> list[tuple[Tensor, ...]]:
        asked = list({question.question for question in questions})
        offered = list({choice for question in questions for choice in question.choices})
        of_question = dict(zip(asked, F.pad(self._vectors(list(map(plain, asked))), (0, 1)), strict=True))
        of_choice = dict(zip(offered, self._answer_vectors(offered), strict=True))
        return [(of_question[row.question], *(of_choice[choice] for choice in row.choices)) for row in questions]

    def begin(self) -> None:
        self.logit_scale.fill_(self.texts.logit_scale())
        if isinstance(self.task, ChoiceTask):
            self.trust[0] = _trust_after(sum(right for right, _ in self.task.record.values()))
        if isinstance(self.task, OpenTask):
            self.answer_vectors = vectors = self._answer_vectors(self.task.answers).to(self.centre)
            # Answers that mean much the same start with like keys, so a rare one gains from its neighbours.
            keys = (vectors - vectors.mean(0)) @ torch.randn(vectors.shape[1], self.options.size).to(vectors)
            self.answer_keys.data.copy_(F.normalize(F.normalize(keys) + self.answer_keys))

    def adapt(self, features: Mapping[str, Tensor]) -> None:
        for name, correction in zip(self.streams, self.corrections, strict=True):
            cast(Correction, correction).adapt(features[name])
        videos = F.normalize(features[self.texts.stream].float(), dim=-1).mean(1)
        self.centre.copy_(videos.mean(0))
        self.trust[2:] = _trust_after(len(videos))

    def calibrate(self, validation: Iterable[Batch]) -> None:
        with torch.no_grad():
            seen = [(self._parts(batch)[0], batch._replace(features={})) for batch in validation]
        roots = self.trust.sqrt().requires_grad_()  # so that no weight is negative
        search = torch.optim.LBFGS([roots], max_iter=10, tolerance_change=1e-3, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            search.zero_grad()
            total = STIFFNESS * (roots**2 - self.trust).square().sum()
            for parts, batch in seen:
                total += len(batch.target) * self._loss(torch.tensordot(roots**2, parts, 1), batch)
            total.backward()
            return total.detach()

        search.step(cost)
        self.weights.copy_(roots.detach() ** 2)

    def offering(self, answers: Sequence[str]) -> "Aligned":
        """A new answer gets the mean of what was learned for the others, so that its likeness decides."""
        numbers = self.task.targets([Question("", "", answer) for answer in answers])
        known = [number for number in numbers if number != UNKNOWN_ANSWER] or [0]
        model = deepcopy(self, {id(self.texts): self.texts})
        model.task = OpenTask(list(answers), {})
        model.answer_vectors = self._answer_vectors(answers).to(self.centre)
        for table in (model.out.weight, model.out.bias, model.answer_keys):
            table.data = torch.stack([table[known].mean(0) if n == UNKNOWN_ANSWER else table[n] for n in numbers])
        return model

    def forward(self, batch: Batch) -> Output:
        parts, attention = self._parts(batch)
        if not self.training:
            return Output(self._scores(torch.tensordot(self.weights, parts, 1), batch), attention=attention)
        words, likeness, *corrections = parts
        start = words + likeness
        totals = [start, *(start.detach() + correction for correction in corrections)]
        return Output(start, torch.stack([self._loss(total, batch) for total in totals]).mean())

    def _loss(self, total: Tensor, batch: Batch) -> Tensor:
        return self.task.loss(self._scores(total, batch), batch.target)

    def _vectors(self, texts: Sequence[str]) -> Tensor:
        vectors = self.texts.of(texts, self.centre.device)
        return torch.stack(vectors) if vectors else torch.empty(0, len(self.centre), dtype=torch.float16)

    def _answer_vectors(self, answers: Sequence[str]) -> Tensor:
        """Yes and no describe no picture. They have only a last channel, which asks how well the question fits."""
        vectors = self._vectors([f"a video of {_bare(answer)}." for answer in answers])
        signs = vectors.new_tensor([AGREEMENT.get(_bare(answer), 0) for answer in answers])[:, None]
        return torch.cat([vectors * (signs == 0), signs], 1)

    def _parts(self, batch: Batch) -> tuple[Tensor, dict[str, Attention]]:
        """(part, question, answer)."""
        question, choices = self._read(batch.words), self._read(batch.choices)
        words = self._from_words(question, choices).float()
        parts = F.pad(words[None], (0, 0, 0, 0, 0, len(self.weights) - 1))
        if batch.texts is None or batch.has_video is None:  # none of the questions has a video
            return parts, {}
        # A CUDA graph needs fixed shapes. A CPU saves the work for questions whose video is gone.
        rows = slice(None) if words.is_cuda else batch.has_video
        video = torch.arange(len(words), device=words.device) if batch.video is None else batch.video
        bags = F.normalize(torch.cat([question[:, None], choices], 1)[rows].detach(), dim=-1)
        from_video, attention = self._from_video(batch.features, video[rows], batch.texts[rows].float(), bags)
        parts[1:, rows] = from_video.float() * batch.has_video[rows, None]
        return parts, attention

    def _from_video(
        self, features: Mapping[str, Tensor], video: Tensor, texts: Tensor, bags: Tensor
    ) -> tuple[Tensor, dict[str, Attention]]:
        """The likeness and the corrections. `texts` and `bags` are two readings of each question and its choices."""
        frames = F.normalize(features[self.texts.stream].float(), dim=-1).index_select(0, video)
        question = texts[:, 0, :-1]
        focus = FOCUS_SHARE * self.logit_scale * (frames * question[:, None]).sum(-1)
        seen = _pooled(frames, focus.softmax(-1))
        # Some texts are near to every video, so it counts how much nearer they are to this one than to the mean.
        fit = ((seen - self.centre) * question).sum(-1, keepdim=True) * self.centre.any()
        view = torch.cat([seen - self.trust[-1] * self.centre, fit], -1) * (LIKENESS_SHARE * self.logit_scale)
        attention = {"likeness": Attention(("sample",), focus.softmax(-1))}

        read, clues = F.normalize(self.read_text(torch.cat([texts, bags], -1)), dim=-1), []
        for name, correction in zip(self.streams, self.corrections, strict=True):
            clue, weights = correction(features[name], video, read[:, 0], focus)
            attention[f"{name} stream" if name in attention else name] = Attention(("sample",), weights)
            clues.append(clue)

        if isinstance(self.task, ChoiceTask):
            likeness = (view[:, None] * texts[:, 1:]).sum(-1)
            learned = (torch.stack(clues)[:, :, None] * read[:, 1:]).sum(-1)
        else:
            learned = torch.stack(clues) @ self.answer_keys.T
            likeness = (
                torch.zeros_like(learned[0]) if isinstance(self.task, CountTask) else view @ self.answer_vectors.T
            )
        return torch.cat([likeness[None], learned]), attention


def _bare(answer: str) -> str:
    return plain(answer.replace("_", " ")).rstrip(".")


def _trust_after(examples: int) -> float:
    return examples / (examples + HALF_TRUSTED)


def _evened(features: Tensor) -> Tensor:
    """A root keeps a few large channels from drowning the rest."""
    return features.sign() * features.float().abs().sqrt()


def _pooled(samples: Tensor, weights: Tensor) -> Tensor:
    return (samples * weights[..., None]).sum(1)


def _from_zero(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
