"""The attention memory unit, which reads a question word by word and refines where it looks in the video.

From "Video Question Answering via Gradually Refined Attention over Appearance and Motion" (Xu et al. 2017),
as its authors' code has it.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from framesift.models.qa.nets.layers import last_word
from framesift.models.qa.nets.text import TextEncoder


class State(NamedTuple):
    """After a word. Each is (question, reading, size): a question has one reading, or one for each of its choices."""

    q: Tensor  # the question LSTM's output
    c_q: Tensor  # and its cell
    h: Tensor  # the memory LSTM's output
    c_a: Tensor  # and its cell
    v: Tensor  # the video, as attended


class AttentionMemory(nn.Module):
    def __init__(self, word_size: int, size: int, streams: int) -> None:
        super().__init__()
        self.question_lstm, self.memory_lstm = nn.LSTMCell(word_size, word_size), nn.LSTMCell(size, size)
        # Words and the question's states go through the same P and G, so they are equally wide.
        self.p, self.g = nn.Linear(word_size, size), nn.Linear(word_size, streams)

    def project(self, text: Tensor) -> Tensor:
        return self.p(text).tanh()

    def gate(self, text: Tensor) -> Tensor:
        """Each stream's share."""
        return self.g(text).softmax(-1)

    def start(self, video: Tensor) -> State:
        of_question = video.new_zeros(len(video), 1, self.question_lstm.hidden_size)
        of_memory = video.new_zeros(len(video), 1, self.memory_lstm.hidden_size)
        return State(of_question, of_question, of_memory, of_memory, of_memory)

    def forward(self, video: Tensor, words: Tensor, embedding: TextEncoder, state: State) -> tuple[State, Tensor]:
        """Reads on from `state`. `video` is (question, stream, sample, size) and `words` (question, reading, word).

        Returns the state after each reading's last word, and the weights with which each word's v sums the video:
        (question, reading, word, stream, sample). Padding is read too, but comes after all that is returned for it.
        """
        e, rows = embedding(words), video.flatten(1, 2)
        q, c_q, h, c_a, v = (part.expand(-1, words.shape[1], -1).flatten(0, 1) for part in state)

        def attend(queries: Tensor) -> Tensor:
            scores = queries.reshape(len(rows), -1, rows.shape[-1]) @ rows.mT
            return scores.view(*queries.shape[:-1], *video.shape[1:3]).softmax(-1)

        def gather(weights: Tensor) -> Tensor:
            return (weights.reshape(len(rows), -1, rows.shape[1]) @ rows).view(*weights.shape[:-2], -1)

        # All that doesn't depend on the memory is done for every word at once.
        e, of_question = e.flatten(0, 1), []
        for word in e.unbind(1):
            q, c_q = self.question_lstm(word, (q, c_q))
            of_question.append((q, c_q))
        qs, c_qs = (torch.stack(parts, 1) for parts in zip(*of_question, strict=True))
        first = attend(self.project(e))
        inputs = gather(first * self.gate(e)[..., None]) + self.project(qs)
        half_shares = self.gate(qs)[..., None] / 2

        of_memory = []
        for from_word, glance, half_share in zip(*(x.unbind(1) for x in (inputs, first, half_shares)), strict=True):
            h, c_a = self.memory_lstm(from_word + v, (h, c_a))
            refined = (glance + attend(h)) * half_share
            v = gather(refined)
            of_memory.append((h, c_a, v, refined))
        *memories, weights = (torch.stack(parts, 1) for parts in zip(*of_memory, strict=True))

        last = last_word(words).view(-1, 1, 1)
        ends = (x.gather(1, last.expand(-1, 1, x.shape[-1])).view(*words.shape[:2], -1) for x in (qs, c_qs, *memories))
        return State(*ends), weights.unflatten(0, words.shape[:2])
