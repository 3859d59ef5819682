"""TMCF on the AMU as the papers write them: one question and one word at a time, with every matrix built.

It borrows the weights of the fast model, and none of its arithmetic.
"""

import torch
import torch.nn.functional as F


def circulant(vector):
    """Equations 11 to 13."""
    return torch.stack([vector.roll(i) for i in range(len(vector))])


def cyclic(own, *others):
    """Equations 14 to 16: each row of one vector's matrix, times the other vectors, averaged over its d entries."""
    return torch.stack([torch.stack([row, *others]).prod(0).mean() for row in circulant(own)])


def unit_product(*vectors):
    return torch.stack([vector / vector.square().mean().sqrt() for vector in vectors]).prod(0)


def lstm(cell, x, h, c):
    i, f, g, o = (cell.weight_ih @ x + cell.bias_ih + cell.weight_hh @ h + cell.bias_hh).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def samb(layer, v):
    """Equations 1 to 7, for a matrix v of c = 1 rows: each column gets a 1, and its own (c+1)×(c+1) matrix."""
    one, columns = v.new_ones(()), []
    for column, c, x in zip(v, layer.c, layer.x, strict=True):
        scaling = torch.stack([c, x, 0 * one, one]).view(2, 2)
        columns.append((scaling @ torch.stack([column, one]))[0])
    return torch.stack(columns)


def read(model, streams, words):
    """The AMU. Returns c_q, c_a, v, the last gate, and each word's weights as (stream, sample)."""
    amu, size = model.amu, model.options.size

    def p(x):
        return torch.tanh(amu.p.weight @ x + amu.p.bias)

    def g(x):
        return torch.softmax(amu.g.weight @ x + amu.g.bias, 0)

    def fuse(gate, attentions):
        return sum(share * (a @ s) for share, a, s in zip(gate, attentions, streams, strict=True))

    q = c_q = torch.zeros_like(model.embedding.weight[0])
    h = c_a = v = q.new_zeros(size)
    looks = []
    for e in model.embedding.weight[words]:
        q, c_q = lstm(amu.question_lstm, e, q, c_q)
        first = [torch.softmax(s @ p(e), 0) for s in streams]
        h, c_a = lstm(amu.memory_lstm, fuse(g(e), first) + v + p(q), h, c_a)
        refined = [(a + torch.softmax(s @ h, 0)) / 2 for a, s in zip(first, streams, strict=True)]
        v = fuse(g(q), refined)
        looks.append(g(q)[:, None] * torch.stack(refined))
    return c_q, c_a, v, g(q), torch.stack(looks)


def answer(model, streams, words):
    c_q, c_a, v, _, _ = read(model, streams, words)
    options = model.options
    v_o = torch.tanh(samb(model.samb, v) if options.samb else options.balance * v)
    if options.fusion == "amu":
        return model.w_s(torch.tanh(model.amu.p(c_q)) * torch.tanh(c_a) * v_o)
    v_q, v_a = c_q @ model.w_q.weight.T, c_a @ model.w_a.weight.T
    if options.fusion == "add":
        return model.w_s(v_q + v_a + v_o)
    if options.fusion == "mcf":
        return model.w_s(unit_product(cyclic(v_q, v_o), v_a, cyclic(v_o, v_q)))
    return model.w_s(unit_product(cyclic(v_q, v_a, v_o), cyclic(v_a, v_q, v_o), cyclic(v_o, v_q, v_a)))


def forward(model, video, example, is_count):
    """The scores, the loss, and the attention as (word, stream, sample). `video` has the streams as stored."""
    streams = []
    for name, standardise, project in zip(model.streams, model.standardise, model.project, strict=True):
        vectors = torch.stack([sample.reshape(-1, sample.shape[-1]).mean(0) for sample in video[name]])
        streams.append(torch.tanh(project((vectors - standardise.mean) / standardise.spread)))
    scores = torch.cat([answer(model, streams, example.words + choice) for choice in example.choices or [[]]])
    loss = (scores[0] - example.target) ** 2 if is_count else -F.log_softmax(scores, 0)[example.target]

    *_, gate, looks = read(model, streams, example.words)
    penalised = (model.embedding, *model.project, model.amu.p, model.amu.g, model.w_s)
    loss = loss + model.options.weight_penalty * sum((layer.weight**2).sum() / 2 for layer in penalised)
    return scores, loss + model.options.gate_penalty * abs(gate[0] - gate[-1]), looks
