import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_map_only

from framesift.models import answer, evaluate, train
from framesift.models.qa.data.batches import Example
from framesift.models.qa.data.feature_source import FeatureSource
from framesift.models.qa.nets.cyclic import circulant_product, triple_fusion
from framesift.models.qa.nets.model import Problem
from framesift.models.qa.nets.tmcf import Tmcf, TmcfOptions
from framesift.models.qa.settings import resolve_settings
from framesift.schemas import UsageError, open_store
from tests.models.qa.made_up import DEVICES, SMALL_TMCF, assert_same_weights, make_questions
from tests.models.qa.nets import paper_tmcf
from tests.models.qa.nets.test_mstr import (
    GRID,
    TASKS,
    assert_each_is_predicted_as_if_alone,
    batch_of,
    embedding,
    examples,
)
from tests.stores import recipe_for

pytestmark = pytest.mark.usefixtures("brief_prior")


def build(task="open", shapes=GRID, samples=3, **options):
    """The model, and some videos as stored and as the model condenses them."""
    torch.manual_seed(0)
    problem = Problem(TASKS[task], samples, recipe_for(shapes, samples).streams)
    model = Tmcf(problem, TmcfOptions(**{"size": 8} | options), embedding()).double()
    with torch.no_grad():
        for parameter in model.parameters():  # large enough that no softmax is flat and no term is negligible
            parameter.normal_(std=0.6)
    stored = {v: {name: torch.randn(samples, *shape).double() for name, shape in shapes.items()} for v in "xyz"}
    condensed = {v: {name: model.condense(x[None])[0] for name, x in each.items()} for v, each in stored.items()}
    model.adapt({name: 2 * values[None] + 1 for name, values in condensed["z"].items()})
    return model, stored, condensed


@pytest.mark.parametrize("size", [2, 7, 8, 256])
def test_the_fft_gives_the_product_with_a_circulant_matrix(size):
    rows, vectors = torch.randn(2, 3, size, dtype=torch.float64)
    expected = [paper_tmcf.circulant(row) @ vector / size for row, vector in zip(rows, vectors, strict=True)]
    torch.testing.assert_close(circulant_product(rows, vectors), torch.stack(expected))


def test_a_circulant_matrix_rolls_to_the_right():
    columns = 3 * circulant_product(torch.tensor([1.0, 2, 3]), torch.eye(3))
    torch.testing.assert_close(columns.T, torch.tensor([[1.0, 2, 3], [3, 1, 2], [2, 3, 1]]))


