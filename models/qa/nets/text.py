"""Words to numbers."""

from collections.abc import Iterable, Sequence

from framesift.schemas.questions.question import Question, words

PADDING, UNKNOWN = 0, 1
RESERVED = ("<padding>", "<unknown>")


class Vocabulary:
    def __init__(self, known: Sequence[str]) -> None:
        self.known = known
        self.numbers = {word: number for number, word in enumerate((*RESERVED, *known))}

    @classmethod
    def of(cls, training: Iterable[Question]) -> "Vocabulary":
        texts = {text for question in training for text in (question.question, *question.choices)}
        return cls(sorted({word for text in texts for word in words(text)}))

    def __len__(self) -> int:
        return len(self.numbers)

    def encode(self, text: str) -> list[int]:
        """Never empty: a choice such as "?" is one unknown word."""
        return [self.numbers.get(word, UNKNOWN) for word in words(text)] or [UNKNOWN]
