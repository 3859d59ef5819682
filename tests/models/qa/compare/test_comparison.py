import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from msgspec.structs import replace

from framesift.models import compare, evaluate, open_run, train
from framesift.models.qa.training.workbench import Workbench
from framesift.schemas import FramesiftError, UsageError, open_store
from tests.models.qa.made_up import DEVICES, SMALL, assert_same_weights, make_questions
from tests.stores import write_store

QUESTIONS = make_questions()
BRIEF = SMALL | {"options": {"size": 16}, "epochs": 2}
VARIANTS = {"full": {}, "../w/o motion": {"motion": False}, "TMCF": {"model": "tmcf", "learning_rate": 0.001}}


@pytest.fixture(scope="module")
def original(small_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison") / "runs"
    return folder, compare(small_store, QUESTIONS, folder, VARIANTS, seeds=2, **BRIEF)


@pytest.fixture
def again(original, small_store, tmp_path):
    """Compares in a copy of the finished folder, and also returns the epochs that this took."""
    shutil.copytree(original[0], tmp_path / "runs")

    def call(variants=VARIANTS, questions=QUESTIONS, **changes):
        epochs = []

        def note(variant, now):
            epochs.extend([(variant, now.run.settings.seed, now.epoch)] if now.finished else [])

        settings = BRIEF | {"seeds": 2, "on_progress": note} | changes
        return compare(small_store, questions, tmp_path / "runs", variants, **settings), epochs

    return call


def test_each_run_is_what_train_and_evaluate_give(original, small_store, tmp_path):
    folder, comparison = original
    for row in comparison.variants:
        reports = [evaluate(run, small_store, QUESTIONS) for run in row.runs]
        figures = [report.figure for report in reports]
        assert (row.figure.mean, row.figure.std) == pytest.approx((np.mean(figures), np.std(figures, ddof=1)))
        assert row.by_type["way"].values == [report.by_type["way"] for report in reports]
        assert (comparison.questions, comparison.prior) == (reports[0].questions, reports[0].prior)
        assert all(Path(run).resolve().parents[1] == folder for run in row.runs)
    assert any(row.figure.std for row in comparison.variants)

    for row, changes in ((1, {"options": {"size": 16, "motion": False}}), (2, VARIANTS["TMCF"])):
        alone = train(small_store, QUESTIONS, tmp_path / str(row), seed=1, **BRIEF | changes)
        assert_same_weights(alone, open_run(comparison.variants[row].runs[1]))


def test_finished_runs_are_neither_trained_nor_scored_again(again, original, tmp_path):
    for checkpoint in (tmp_path / "runs").glob("*/*/*.pt"):
        checkpoint.write_bytes(b"never read")
    comparison, epochs = again()
    assert (epochs, comparison.table()) == ([], original[1].table())


def test_only_what_is_new_is_trained(again):
    assert again({"full": {}}, seeds=3)[1] == [("full", 2, 1), ("full", 2, 2)]
    assert again({"full": {"epochs": 3}}, seeds=[1])[1] == [("full", 1, 3)]
    with pytest.raises(FramesiftError, match="has had 3 epochs"):
        again({"full": {}})


def test_changed_test_questions_are_scored_anew(again, original):
    splits = open_run(original[1].variants[0].runs[0]).manifest.splits
    wrong = [replace(q, answer="plaid") if splits[f"clips/{q.video}.mp4"] == "test" else q for q in QUESTIONS]
    comparison, epochs = again(questions=wrong)
    assert (epochs, {row.figure.mean for row in comparison.variants}) == ([], {0})


def test_a_name_does_not_pass_off_a_run_with_other_settings(again):
    with pytest.raises(FramesiftError, match="w/o motion.*motion: False → True"):
        again({"../w/o motion": {}})


def test_stores_with_other_names_and_gaps_share_their_splits(small_store, tmp_path):
    store = open_store(small_store)
    other = write_store(tmp_path / "other", {f"v{n}.avi": {"motion": store[f"v{n}"].motion[:2]} for n in range(5, 40)})
    arguments = (store, QUESTIONS, tmp_path / "runs", {"ours": {}, "theirs": {"store": other}})
    with pytest.raises(FramesiftError, match="10 of 80 questions .*other"):
        compare(*arguments, **BRIEF)

    comparison = compare(*arguments, seeds=1, skip_missing=True, **BRIEF)
    runs = [open_run(row.runs[0]) for row in comparison.variants]
    ours, theirs = ({Path(video).stem: split for video, split in run.manifest.splits.items()} for run in runs)
    assert ours == theirs and len(ours) == 35
    assert (comparison.skipped, [row.bytes_per_video for row in comparison.variants]) == (10, [304, 24])
    assert comparison.variants[0].figure.std is None


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        ({"slx": False}, UsageError, "there is no slx"),
        ({"model": "tmcf", "slc": False}, UsageError, "Wrong option for tmcf"),
        ({"model": "tmcf", "fusion": "cyclic"}, UsageError, "one of amu, add, mcf, tmcf"),
        ({"epochs": "many"}, UsageError, "epochs"),
        ({"appearance": False, "motion": False}, UsageError, "switched on"),
        ({"split_seed": 1}, UsageError, "--split-seed"),
        ({"slc": True}, UsageError, "same as 'first'"),
        ({"store": "/nowhere.zarr"}, FramesiftError, "nowhere.zarr"),
        ({"word_vectors": "/nowhere.txt"}, FramesiftError, "nowhere.txt"),
    ],
    ids=str,
)
def test_a_mistake_in_the_last_variant_stops_the_first(small_store, tmp_path, last, error, message):
    with pytest.raises(error, match=f"Variant 'last': .*{message}"):
        compare(small_store, QUESTIONS, tmp_path / "runs", {"first": {}, "last": last}, **BRIEF)
    assert not (tmp_path / "runs").exists()


