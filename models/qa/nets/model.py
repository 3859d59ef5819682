"""What the trainer knows of a question-answering model. To add one, subclass `QaModel` and name it in `MODELS`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct
from torch import Tensor, nn

from framesift.models.qa.nets.text import PADDING, TextEncoder
from framesift.models.qa.tasks import Task
from framesift.schemas import Stream
from framesift.schemas.questions import Question


@dataclass(frozen=True)
class Problem:
    """The sizes that the store and the questions set."""

    task: Task
    samples: int
    streams: Mapping[str, Stream]


class Batch(NamedTuple):
    features: dict[str, Tensor]  # (video, sample, ...), float16, as the model condensed them
    video: Tensor | None  # each question's row of `features`; None when question i has row i
    words: Tensor  # (question, word), padded on the right
    choices: Tensor  # (question, choice, word); empty unless the task is multiple choice
    target: Tensor  # (question,)
    has_video: Tensor | None = None  # (question,), bool. Where it is false, the features are zeros
    texts: Tensor | None = None  # (question, 1 + choice, channel), from `QaModel.embed`; zeros with no video

    def for_each_question(self, of_each_video: Tensor) -> Tensor:
        return of_each_video if self.video is None else of_each_video.index_select(0, self.video)

    def without_padded_choices(self, scores: Tensor) -> Tensor:
        """A question with fewer choices than the batch's most must give the rest no probability."""
        return scores.masked_fill(self.choices[..., 0] == PADDING, -math.inf)


class Attention(NamedTuple):
    """Where a model looked. Plots go by `dims`, such as ("sample", "y", "x"), ("sample",) or ("word", "sample")."""

    dims: tuple[str, ...]
    weights: Tensor  # in a batch, with the question before these dimensions


@dataclass
class Output:
    scores: Tensor  # (question, answer), (question, choice), or (question, 1) for a count
    loss: Tensor | None = None  # only while training
    attention: dict[str, Attention] = field(default_factory=dict)


class QaModel(nn.Module):
    """`forward` must not read a tensor's values on the host, because on a GPU it is recorded as a CUDA graph."""

    Options: ClassVar[type[Struct]]
    defaults: ClassVar[Mapping[str, Any]]  # fields of `TrainingSettings`
    learned_word_size: ClassVar[int] = 300  # where no file gives the vectors
    learns_without_video: ClassVar[bool] = False  # from questions whose video is gone; see `Batch.has_video`
    fewest_steps: ClassVar[int] = 1  # in an epoch; a small table gets smaller batches
    streams: list[str]  # the ones that it reads, if any

    def __init__(self, problem: Problem, options: Any, embedding: TextEncoder) -> None:
        super().__init__()
        self.task, self.options, self.embedding = problem.task, options, embedding
        self.samples = problem.samples  # of each video; a timeline's are picked evenly

    @staticmethod
    def condense(features: Tensor) -> Tensor:
        """What the model needs of a stream, (video, sample, ...). It is applied as features are read, and so only once.

        `adapt` and `forward` are given its result.
        """
        return features

    def embed(self, questions: Sequence[Question]) -> list[tuple[Tensor, ...]]:
        """Fixed vectors for each question and then its choices, if the model has a pretrained reader."""
        return [()] * len(questions)

    def begin(self) -> None:
        """Does the slow part of a new model's start, which one that is read from a checkpoint can skip."""

    def adapt(self, features: Mapping[str, Tensor]) -> None:
        """Is shown the features of some training videos, once, before the first step."""

    def calibrate(self, validation: Iterable[Batch]) -> None:
        """May fit a few numbers to some validation questions, after each epoch's steps."""

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def offering(self, answers: Sequence[str]) -> "QaModel":
        """A copy whose open task has just these answers, which training need not have had. Only `aligned` can."""
        raise NotImplementedError
