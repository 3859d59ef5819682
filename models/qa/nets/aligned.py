"""A model for features that can be compared with text. An answer's score is a weighted sum of three parts:

- words: what the question gives away, as in the blind model;
- likeness: how well the answer's text fits the samples that fit the question. Nothing in it is learned;
- correction: what the training videos add, from all streams. It starts at zero.

Each learned part is fitted by itself, and validation sets the weights, so one that only memorised counts for little.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import islice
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

LIKENESS_SHARE, FOCUS_SHARE = 0.5, 0.25  # of the pretrained model's own scale, for answers and for samples
HALF_TRUSTED = 50  # a part that learned from this many videos, or questions, has a weight of a half before validation
STIFFNESS = 2.0  # what moving a weight by 1 costs, in the validation questions' summed loss


class AlignedOptions(BlindOptions, frozen=True):
    video_dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.3


class Correction(nn.Module):
    """From the question and the samples, a vector to score answers with, and each sample's weight."""

    def __init__(self, channels: Sequence[int], samples: int, text_size: int, options: AlignedOptions) -> None:
        super().__init__()
        size = options.size
        self.standardise = nn.ModuleList(map(Standardiser, channels))
        self.dropout = nn.Dropout(options.video_dropout)
        self.project = _from_zero(sum(channels), size)
        self.read_question = nn.Linear(text_size, size)
        self.steer = _from_zero(size, 2 * size + samples + 1)
        # A quarter of the channels start as the change from the first sample to the last, the rest as the mean.
        self.by_position = nn.Parameter(torch.ones(samples, size))
        if samples > 1:
            self.by_position.data[:, : size // 4] = torch.linspace(-1.5, 1.5, samples)[:, None]

    def of_videos(self, streams: Sequence[Tensor]) -> Tensor:
        """Each stream is brought to a length of about 1."""
        pairs = zip(self.standardise, streams, strict=True)
        joined = torch.cat([scale(values, torch.float32) / values.shape[-1] ** 0.5 for scale, values in pairs], -1)
        return F.elu(self.project(self.dropout(joined))) * self.by_position

    def forward(self, samples: Tensor, question: Tensor, focus: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Also returns a factor for the likeness. `focus` has the logits by which that picks samples."""
        _, count, size = samples.shape
        steering = self.steer(F.normalize(self.read_question(question), dim=-1))
        gate, query, when, gain = steering.split([size, size, count, 1], -1)
        weights = (focus + when + (samples * query[:, None]).mean(-1)).softmax(-1)
        return _pooled(samples, weights) * (1 + gate), weights, 1 + gain


class Aligned(Blind):
    Options = AlignedOptions
    defaults = MappingProxyType({**Blind.defaults, "max_answers": 1000})
    fewest_steps = 32
    condense = staticmethod(mean_over_cells)
    answer_vectors: Tensor
    centre: Tensor
    logit_scale: Tensor
    trust: Tensor
    weights: Tensor

    def __init__(self, problem: Problem, options: AlignedOptions, embedding: TextEncoder) -> None:
        super().__init__(problem, options, embedding)
        self.texts, self.streams = TextVectors(Recipe(Sampler(), dict(problem.streams))), sorted(problem.streams)
        channels, size = problem.streams[self.texts.stream].shape[-1], options.size
        widths = [problem.streams[name].shape[-1] for name in self.streams]
        self.correction = Correction(widths, problem.samples, channels + size, options)
        if isinstance(self.task, ChoiceTask):
            self.read_choice = nn.Linear(channels + size, size)
        else:
            self.answer_keys = nn.Parameter(F.normalize(torch.randn(self.task.outputs, size)))
        answers = self.task.outputs if isinstance(self.task, OpenTask) else 0
        self.register_buffer("answer_vectors", torch.zeros(answers, channels))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("logit_scale", torch.ones(()))
        self.register_buffer("trust", torch.tensor([1.0, 1.0, 0.0]))  # the weights that validation starts from
        self.register_buffer("weights", self.trust.clone())

    def embed(self, questions: Sequence[Question]) -> list[tuple[Tensor, ...]]:
        texts = [[plain(question.question), *map(_caption, question.choices)] for question in questions]
        vectors = iter(self.texts.of([text for some in texts for text in some], self.centre.device))
        return [tuple(islice(vectors, len(some))) for some in texts]

    def begin(self) -> None:
        self.logit_scale.fill_(self.texts.logit_scale())
        if isinstance(self.task, ChoiceTask):
            questions = sum(right for right, _ in self.task.record.values())
            self.trust[0] = questions / (questions + HALF_TRUSTED)
        if isinstance(self.task, OpenTask):
            self.answer_vectors = vectors = self._vectors_of(self.task.answers)
            # Answers that mean much the same start with like keys, so a rare one gains from its neighbours.
            keys = (vectors - vectors.mean(0)) @ torch.randn(vectors.shape[1], self.options.size).to(vectors)
            self.answer_keys.data.copy_(F.normalize(F.normalize(keys) + self.answer_keys))

    def adapt(self, features: Mapping[str, Tensor]) -> None:
        for name, standardiser in zip(self.streams, self.correction.standardise, strict=True):
            cast(Standardiser, standardiser).fit(features[name])
        # Some texts are near to every video. Only how much nearer one is to this video tells anything.
        videos = F.normalize(features[self.texts.stream].float(), dim=-1).mean(1)
        self.centre.copy_(videos.sum(0) / (len(videos) + 1))
        self.trust[2] = len(videos) / (len(videos) + HALF_TRUSTED)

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

    def forward(self, batch: Batch) -> Output:
        parts, attention = self._parts(batch)
        if not self.training:
            return Output(self._scores(torch.tensordot(self.weights, parts, 1), batch), attention=attention)
        words, likeness, correction = parts
        start = words + likeness
        return Output(start, (self._loss(start, batch) + self._loss(start.detach() + correction, batch)) / 2)

    def offering(self, answers: Sequence[str]) -> "Aligned":
        """A new answer gets the mean of what was learned for the others, so that its likeness decides."""
        numbers = self.task.targets([Question("", "", answer) for answer in answers])
        known = [number for number in numbers if number != UNKNOWN_ANSWER] or [0]
        model = deepcopy(self, {id(self.texts): self.texts})
        model.task = OpenTask(list(answers), {})
        for table in (model.out.weight, model.out.bias, model.answer_keys):
            table.data = torch.stack([table[known].mean(0) if n == UNKNOWN_ANSWER else table[n] for n in numbers])
        model.answer_vectors = self._vectors_of(answers)
        return model

    def _vectors_of(self, answers: Sequence[str]) -> Tensor:
        return torch.stack(self.texts.of(list(map(_caption, answers)), self.centre.device)).to(self.centre)

    def _loss(self, total: Tensor, batch: Batch) -> Tensor:
        return self.task.loss(self._scores(total, batch), batch.target)

    def _parts(self, batch: Batch) -> tuple[Tensor, dict[str, Attention]]:
        """(part, question, answer)."""
        question, choices = self._read(batch.words), self._read(batch.choices)
        words = self._from_words(question, choices).float()
        parts = F.pad(words[None], (0, 0, 0, 0, 0, 2))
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
        """The likeness and the correction. `texts` and `bags` are two readings of each question and its choices."""
        read = torch.cat([texts, bags], -1)
        frames = F.normalize(features[self.texts.stream].float(), dim=-1).index_select(0, video)
        focus = FOCUS_SHARE * self.logit_scale * (frames * texts[:, :1]).sum(-1)
        samples = self.correction.of_videos([features[name] for name in self.streams]).index_select(0, video)
        clue, taught, gain = self.correction(samples, read[:, 0], focus)
        untaught = focus.softmax(-1)
        before, after = (_pooled(frames, weights) - self.centre for weights in (untaught, taught))
        views = torch.stack([before, (gain * after - before)]) * (LIKENESS_SHARE * self.logit_scale)

        if isinstance(self.task, ChoiceTask):
            learned = (clue[:, None] * F.normalize(self.read_choice(read[:, 1:]), dim=-1)).sum(-1)
        else:
            learned = clue @ self.answer_keys.T
        if isinstance(self.task, CountTask):
            likeness = change = torch.zeros_like(learned)
        elif isinstance(self.task, ChoiceTask):
            likeness, change = (views[:, :, None] * texts[:, 1:]).sum(-1)
        else:
            likeness, change = views @ self.answer_vectors.T
        attention = {"likeness": Attention(("sample",), untaught), "correction": Attention(("sample",), taught)}
        return torch.stack([likeness, change + learned]), attention


def _caption(answer: str) -> str:
    return f"a video of {plain(answer.replace('_', ' ')).rstrip('.')}."


def _pooled(samples: Tensor, weights: Tensor) -> Tensor:
    return (samples * weights[..., None]).sum(1)


def _from_zero(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