def test_differences_are_paired_over_the_mean_of_the_seeds(original, small_store):
    first, second, _ = (comparison := original[1]).variants
    right = [
        np.mean([[p.correct for p in evaluate(run, small_store).predictions] for run in row.runs], 0)
        for row in (first, second)
    ]
    by_video = (right[0] - right[1]).reshape(4, 2).mean(1)
    reach = 3.182 * max(by_video.std(ddof=1) / 2, abs(by_video.mean()) / 4)  # a paired t test on the four videos
    difference = first.differences[second.name]
    assert difference.interval == pytest.approx((by_video.mean() - reach, by_video.mean() + reach), abs=0.002)
    assert first.difference.value == pytest.approx(first.figure.mean - comparison.prior)
    assert first.interval[0] <= first.figure.mean <= first.interval[1]


@pytest.mark.parametrize("device", DEVICES)
def test_two_devices_share_the_runs_and_give_what_one_does(small_store, tmp_path, monkeypatch, device):
    """One device that is listed twice gets two processes, as two GPUs do."""
    variants, settings = {"full": {}, "blind": {"model": "blind"}}, BRIEF | {"seeds": 2, "device": device}
    serial = compare(small_store, QUESTIONS, tmp_path / "serial", variants, **settings)
    monkeypatch.setattr("framesift.models.qa.compare.comparison.resolve_devices", lambda name: [torch.device(name)] * 2)
    monkeypatch.delattr(Workbench, "carry_out")  # so nothing is trained in this process
    epochs, workers = [], set()

    def note(variant, now):
        epochs.extend([(variant, now.run.settings.seed, now.epoch)] if now.finished else [])
        workers.update(child for child in psutil.Process().children() if "compare.workers" in child.cmdline()[-1])

    shared = compare(small_store, QUESTIONS, tmp_path / "shared", variants, on_progress=note, **settings)
    assert sorted(epochs) == sorted(product(variants, (0, 1), (1, 2)))
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)
    assert shared.table() == serial.table()
    for ours, theirs in zip(shared.variants, serial.variants, strict=True):
        for runs in zip(ours.runs, theirs.runs, strict=True):
            assert_same_weights(*map(open_run, runs))


def test_a_process_that_dies_stops_the_comparison(small_store, tmp_path, monkeypatch):
    monkeypatch.setattr("framesift.models.qa.compare.comparison.resolve_devices", lambda _: [torch.device("cpu")] * 2)
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    with pytest.raises(FramesiftError, match="Variant 'full': Its process died"):
        compare(small_store, QUESTIONS, tmp_path, {"full": {}}, **BRIEF)


@pytest.mark.parametrize("variants", [["Blind"], "blind", {"blind": {}}, {"BLIND": {"epochs": 1}}])
def test_a_variant_that_is_named_after_a_model_is_that_model(small_store, tmp_path, variants):
    (row,) = compare(small_store, QUESTIONS, tmp_path, variants, seeds=1, **BRIEF).variants
    assert open_run(row.runs[0]).settings.model == "blind"


def test_numpys_numbers_are_the_same_settings(again):
    sweep = VARIANTS | {"TMCF": {"learning_rate": np.float64(0.001), "size": np.int64(16)}}
    comparison, epochs = again(sweep, seeds=np.arange(2), epochs=np.int64(2))
    assert not epochs and json.loads(json.dumps(comparison.summary()))["seeds"] == [0, 1]
