"""The baseline for TMCF and for `compare`: one script that trains variants over seeds and prints their table.

    python -m benchmarks.train_plain_tmcf STORE QUESTIONS.parquet OUT_DIR EPOCHS SEEDS FUSION...

It is written as one would from the papers, with stock layers and no framesift, but not naively: features are
in memory as float32, batches are bucketed by length, and cyclic fusion goes through the FFT. Each epoch's
questions a second go to standard error.
"""

import random
import statistics
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
import zarr
from torch import nn

WORD_SIZE, SIZE, BATCH, BUCKETS = 300, 256, 64, 5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def cyclic(x, y):
    product = torch.fft.irfft(torch.fft.rfft(x).conj() * torch.fft.rfft(y), SIZE) / SIZE
    return F.normalize(product, dim=-1) * SIZE**0.5


def attend(x, rows):
    return torch.softmax(torch.bmm(x.unsqueeze(1), rows.transpose(1, 2)), dim=-1)


class PlainTmcf(nn.Module):
    def __init__(self, channels, words, answers, fusion):
        super().__init__()
        self.fusion, self.embedding = fusion, nn.Embedding(words, WORD_SIZE)
        self.w_app, self.w_mot = nn.Linear(channels, SIZE), nn.Linear(channels, SIZE)
        self.question_lstm, self.memory_lstm = nn.LSTMCell(WORD_SIZE, WORD_SIZE), nn.LSTMCell(SIZE, SIZE)
        self.p = nn.Sequential(nn.Linear(WORD_SIZE, SIZE), nn.Tanh())
        self.g = nn.Sequential(nn.Linear(WORD_SIZE, 2), nn.Softmax(-1))
        self.c, self.x = nn.Parameter(torch.ones(SIZE)), nn.Parameter(torch.zeros(SIZE))
        self.w_q, self.w_a = nn.Linear(WORD_SIZE, SIZE, bias=False), nn.Linear(SIZE, SIZE, bias=False)
        self.w_s = nn.Linear(SIZE, answers)

    def forward(self, appearance, motion, words):
        a, m = torch.tanh(self.w_app(appearance)), torch.tanh(self.w_mot(motion))

        def fuse(gate, over_a, over_m):
            return gate[:, :1] * torch.bmm(over_a, a).squeeze(1) + gate[:, 1:] * torch.bmm(over_m, m).squeeze(1)

        question, memory, v, states = None, None, 0, []
        for e in self.embedding(words).unbind(1):
            question, word = self.question_lstm(e, question), self.p(e)
            a1, m1 = attend(word, a), attend(word, m)
            memory = self.memory_lstm(fuse(self.g(e), a1, m1) + v + self.p(question[0]), memory)
            v = fuse(self.g(question[0]), (a1 + attend(memory[0], a)) / 2, (m1 + attend(memory[0], m)) / 2)
            states.append(torch.cat([question[1], memory[1], v], dim=1))
        last = torch.stack(states, dim=1)[torch.arange(len(words)), (words > 0).sum(1) - 1]
        c_q, c_a, v = last.split([WORD_SIZE, SIZE, SIZE], dim=1)
        v_q, v_a, v_o = self.w_q(c_q), self.w_a(c_a), torch.tanh(self.c * v + self.x)
        if self.fusion == "add":
            return self.w_s(v_q + v_a + v_o)
        return self.w_s(cyclic(v_q, v_a * v_o) * cyclic(v_a, v_q * v_o) * cyclic(v_o, v_q * v_a))


class Data:
    def __init__(self, store, table):
        group, rows = zarr.open_group(store, mode="r"), pq.read_table(table).to_pylist()
        self.streams = [torch.from_numpy(group[name][:]).float().to(DEVICE) for name in ("appearance", "motion")]
        videos = {video: row for row, video in enumerate(group["video_id"][:].tolist())}
        self.words, self.answers, self.splits = {"<padding>": 0, "<unknown>": 1}, {}, {}
        for row in (row for row in rows if row["split"] == "train"):
            self.answers.setdefault(row["answer"], len(self.answers))
            for word in row["question"].split():
                self.words.setdefault(word, len(self.words))
        for row in rows:
            words = torch.tensor([self.words.get(word, 1) for word in row["question"].split()])
            example = (videos[row["video"]], words, self.answers.get(row["answer"], -1))
            self.splits.setdefault(row["split"], []).append(example)

    def batches(self, split):
        examples = sorted(self.splits[split], key=lambda example: len(example[1]))
        groups, count = [], len(examples)
        for bucket in [examples[i * count // BUCKETS : (i + 1) * count // BUCKETS] for i in range(BUCKETS)]:
            random.shuffle(bucket)
            groups += [bucket[start : start + BATCH] for start in range(0, len(bucket), BATCH)]
        random.shuffle(groups)
        for group in groups:
            videos, words, answers = zip(*group, strict=True)
            rows, words = torch.tensor(videos, device=DEVICE), nn.utils.rnn.pad_sequence(words, batch_first=True)
            features = [stream.index_select(0, rows) for stream in self.streams]
            yield (*features, words.to(DEVICE)), torch.tensor(answers, device=DEVICE)


@torch.no_grad()
def accuracy(model, data, split):
    right = sum((model(*inputs).argmax(1) == answers).sum().item() for inputs, answers in data.batches(split))
    return right / len(data.splits[split])


def fit(data, fusion, seed, epochs, file):
    """Keeps the epoch that validates best, and returns its test accuracy."""
    random.seed(seed)
    torch.manual_seed(seed)
    model = PlainTmcf(data.streams[0].shape[-1], len(data.words), len(data.answers), fusion).to(DEVICE)
    optimizer, best = torch.optim.Adam(model.parameters(), lr=1e-3), -1
    for _ in range(epochs):
        started = time.perf_counter()
        for inputs, answers in data.batches("train"):
            optimizer.zero_grad()
            F.cross_entropy(model(*inputs), answers).backward()
            optimizer.step()
        if (figure := accuracy(model, data, "val")) > best:
            best = figure
            torch.save(model.state_dict(), file)
        print(len(data.splits["train"]) / (time.perf_counter() - started), file=sys.stderr)
    model.load_state_dict(torch.load(file, weights_only=True))
    return accuracy(model, data, "test")


def main():
    store, table, out, epochs, seeds, *fusions = sys.argv[1:]
    data = Data(store, table)
    Path(out).mkdir(parents=True)
    for fusion in fusions:
        figures = [fit(data, fusion, s, int(epochs), Path(out, f"{fusion}-{s}.pt")) for s in range(int(seeds))]
        print(f"{fusion}: {statistics.mean(figures):.1%} ± {statistics.pstdev(figures):.1%}")


if __name__ == "__main__":
    main()
