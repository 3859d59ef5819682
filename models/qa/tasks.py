"""The three kinds of question. Each says what is learned, how scores become answers, and how answers are marked."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import ClassVar

import torch
import torch.nn.functional as F
from msgspec import Struct
from torch import Tensor

from framesift.schemas.questions.question import Question, plain

UNKNOWN_ANSWER = -100  # the target that cross-entropy ignores

Ranking = list[tuple[str, float | None]]  # answers with their probabilities, best first


class Classification(Struct, frozen=True, tag_field="kind"):
    metric: ClassVar[str] = "accuracy"
    higher_is_better: ClassVar[bool] = True

    def candidates(self, question: Question) -> Sequence[str]:
        raise NotImplementedError

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(scores.float(), target, reduction="sum") / len(target)

    def decode(self, scores: Tensor, questions: Sequence[Question], top: int = 1) -> list[Ranking]:
        """Equations 14, 15 and 18."""
        probabilities, numbers = scores.float().softmax(-1).topk(min(top, scores.shape[-1]))
        return [
            [(names[number], p) for number, p in zip(best, chances, strict=True) if number < len(names)]
            for names, best, chances in zip(
                map(self.candidates, questions), numbers.tolist(), probabilities.tolist(), strict=True
            )
        ]

    def marks(self, answers: Sequence[str], questions: Sequence[Question]) -> list[float]:
        return [float(q.is_answered_by(answer)) for answer, q in zip(answers, questions, strict=True)]

    def figure(self, answers: Sequence[str], questions: Sequence[Question]) -> float:
        return fmean(self.marks(answers, questions))

    def other_figures(
        self, answers: Sequence[str], questions: Sequence[Question], guesses: Sequence[str]
    ) -> dict[str, float]:
        return {}


class OpenTask(Classification, frozen=True, tag="open"):
    answers: list[str]
    commonest: dict[str, str]  # by question word

    @classmethod
    def fit(cls, training: Sequence[Question], max_answers: int) -> "OpenTask":
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        by_word: dict[str, Counter[str]] = defaultdict(Counter)
        for question in training:
            spellings[plain(question.answer)][question.answer] += 1
            by_word[question.question_word][plain(question.answer)] += 1
        ranked = sorted(spellings, key=lambda answer: (-spellings[answer].total(), answer))
        spelling = {answer: _commonest(counts) for answer, counts in spellings.items()}
        return cls(
            [spelling[answer] for answer in ranked[:max_answers]],
            {word: spelling[_commonest(counts)] for word, counts in by_word.items()},
        )

    @property
    def outputs(self) -> int:
        return len(self.answers)

    def candidates(self, question: Question) -> Sequence[str]:
        return self.answers

    def targets(self, questions: Sequence[Question]) -> list[int]:
        numbers = {plain(answer): number for number, answer in enumerate(self.answers)}
        return [numbers.get(plain(question.answer), UNKNOWN_ANSWER) for question in questions]

    def guess(self, question: Question) -> str:
        """Without the video: the commonest training answer for the question word."""
        return self.commonest.get(question.question_word, self.answers[0])


class ChoiceTask(Classification, frozen=True, tag="choice"):
    record: dict[str, tuple[int, int]]  # how often each choice was right in training, and how often offered
    outputs: ClassVar[int] = 1  # for each choice

    @classmethod
    def fit(cls, training: Sequence[Question], max_answers: int) -> "ChoiceTask":
        right = Counter(plain(question.answer) for question in training)
        offered = Counter(plain(choice) for question in training for choice in question.choices)
        return cls({choice: (right[choice], times) for choice, times in offered.items()})

    def candidates(self, question: Question) -> Sequence[str]:
        return question.choices

    def targets(self, questions: Sequence[Question]) -> list[int]:
        return [q.choices.index(q.answer) if q.answer in q.choices else UNKNOWN_ANSWER for q in questions]

    def guess(self, question: Question) -> str:
        """Without the video: the choice that was most often right when training offered it."""
        return max(question.choices, key=self._chance)

    def _chance(self, choice: str) -> float:
        right, offered = self.record.get(plain(choice), (0, 0))
        return (right + 1) / (offered + 2)  # Laplace's rule, so that one lucky showing doesn't win


class CountTask(Struct, frozen=True, tag_field="kind", tag="count"):
    mean: float
    largest: int
    metric: ClassVar[str] = "mse"
    higher_is_better: ClassVar[bool] = False
    outputs: ClassVar[int] = 1

    @classmethod
    def fit(cls, training: Sequence[Question], max_answers: int) -> "CountTask":
        counts = [int(question.answer) for question in training]
        return cls(fmean(counts), max(counts))

    def targets(self, questions: Sequence[Question]) -> list[int]:
        return [int(question.answer or 0) for question in questions]

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(scores[:, 0].float(), target.float())

    def decode(self, scores: Tensor, questions: Sequence[Question], top: int = 1) -> list[Ranking]:
        """A count is a rounded regression, so it has no probability."""
        counts = torch.floor(scores[:, 0].float() + 0.5).clamp(0, self.largest)
        return [[(str(count), None)] for count in counts.long().tolist()]

    def guess(self, question: Question) -> str:
        """Without the video: the mean training count."""
        return str(int(self.mean + 0.5))

    def marks(self, answers: Sequence[str], questions: Sequence[Question], least: int = 0) -> list[float]:
        pairs = zip(answers, questions, strict=True)
        return [(max(int(answer), least) - max(int(q.answer), least)) ** 2 for answer, q in pairs]

    def figure(self, answers: Sequence[str], questions: Sequence[Question], least: int = 0) -> float:
        return fmean(self.marks(answers, questions, least))

    def other_figures(
        self, answers: Sequence[str], questions: Sequence[Question], guesses: Sequence[str]
    ) -> dict[str, float]:
        """HCRN's code raises counts of 0 to 1, which lowers the error; papers that build on it report this figure."""
        return {
            "mse_zeros_raised": self.figure(answers, questions, least=1),
            "prior_zeros_raised": self.figure(guesses, questions, least=1),
        }


Task = OpenTask | ChoiceTask | CountTask


def fit_task(training: Sequence[Question], max_answers: int) -> Task:
    kinds: dict[str, type[Task]] = {"open": OpenTask, "choice": ChoiceTask, "count": CountTask}
    return kinds[training[0].task].fit(training, max_answers)


def _commonest(counts: Counter[str]) -> str:
    return min(counts, key=lambda text: (-counts[text], text))
