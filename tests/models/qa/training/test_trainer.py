import json
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from msgspec.structs import replace
from PIL import Image

from framesift.models import evaluate, open_run, train
from framesift.models.qa import settings as run_settings
from framesift.models.qa.data import feature_source
from framesift.models.qa.data.batches import Example, encode, load, shuffled
from framesift.models.qa.nets.model import Output, Problem, QaModel
from framesift.models.qa.nets.text import TextEncoder
from framesift.models.qa.training.backpropagation import Backpropagation
from framesift.models.qa.training.curves import draw_curves
from framesift.models.qa.training.lock import sole_writer
from framesift.schemas import FramesiftError, UsageError, open_store
from framesift.schemas.io.folder import Folder
from framesift.schemas.questions import Question
from tests import stores
from tests.models.qa.made_up import (
    DEVICES,
    SMALL,
    assert_same_weights,
    make_questions,
    make_store,
    needs_gpu,
    weights,
)

pytestmark = pytest.mark.usefixtures("brief_prior")

QUESTIONS = make_questions()
VERSION_1 = Path(__file__).with_name("run_version_1")


def without_times(run):
    return [replace(epoch, seconds=0) for epoch in open_run(run.folder.url).history]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("task", "perfect"), [("open", 1), ("choice", 1), ("count", 0)])
def test_each_task_is_learned(small_store, tmp_path, task, perfect, device):
    longer = {"epochs": 12, "halve_every": 8, "learning_rate": 0.003, "options": {"size": 32}}
    run = train(small_store, make_questions(task) * 3, tmp_path, device=device, **SMALL | longer)
    report = evaluate(run, small_store, make_questions(task), device=device)
    assert report.figure == perfect != report.prior


def test_a_run_holds_its_history_and_its_best_epoch(small_run):
    history, folder = open_run(small_run.folder.url).history, Path(small_run.folder.url)
    assert [epoch.learning_rate for epoch in history] == [0.01] * 5 + [0.005] * 5 + [0.0025] * 2
    best = history[torch.load(folder / "best.pt", weights_only=True)["epoch"] - 1]
    assert best.val_figure == max(epoch.val_figure for epoch in history)


def test_a_run_holds_its_curves(small_store, tmp_path, monkeypatch):
    monkeypatch.setattr("framesift.models.qa.training.trainer.draw_curves", draw_curves)
    train(small_store, QUESTIONS, tmp_path, epochs=2, **SMALL)
    assert Image.open(tmp_path / "curves.png").width > 500


def test_the_best_checkpoint_is_not_the_last(small_store, tmp_path):
    """Validation answers contradict the training ones, so learning makes the figure worse."""
    questions = [
        replace(q, split="train") if i < 30 else replace(q, split="val", answer=str(4 - int(q.answer)))
        for i, q in enumerate(make_questions("count"))
    ]
    questions *= 4
    run = train(small_store, questions, tmp_path, epochs=30, patience=8, **SMALL)
    best = run.best_of(run.history)
    assert len(run.history) == best.epoch + 8
    assert evaluate(run, small_store, questions, split="val").figure == best.val_figure < run.history[-1].val_figure