def test_fusion_neither_underflows_nor_divides_by_zero():
    three = torch.randn(3, 256, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(triple_fusion(*three / 1000), triple_fusion(*three), rtol=1e-3, atol=1e-4)
    zeros = torch.zeros(3, 256, requires_grad=True)
    triple_fusion(*zeros).sum().backward()
    assert zeros.grad.isfinite().all()


@pytest.mark.parametrize(
    "case",
    [
        *({"task": task} for task in TASKS),
        *({"fusion": fusion, "samb": False} for fusion in ("amu", "add", "mcf", "tmcf")),
        {"samb": False, "balance": 2},
        {"fusion": "amu", "task": "choice"},
        {"weight_penalty": 0.01, "gate_penalty": 0.5},
        {"appearance": False},
        {"samples": 1, "size": 7},
        {"shapes": {"appearance": (4, 7), "motion": (2, 5)}},
        {"shapes": {"appearance": (7,)}, "gate_penalty": 0.5},
        {"shapes": {"appearance": (7,), "depth": (2, 2, 3), "train": (4,)}, "task": "choice"},
    ],
    ids=str,
)
def test_scores_attention_loss_and_gradients_match_the_equations(case):
    model, stored, condensed = build(**case)
    task = case.get("task")
    choices = [[[2, 3], [4]], [[5], [6, 7, 8], [9]], [[2], [3]]] if task == "choice" else [[], [], []]
    rows = [Example(*row) for row in zip("xyx", ([2, 3, 4, 5, 6], [7], [8, 1, 9]), choices, (1, 2, 0), strict=True)]
    expected = [paper_tmcf.forward(model, stored[row.video], row, task == "count") for row in rows]
    expected_loss = sum(loss for _, loss, _ in expected) / len(rows)

    loss = model.train()(batch_of(rows, condensed)).loss
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    gradients = [torch.autograd.grad(value, list(model.parameters())) for value in (loss, expected_loss)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)

    output = model.eval()(batch_of(rows, condensed))
    attention = torch.stack([output.attention[name].weights for name in model.streams], 2)
    for row, (scores, _, looks) in enumerate(expected):
        torch.testing.assert_close(output.scores[row, : len(scores)], scores)
        torch.testing.assert_close(attention[row, : len(looks)], looks)


@settings(max_examples=25)
@given(st.lists(examples, min_size=2, max_size=5), st.booleans(), st.sampled_from(["open", "choice"]))
@torch.no_grad()
def test_padding_and_batch_mates_change_no_prediction(rows, few_shapes, task):
    model, _, videos = build(task)
    assert_each_is_predicted_as_if_alone(model, rows, videos, few_shapes)


def test_samb_starts_as_the_identity_and_a_fixed_balance_does_something():
    problem, (_, _, videos) = Problem(TASKS["open"], 3, recipe_for(GRID).streams), build()
    scores = []
    for options in ({}, {"samb": False}, {"samb": False, "balance": 2}):
        torch.manual_seed(0)
        model = Tmcf(problem, TmcfOptions(**options), embedding()).double()
        scores.append(model(batch_of([Example("x", [2], [], 0)], videos)).scores)
    torch.testing.assert_close(scores[0], scores[1])
    assert (scores[1] - scores[2]).abs().max() > 0.01


def test_the_defaults_are_section_4_2():
    paper = {"epochs": 30, "batch_size": 64, "learning_rate": 1e-3, "patience": 10, "length_buckets": 5}
    whole = {"halve_every": 0, "size": 256, "fusion": "tmcf", "samb": True}
    assert resolve_settings({"model": "tmcf"}).flat().items() >= (paper | whole).items()


def test_options_that_contradict_are_refused():
    with pytest.raises(UsageError, match="add samb=false"):
        resolve_settings({"model": "tmcf", "options": {"balance": "2"}})
    with pytest.raises(UsageError, match="The store has motion"):
        build(shapes={"motion": (5,)}, motion=False)


@pytest.mark.parametrize(("task", "fusion"), [("open", "tmcf"), ("choice", "mcf"), ("count", "amu")])
def test_a_step_reads_no_value_on_the_host(task, fusion):
    """A CUDA graph can't record such a read. Fake tensors have no values, so they refuse it without a GPU."""
    model, _, videos = build(task, fusion=fusion, weight_penalty=0.1, gate_penalty=0.1)
    batch = batch_of([Example(video, [2, 3], [[4], [5, 6]], 1) for video in "xx"], videos, few_shapes=True)
    with FakeTensorMode(allow_non_fake_inputs=True) as fake:
        loss = model(tree_map_only(torch.Tensor, fake.from_tensor, batch)).loss
        assert all(isinstance(each, FakeTensor) for each in torch.autograd.grad(loss, list(model.parameters())))


def test_under_autocast_only_the_video_is_rounded():
    model, _, videos = build("open")
    batch = batch_of([Example(video, [2, 3, 4], [], 1) for video in "xyz"], videos)
    exact = model.float()(batch).scores
    with torch.autocast("cpu", torch.bfloat16):
        output = model(batch)
    output.loss.backward()
    assert output.scores.dtype == torch.float32
    assert 0 < (output.scores - exact).abs().max() < 0.05 * exact.abs().max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("task", "perfect"), [("open", 1), ("choice", 1), ("count", 0)])
def test_each_task_is_learned(small_store, tmp_path, task, perfect, device):
    run = train(small_store, make_questions(task), tmp_path, epochs=8, device=device, **SMALL_TMCF)
    report = evaluate(run, small_store, make_questions(task), device=device)
    assert report.figure == perfect != report.prior


def test_a_grid_is_pooled_as_it_is_read_wherever_it_is_kept(small_store, tmp_path):
    store, questions = open_store(small_store), make_questions()
    kept = train(store, questions, tmp_path / "kept", epochs=2, **SMALL_TMCF)
    for epochs in (1, 2):
        resumed = train(store, questions, tmp_path / "streamed", epochs=epochs, features="stream", **SMALL_TMCF)
    assert_same_weights(kept, resumed)

    features = FeatureSource(store, list(store), kept.new_model(), torch.device("cpu"))
    expected = torch.tensor(store["v7"].appearance).float().mean((1, 2))
    torch.testing.assert_close(features.take(["clips/v7.mp4"])["appearance"][0], expected.half())

    attention = answer(kept, store["v7"], "What colour is it?").attention
    assert {name: dims for name, (dims, _) in attention.items()} == dict.fromkeys(GRID, ("word", "sample"))
    torch.testing.assert_close(sum(weights.sum(1) for _, weights in attention.values()), torch.ones(4))
