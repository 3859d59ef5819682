"""The baseline for training speed: MSTR's open-ended model as one writes it from the paper, with stock torch layers.

It runs in float32 on one batch that is already on the device, so it pays nothing for data.
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

SIZE, HEADS, CHANNELS, SAMPLES, CELLS = 512, 8, 2048, 8, 16
ANSWERS, WORDS, BATCH, QUESTION_LENGTH = 1852, 4000, 32, 12


def attention():
    return nn.MultiheadAttention(SIZE, HEADS, dropout=0.1, batch_first=True)


def beside(x, q):
    return torch.cat([x, q.expand_as(x)], dim=-1)


class PlainMstr(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 300)
        self.lstm = nn.LSTM(300, SIZE // 2, batch_first=True, bidirectional=True)
        self.w_app, self.w_mot = nn.Linear(CHANNELS, SIZE), nn.Linear(CHANNELS, SIZE)
        self.w1, self.w3, self.w4, self.w5 = (nn.Linear(2 * SIZE, SIZE) for _ in range(4))
        self.w2, self.w_q = nn.Linear(SIZE, 1), nn.Linear(SIZE, SIZE)
        self.w_i = nn.ModuleList(nn.Linear(2 * SIZE, SIZE) for _ in range(SAMPLES))
        self.over_cells, self.among_samples, self.over_samples = attention(), attention(), attention()
        self.whole, self.appearance_only, self.motion_only = (
            nn.Sequential(nn.Linear(parts * SIZE, SIZE), nn.ELU(), nn.Linear(SIZE, ANSWERS)) for parts in (3, 2, 2)
        )

    def summarise(self, h, attend, fuse):
        supplemented = h.sum(dim=1, keepdim=True)
        attended, _ = attend(supplemented, h, h, need_weights=False)
        return F.elu(fuse(beside(attended, supplemented))).squeeze(1)

    def slc(self, v, q):
        v, q = v.flatten(0, 1), q.repeat_interleave(SAMPLES, dim=0).unsqueeze(1)
        mask = torch.softmax(self.w2(F.elu(self.w1(beside(v, q)))), dim=1)
        h = F.elu(self.w3(beside(mask * v, q)))
        return self.summarise(h, self.over_cells, self.w4).view(-1, SAMPLES, SIZE)

    def tli(self, v, q):
        v, _ = self.among_samples(v, v, v, need_weights=False)
        h = torch.stack([F.elu(self.w_i[i](beside(v[:, i], q))) for i in range(SAMPLES)], dim=1)
        return self.summarise(h, self.over_samples, self.w5)

    def forward(self, appearance, motion, words, answers):
        _, (last, _) = self.lstm(self.embedding(words))
        q = torch.cat([last[0], last[1]], dim=-1)
        h_app, h_mot = self.tli(self.slc(self.w_app(appearance), q), q), self.tli(self.w_mot(motion), q)
        q = self.w_q(q)

        def loss(decoder, *clues):
            return F.cross_entropy(decoder(torch.cat([*clues, q], dim=-1)), answers)

        branches = loss(self.appearance_only, h_app) + loss(self.motion_only, h_mot)
        return 0.8 * loss(self.whole, h_app, h_mot) + 0.1 * branches


def questions_per_second(device, steps):
    model = PlainMstr().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    batch = (
        torch.rand(BATCH, SAMPLES, CELLS, CHANNELS, device=device),
        torch.rand(BATCH, SAMPLES, CHANNELS, device=device),
        torch.randint(WORDS, (BATCH, QUESTION_LENGTH), device=device),
        torch.randint(ANSWERS, (BATCH,), device=device),
    )

    def run(count):
        started = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            loss = model(*batch)
            loss.backward()
            optimizer.step()
            loss.item()
        return BATCH * count / (time.perf_counter() - started)

    run(3)
    return run(steps)
