"""The baselines for MSTR: its open-ended model as one writes it from the paper, with stock torch layers, in float32.

    python -m benchmarks.train_plain train WEIGHTS                    # the last line is questions a second
    python -m benchmarks.train_plain evaluate WEIGHTS STORE QUESTIONS
    python -m benchmarks.train_plain ask WEIGHTS VIDEO QUESTION

It trains on one batch that is already on the device, so it pays nothing for data. Words and answers are spelt as
their numbers: "w12 w7", "a3".
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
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

    def forward(self, appearance, motion, words, answers=None):
        _, (last, _) = self.lstm(self.embedding(words))
        q = torch.cat([last[0], last[1]], dim=-1)
        h_app, h_mot = self.tli(self.slc(self.w_app(appearance), q), q), self.tli(self.w_mot(motion), q)
        q = self.w_q(q)
        if answers is None:
            return self.whole(torch.cat([h_app, h_mot, q], dim=-1)).argmax(-1)

        def loss(decoder, *clues):
            return F.cross_entropy(decoder(torch.cat([*clues, q], dim=-1)), answers)

        branches = loss(self.appearance_only, h_app) + loss(self.motion_only, h_mot)
        return 0.8 * loss(self.whole, h_app, h_mot) + 0.1 * branches


def train(weights):
    model = PlainMstr().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    batch = (
        torch.rand(BATCH, SAMPLES, CELLS, CHANNELS, device=DEVICE),
        torch.rand(BATCH, SAMPLES, CHANNELS, device=DEVICE),
        torch.randint(WORDS, (BATCH, QUESTION_LENGTH), device=DEVICE),
        torch.randint(ANSWERS, (BATCH,), device=DEVICE),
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
    # The better of two, so that a disturbance can't flatter framesift.
    print(max(run(200 if DEVICE == "cuda" else 10) for _ in range(2)))
    torch.save(model.state_dict(), weights)


def trained(weights):
    model = PlainMstr().to(DEVICE).eval().requires_grad_(False)
    model.load_state_dict(torch.load(weights, weights_only=True))
    return model


def numbered(questions):
    words = [torch.tensor([int(word[1:]) for word in question.split()]) for question in questions]
    return nn.utils.rnn.pad_sequence(words, batch_first=True).to(DEVICE)


def evaluate(weights, store, table):
    """Each test video is read once."""
    import pyarrow.parquet as pq
    import zarr

    model, group = trained(weights), zarr.open_group(store, mode="r")
    rows = [row for row in pq.read_table(table).to_pylist() if row["split"] == "test"]
    places = {video: place for place, video in enumerate(group["video_id"][:].tolist())}
    appearance, motion = (
        {video: torch.from_numpy(array[places[video]]).float().to(DEVICE) for video in {row["video"] for row in rows}}
        for array in (group["appearance"], group["motion"])
    )
    right = 0
    for batch in (rows[start : start + BATCH] for start in range(0, len(rows), BATCH)):
        a, m = (torch.stack([stream[row["video"]] for row in batch]) for stream in (appearance, motion))
        answers = model(a.flatten(2, 3), m, numbered(row["question"] for row in batch)).tolist()
        right += sum(f"a{answer}" == row["answer"] for answer, row in zip(answers, batch, strict=True))
    print(right / len(rows))


@torch.inference_mode()
def ask(weights, video, question):
    """The plain loop's features, and then the model."""
    from benchmarks.plain_extract import Clips, features, plain_body, resolve_recipe

    recipe = resolve_recipe("mstr", {"appearance_weights": "random", "motion_weights": "random"})
    _, pixels = Clips([video], recipe)[0]
    made = {}
    for name, stream in recipe.streams.items():
        body = plain_body(name, stream, DEVICE)
        made[name] = features(stream, body, pixels[name].to(DEVICE)).float()[None]
    print(trained(weights)(made["appearance"].flatten(2, 3), made["motion"], numbered([question])).item())


if __name__ == "__main__":
    {"train": train, "evaluate": evaluate, "ask": ask}[sys.argv[1]](*sys.argv[2:])