@pytest.mark.parametrize("device", DEVICES)
def test_the_seed_decides_the_weights_but_not_the_splits(small_store, tmp_path, device):
    state = torch.get_rng_state()
    a, b, c = (
        train(small_store, QUESTIONS, tmp_path / name, epochs=1, seed=seed, device=device, **SMALL)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert_same_weights(a, b)
    assert not torch.equal(weights(a)["w_q.weight"], weights(c)["w_q.weight"])
    assert a.manifest.splits == c.manifest.splits
    assert torch.equal(torch.get_rng_state(), state)


KILLED = """
import os, signal, sys
from framesift.models import train
from tests import stores
from tests.models.qa.made_up import SMALL, make_questions

def kill(now):
    if (now.epoch, now.step) == (4, 2):
        os.kill(os.getpid(), signal.SIGKILL)

train(sys.argv[1], make_questions(), sys.argv[2], epochs=7, device=sys.argv[3], on_progress=kill, **SMALL)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_killed_run_resumes_to_the_same_bits(small_store, tmp_path, device):
    command = [sys.executable, "-c", KILLED, small_store, tmp_path / "killed", device]
    assert subprocess.run(command, cwd=Path(__file__).parents[4]).returncode == -signal.SIGKILL
    seen = []
    resumed = train(small_store, QUESTIONS, tmp_path / "killed", device=device, on_progress=seen.append)
    unbroken = train(small_store, QUESTIONS, tmp_path / "unbroken", epochs=7, device=device, **SMALL)
    assert seen[0].epoch in (3, 4)
    assert without_times(resumed) == without_times(unbroken)
    for checkpoint in ("best.pt", "last.pt"):
        assert_same_weights(resumed, unbroken, checkpoint)


@pytest.fixture(scope="module")
def unbroken(small_store, tmp_path_factory):
    return train(small_store, QUESTIONS, tmp_path_factory.mktemp("unbroken"), epochs=2, **SMALL)


@pytest.mark.parametrize("failing_write", range(1, 9))
def test_a_failure_at_any_write_loses_nothing(small_store, unbroken, tmp_path, monkeypatch, failing_write):
    real_write, writes = Folder.write, []

    def write(folder, name, data):
        writes.append(name)
        if len(writes) >= failing_write:
            raise OSError("the disk is full")
        real_write(folder, name, data)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is full"):
        patch.setattr(Folder, "write", write)
        train(small_store, QUESTIONS, tmp_path / "run", epochs=2, **SMALL)
    resumed = train(small_store, QUESTIONS, tmp_path / "run", epochs=2, **SMALL)
    assert without_times(resumed) == without_times(unbroken)
    assert_same_weights(resumed, unbroken, "best.pt")


def test_a_finished_run_is_not_repeated_but_can_be_extended(small_store, tmp_path):
    train(small_store, QUESTIONS, tmp_path / "run", epochs=2, **SMALL)
    seen = []
    assert len(train(small_store, QUESTIONS, tmp_path / "run", on_progress=seen.append).history) == 2
    assert not seen
    extended = train(small_store, QUESTIONS, tmp_path / "run", epochs=3)
    assert_same_weights(extended, train(small_store, QUESTIONS, tmp_path / "three", epochs=3, **SMALL))


@pytest.mark.parametrize("device", DEVICES)
def test_where_features_are_kept_changes_no_weight(small_store, tmp_path, device):
    kept, *others = (
        train(small_store, QUESTIONS, tmp_path / place, epochs=2, features=place, device=device, **SMALL)
        for place in ("device", "memory", "stream")
    )
    for other in others:
        assert_same_weights(kept, other)


def test_features_stream_when_they_do_not_fit(small_store, small_run, monkeypatch):
    store, model = open_store(small_store), small_run.new_model()
    assert feature_source.FeatureSource(store, list(store), model, torch.device("cpu")).place == "memory"
    monkeypatch.setattr("framesift.models.qa.data.memory.usable_memory", lambda: 1000)
    assert feature_source.FeatureSource(store, list(store), model, torch.device("cpu")).kept is None


def test_store_and_run_may_be_urls(tmp_path):
    store = make_store(f"memory://{tmp_path.name}/store")
    run = train(store, QUESTIONS, f"memory://{tmp_path.name}/run", epochs=1, features="stream", **SMALL)
    assert evaluate(run.folder.url, store, QUESTIONS, split="val").figure == run.history[0].val_figure


@needs_gpu
def test_graphs_give_the_gradients_of_plain_backpropagation(small_run, small_store):
    device, store = torch.device("cuda", 0), open_store(small_store)
    run = type(small_run)(small_run.folder, small_run.manifest)
    run.settings = replace(run.settings, options=run.settings.options | {"dropout": 0.0})
    graphed, plain = run.new_model().to(device), run.new_model().to(device)
    plain.load_state_dict(graphed.state_dict())
    examples = encode([replace(q, video=store.resolve(q.video)) for q in QUESTIONS], plain)
    groups = [examples[0:16:2], examples[1:17:2], examples[20:36:2], examples[:3], examples[21:37:2]]
    backpropagate = Backpropagation(graphed, device, "fp32")
    for batch in load(groups, feature_source.FeatureSource(store, list(store), graphed, device), few_shapes=True):
        plain.zero_grad()
        loss = plain(batch).loss
        loss.backward()
        torch.testing.assert_close(backpropagate(batch), loss.detach())
        torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (graphed, plain)))
    assert len(backpropagate.recordings) == 3


def test_bfloat16_learns_too(small_store, tmp_path, monkeypatch):
    monkeypatch.setattr("framesift.models.qa.training.backpropagation.has_fast_bfloat16", lambda device: True)
    run = train(small_store, QUESTIONS * 3, tmp_path, epochs=10, device="cpu", **SMALL)
    assert run.best_of(run.history).val_figure == 1


class MeanModel(QaModel):
    class Options(msgspec.Struct, forbid_unknown_fields=True):
        bias: bool = True

    defaults = {"epochs": 50, "batch_size": 8, "learning_rate": 0.1, "patience": 2, "length_buckets": 2}  # noqa: RUF012

    def __init__(self, problem, options, embedding):
        super().__init__(problem, options, embedding)
        self.streams = ["appearance"]
        self.out = torch.nn.Linear(problem.streams["appearance"].shape[-1], problem.task.outputs, options.bias)

    def forward(self, batch):
        scores = self.out(batch.for_each_question(batch.features["appearance"].float().mean((1, 2, 3))))
        return Output(scores, self.task.loss(scores, batch.target))


def test_another_model_needs_only_its_name_in_the_list(small_store, tmp_path, monkeypatch):
    monkeypatch.setitem(run_settings.MODELS, "mean", f"{__name__}:MeanModel")
    questions = [question for question in QUESTIONS if question.type == "colour"]
    run = train(small_store, questions, tmp_path, model="mean", options={"bias": False}, word_vectors="none", epochs=5)
    assert (run.settings.patience, run.settings.options) == (2, {"bias": False})
    assert evaluate(tmp_path, small_store, questions).figure == 1


class Letters(TextEncoder):
    size = 26

    def tokens(self, text):
        return [ord(letter) - ord("a") + 1 for letter in text.lower() if letter.isalpha()]

    def forward(self, tokens):
        return torch.nn.functional.one_hot(tokens, self.size + 1)[..., 1:].float()


@pytest.mark.parametrize("model", ["mstr", "tmcf"])
def test_a_model_reads_with_the_text_encoder_that_it_is_given(small_store, small_run, model):
    store, kind = open_store(small_store), run_settings.model_class(model)
    network = kind(Problem(small_run.task, 4, store.recipe.streams), kind.Options(size=8), Letters())
    examples = encode([Question("clips/v0.mp4", text, "red") for text in ("A cab?", "Ac ab!", "A bac?")], network)
    features = feature_source.FeatureSource(store, list(store), network, torch.device("cpu"))
    first, same_letters, other_letters = network.eval()(next(load([examples], features))).scores
    torch.testing.assert_close(first, same_letters)
    assert not torch.equal(first, other_letters)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=60), st.integers(1, 9), st.integers(1, 6))
def test_an_epoch_has_each_question_once(lengths, size, buckets):
    examples = [Example(str(i), [2] * length, [], 0) for i, length in enumerate(lengths)]
    groups = shuffled(examples, size, buckets, np.random.default_rng(0))
    assert sorted(example for group in groups for example in group) == sorted(examples)
    assert all(1 <= len(group) <= size for group in groups)


def test_length_buckets_keep_short_and_long_questions_apart():
    examples = [Example("v", [2] * length, [], 0) for length in (3, 20) * 12]

    def lengths_in_a_group(buckets):
        return max(len({len(e.words) for e in g}) for g in shuffled(examples, 4, buckets, np.random.default_rng(0)))

    assert (lengths_in_a_group(1), lengths_in_a_group(2)) == (2, 1)


def test_vocabularies_come_from_training_rows_only(small_store, tmp_path):
    held_out = [Question("v38", "Zebra?", "violet", split="val"), Question("v39", "Yak?", "ochre", split="test")]
    run = train(small_store, QUESTIONS[:60] + held_out, tmp_path, epochs=1, max_answers=2, **SMALL)
    assert not {"zebra", "yak"} & set(run.manifest.words)
    assert run.task.answers == ["left", "right"]
    assert run.history[0].val_figure == 0


def test_two_names_for_a_video_stay_in_one_split(small_store, tmp_path):
    questions = [replace(q, video=f".\\clips\\{q.video}.mp4") if q.type == "way" else q for q in QUESTIONS]
    run = train(small_store, questions, tmp_path, epochs=1, **SMALL)
    assert set(run.manifest.splits) == set(open_store(small_store))


def test_missing_videos_stop_the_run_unless_skipped(small_store, tmp_path):
    questions = [*QUESTIONS, Question("ghost", "What colour is it?", "red")]
    with pytest.raises(FramesiftError, match=r"(?s)1 of 81 questions.*ghost.*--skip-missing"):
        train(small_store, questions, tmp_path / "run", epochs=1, **SMALL)
    assert not (tmp_path / "run").exists()
    run = train(small_store, questions, tmp_path / "run", epochs=1, skip_missing=True, **SMALL)
    assert run.manifest.counts == {"train": 64, "val": 8, "test": 8, "skipped": 1}


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"epochs": 0}, "epochs: expected int >= 1"),
        ({"epoks": 3}, "there is no epoks"),
        ({"model": "gpt"}, "Choose from mstr"),
        ({"options": {"slx": False}}, "there is no slx. Its options are size"),
        ({"options": {"size": 100}}, "multiple of heads"),
        ({"task": "choice"}, "only of open"),
        ({"precision": "int4"}, "auto or fp32"),
        ({"features": "disk"}, "Choose from auto"),
    ],
    ids=str,
)
def test_wrong_settings_are_named_and_leave_no_run(small_store, tmp_path, wrong, message):
    with pytest.raises(UsageError, match=message):
        train(small_store, QUESTIONS, tmp_path, **SMALL | wrong)
    assert not (tmp_path / "run.json").exists()


def test_a_run_resumes_only_as_it_began(small_run, small_store, tmp_path):
    run = shutil.copytree(small_run.folder.url, tmp_path / "run")
    with pytest.raises(FramesiftError, match="slc: True → False; seed: 0 → 5"):
        train(small_store, QUESTIONS, run, seed=5, options={"slc": False})
    with pytest.raises(FramesiftError, match="other questions"):
        train(small_store, [replace(q, answer="red") for q in QUESTIONS], run)
    with pytest.raises(FramesiftError, match="samples: 4 → 2"):
        train(make_store(tmp_path / "other", samples=2), QUESTIONS, run)
    (run / "last.pt").unlink()
    with pytest.raises(FramesiftError, match=r"without its last\.pt"):
        train(small_store, QUESTIONS, run)
    assert_same_weights(open_run(run), small_run, "best.pt")


def test_other_folders_and_other_trainers_are_left_alone(small_store, tmp_path):
    with pytest.raises(FramesiftError, match="is not a run"):
        train(small_store, QUESTIONS, small_store, **SMALL)
    with sole_writer(Folder(tmp_path)), pytest.raises(FramesiftError, match="Another process"):
        train(small_store, QUESTIONS, tmp_path, **SMALL)


def test_a_loss_that_is_not_finite_is_never_saved(small_store, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("what 3e38 -3e38\n")
    with pytest.raises(FramesiftError, match="stopped being finite"):
        train(small_store, QUESTIONS, tmp_path / "run", **SMALL | {"word_vectors": vectors})
    assert not {"best.pt", "last.pt"} & {path.name for path in (tmp_path / "run").iterdir()}
    assert train(small_store, QUESTIONS, tmp_path / "run", epochs=1, **SMALL).history  # corrected in place


def test_evaluating_on_the_way_does_not_change_the_final_score(small_store, tmp_path):
    early = []

    def peek(now):
        if (now.epoch, now.finished is not None) == (2, True):
            early.append(evaluate(now.run, small_store, QUESTIONS).predictions)

    run = train(small_store, QUESTIONS, tmp_path, epochs=5, on_progress=peek, **SMALL)
    final = evaluate(run, small_store, QUESTIONS).predictions
    assert final == evaluate(tmp_path, small_store, QUESTIONS).predictions != early[0]


def test_a_history_that_a_spreadsheet_saved_is_named_and_written_anew(small_run, small_store, tmp_path):
    run = shutil.copytree(small_run.folder.url, tmp_path / "run")
    (run / "history.csv").write_text((run / "history.csv").read_text().replace(",", ";"))
    with pytest.raises(FramesiftError, match=r"history\.csv is damaged. Run `framesift train`"):
        _ = open_run(run).history
    train(small_store, QUESTIONS, run)
    assert open_run(run).history == small_run.history


def test_a_flipped_bit_in_a_checkpoint_is_noticed(small_run, small_store, tmp_path):
    run = shutil.copytree(small_run.folder.url, tmp_path / "run")
    data = bytearray((run / "best.pt").read_bytes())
    data[len(data) // 2] ^= 1
    (run / "best.pt").write_bytes(data)
    with pytest.raises(FramesiftError, match=r"best\.pt is damaged"):
        evaluate(run, small_store, QUESTIONS)


def test_a_version_1_run_still_answers_and_resumes(tmp_path, monkeypatch):
    # Its videos are all copies of one file, which new splits would keep together.
    monkeypatch.setattr(stores, "stored", partial(stores.stored, content_hash="hash"))
    small_store = make_store(tmp_path / "store")
    run = shutil.copytree(VERSION_1, tmp_path / "run")
    expected = [json.loads(line) for line in (run / "predictions.jsonl").read_text().splitlines()]
    predictions = evaluate(run, small_store, QUESTIONS, device="cpu").predictions
    assert [p.prediction for p in predictions] == [row["prediction"] for row in expected]
    assert [p.probability for p in predictions] == pytest.approx([row["probability"] for row in expected], abs=1e-4)
    assert len(train(small_store, QUESTIONS, run, epochs=9).history) == 9


def test_a_newer_run_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"framesift_run_format": 99}')
    with pytest.raises(FramesiftError, match="Upgrade framesift"):
        open_run(tmp_path)


@pytest.mark.parametrize("where", ["framesift.models.qa.nets.mstr.Mstr.forward", "torch.load"])
def test_a_lack_of_host_memory_gets_a_message(small_run, small_store, tmp_path, monkeypatch, where):
    run = shutil.copytree(small_run.folder.url, tmp_path / "run")
    monkeypatch.setattr(where, lambda *arguments, **options: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(FramesiftError, match="ran out of memory. Try --features stream"):
        train(small_store, QUESTIONS, run, epochs=13, device="cpu")
    with pytest.raises(FramesiftError, match="ran out of memory"):
        evaluate(run, small_store, device="cpu")
