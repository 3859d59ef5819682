"""Cyclic fusion: products with circulant matrices, through the FFT, so that no d×d matrix is ever made."""

import torch
import torch.nn.functional as F
from torch import Tensor


def circulant_product(first_row: Tensor, vector: Tensor) -> Tensor:
    """Circ(first_row)·vector / d along the last dimension. Row i of Circ is `first_row` rolled right by i."""
    size = vector.shape[-1]
    return torch.fft.irfft(torch.fft.rfft(first_row).conj() * torch.fft.rfft(vector), size) / size


def triple_fusion(q: Tensor, a: Tensor, o: Tensor) -> Tensor:
    """TMCF's equations 11 to 17: each vector's circulant matrix meets the product of the other two."""
    return _product(circulant_product(torch.stack([q, a, o]), torch.stack([a * o, q * o, q * a])))


def two_way_fusion(q: Tensor, a: Tensor, o: Tensor) -> Tensor:
    """Only the question and the video meet in circulant matrices. The memory joins the product as it is."""
    return _product(torch.cat([circulant_product(torch.stack([q, o]), torch.stack([o, q])), a[None]]))


def _product(three: Tensor) -> Tensor:
    """Each is first brought to a root mean square of 1. They are means of small products, and would underflow."""
    first, second, third = F.normalize(three, dim=-1) * three.shape[-1] ** 0.5
    return first * second * third  # `prod` would look for zeros on the host in its backward pass
