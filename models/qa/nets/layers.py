"""Layers that give the same numbers as their textbook forms, for less work."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from framesift.models.qa.nets.text import PADDING, TextEncoder


class Standardiser(nn.Module):
    """Centres each channel, and brings a stream to unit spread, by the training videos' statistics.

    A linear layer after it could absorb it, so it changes what a model can express not at all. It lets
    one learning rate suit every backbone, and keeps what all videos share from drowning what differs.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        variance, self.mean = torch.var_mean(features.flatten(0, -2).to(self.mean), dim=0, correction=0)
        self.spread = variance.mean().sqrt() if variance.any() else torch.ones_like(self.spread)

    def forward(self, features: Tensor, dtype: torch.dtype) -> Tensor:
        return features.to(dtype, copy=True).sub_(self.mean.to(dtype)).mul_(1 / self.spread)


class PairLinear(nn.Module):
    """W[x; q], as W_x·x + W_q·q. The halves are apart so that q is multiplied once, and not for each of many x."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.x, self.q = nn.Linear(size, size, bias=False), nn.Linear(size, size)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -((2 * size) ** -0.5), (2 * size) ** -0.5)  # as one Linear(2·size, size)


class PositionalPairLinear(nn.Module):
    """W^i[x_i; q], with a matrix of its own for each position i, all in one product."""

    def __init__(self, positions: int, size: int) -> None:
        super().__init__()
        bound = (2 * size) ** -0.5
        self.weight = nn.Parameter(torch.empty(positions, 2 * size, size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(positions, 1, size).uniform_(-bound, bound))

    def forward(self, x: Tensor, q: Tensor) -> Tensor:
        """x is (row, position, size) and q is (row, size)."""
        pairs = torch.cat([x.transpose(0, 1), q.expand(x.shape[1], -1, -1)], -1)
        return torch.baddbmm(self.bias, pairs, self.weight).transpose(0, 1)


class OneQueryAttention(nn.Module):
    """Multi-head attention for a single query.

    (W_Q·q)·(W_K·h) = (W_Kᵀ·W_Q·q)·h, and Σ a·(W_V·h) = W_V·Σ a·h. So the key and value matrices
    are applied once, on the query's side, and not to each h.
    """

    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.query, self.out = nn.Linear(size, size), nn.Linear(size, size)
        self.key, self.value = (nn.Parameter(torch.empty(heads, size // heads, size)) for _ in range(2))
        self.dropout = nn.Dropout(dropout)
        bound = (1.5 / size) ** 0.5  # as nn.MultiheadAttention
        for matrix in (self.query.weight, self.key, self.value):
            nn.init.uniform_(matrix, -bound, bound)

    def forward(self, q: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """q is (row, size) and h is (row, item, size). Also returns the weights, (row, head, item)."""
        heads, head_size, _ = self.key.shape
        queries = self.query(q).view(-1, heads, head_size) * head_size**-0.5
        probes = torch.bmm(queries.transpose(0, 1), self.key).transpose(0, 1)
        weights = torch.bmm(probes, h.transpose(1, 2)).softmax(-1)
        means = torch.bmm(self.dropout(weights), h)
        values = torch.bmm(means.transpose(0, 1), self.value.transpose(1, 2))
        return self.out(values.transpose(0, 1).flatten(1)), weights


class SelfAttention(nn.Module):
    """MultiHead(V, V, V), with the names of the weights that runs have on disk."""

    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query_key_value, self.out = nn.Linear(size, 3 * size), nn.Linear(size, size)
        nn.init.xavier_uniform_(self.query_key_value.weight)

    def forward(self, v: Tensor) -> Tensor:
        query, key, value = self.query_key_value(v).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=self.dropout * self.training)
        return self.out(attended.transpose(1, 2).flatten(2))


class SentenceEncoder(nn.Module):
    """The last states of a biLSTM, joined. Padding never reaches them.

    Packed sequences would do the same, but their shapes change with every batch, which rules out a CUDA graph.
    """

    def __init__(self, word_size: int, size: int) -> None:
        super().__init__()
        self.forwards, self.backwards = (nn.LSTM(word_size, size // 2) for _ in range(2))

    def forward(self, words: Tensor, embedding: TextEncoder) -> Tensor:
        """(sentence, word) → (sentence, size)."""
        last = last_word(words)[:, None]
        mirrored = words.gather(1, (last - torch.arange(words.shape[1], device=words.device)).clamp(min=0))
        vectors = embedding(torch.stack([words.T, mirrored.T]))
        # Autocast would run cuDNN's LSTM in float16, whose gradients underflow without loss scaling.
        with torch.autocast(words.device.type, enabled=False):
            states = torch.cat([self.forwards(vectors[0])[0], self.backwards(vectors[1])[0]], -1)
        return states.gather(0, last.expand(1, -1, states.shape[-1]))[0]


def mean_over_cells(features: Tensor) -> Tensor:
    """One vector a sample: the mean over a grid's cells, or over a clip's frames."""
    return features.flatten(2, -2).mean(2) if features.ndim > 3 else features


def last_word(words: Tensor) -> Tensor:
    """Its position in each sentence; 0 in one that is all padding."""
    return (words != PADDING).sum(-1).clamp(min=1) - 1


def compute_dtype(weight: Tensor) -> torch.dtype:
    """What a linear layer with this weight would compute in now."""
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
