"""MSTR as the paper writes it: one question at a time, no padding, every concatenation made.

It borrows the weights of the fast model, and none of its arithmetic.
"""

import torch
import torch.nn.functional as F
from torch.func import functional_call


def join(*vectors):
    return torch.cat(vectors)


def bilstm(model, words):
    one = model.encode.forwards
    lstm = torch.nn.LSTM(one.input_size, one.hidden_size, bidirectional=True)
    reverse = {f"{name}_reverse": value for name, value in model.encode.backwards.named_parameters()}
    _, (last, _) = functional_call(lstm, dict(one.named_parameters()) | reverse, model.embedding.weight[words])
    return join(last[0], last[1])


def pair_matrix(layer, x, q):
    return torch.cat([layer.x.weight, layer.q.weight], dim=1) @ join(x, q) + layer.q.bias


def multi_head(layer, q, h):
    """Equations 6 and 7."""
    heads = []
    for j, query in enumerate(layer.query(q).chunk(len(layer.key))):
        scores = torch.stack([query @ (layer.key[j] @ item) for item in h]) / len(query) ** 0.5
        heads.append(sum(a * (layer.value[j] @ item) for a, item in zip(scores.softmax(0), h, strict=True)))
    return layer.out(join(*heads))


def slc(module, cells, q, options):
    mask = join(*(module.w2(F.elu(pair_matrix(module.w1, v, q))) for v in cells)).softmax(0)  # 3
    masked = [weight * v for weight, v in zip(mask, cells, strict=True)]  # 4
    h = [F.elu(pair_matrix(module.w3, v, q)) for v in masked]  # 5
    q_sp = sum(h) if options.s_v2q else q
    return F.elu(module.condense.fuse(join(multi_head(module.condense.attention, q_sp, h), q_sp))), mask  # 8


def tli(module, v, q, options):
    context = module.context
    tensors = {"in_proj_weight": context.query_key_value.weight, "in_proj_bias": context.query_key_value.bias}
    tensors |= {"out_proj.weight": context.out.weight, "out_proj.bias": context.out.bias}
    v, _ = functional_call(torch.nn.MultiheadAttention(options.size, options.heads), tensors, (v, v, v))  # 9
    h = [F.elu(module.w_i.weight[i].T @ join(v[i], q) + module.w_i.bias[i, 0]) for i in range(len(v))]  # 10
    q_t = sum(h) if options.t_v2q else q
    return F.elu(module.condense.fuse(join(multi_head(module.condense.attention, q_t, h), q_t)))  # 11, 12


def decode(model, decoder, clues, q, choices):
    if not choices:
        return decoder.out(F.elu(decoder.hidden(join(*clues, model.w_q(q)))))  # 13, 16
    w_m = torch.cat([decoder.hidden.weight, decoder.choice.weight], dim=1)
    inputs = (join(*clues, model.w_q(q), model.w_a(a)) for a in choices)
    return join(*(decoder.out(F.elu(w_m @ x + decoder.hidden.bias)) for x in inputs))  # 17


def forward(model, video, example, is_count):
    """The scores, the loss and the spatial masks of one question."""
    options, q = model.options, bilstm(model, example.words)
    choices = [bilstm(model, words) for words in example.choices]
    sequences, masks = [], []
    video = video | {name: (video[name] - layer.mean) / layer.spread for name, layer in model.standardise.items()}
    if options.appearance and "appearance" in video:
        frames = [model.project["appearance"](frame.reshape(-1, frame.shape[-1])) for frame in video["appearance"]]
        if options.slc:
            clues, masks = zip(*(slc(model.slc, cells, q, options) for cells in frames), strict=True)
        sequences.append(torch.stack(clues if options.slc else [cells.mean(0) for cells in frames]))
    if options.motion and "motion" in video:
        clips = [model.project["motion"](clip.reshape(-1, clip.shape[-1])).mean(0) for clip in video["motion"]]
        sequences.append(torch.stack(clips))
    clues = [tli(model.tli, v, q, options) if options.tli else v.sum(0) for v in sequences]

    def loss_of(scores):
        return (scores[0] - example.target) ** 2 if is_count else scores.logsumexp(0) - scores[example.target]

    scores = decode(model, model.decoder, clues, q, choices)
    loss = loss_of(scores)
    if len(clues) == 2:
        app, mot = (loss_of(decode(model, model.branch_decoders[i], [clues[i]], q, choices)) for i in (0, 1))
        loss = 0.8 * loss + 0.1 * app + 0.1 * mot  # 19
    return scores, loss, masks
