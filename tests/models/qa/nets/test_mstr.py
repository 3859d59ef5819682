import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_map_only

from framesift.models.qa.data.batches import Example, collate
from framesift.models.qa.nets.model import Problem
from framesift.models.qa.nets.mstr import Mstr, MstrOptions
from framesift.models.qa.nets.text import RESERVED, WordEmbedding
from framesift.models.qa.settings import resolve_settings
from framesift.models.qa.tasks import ChoiceTask, CountTask, OpenTask
from framesift.schemas import UsageError
from tests.models.qa.nets import paper_mstr
from tests.stores import recipe_for

TASKS = {"open": OpenTask(list("abcde"), {}), "choice": ChoiceTask({}), "count": CountTask(2, 5)}
GRID = {"appearance": (2, 3, 7), "motion": (5,)}
WORDS = 12


def embedding(size=6):
    return WordEmbedding([str(number) for number in range(len(RESERVED), WORDS)], size)


def build(task="open", shapes=GRID, samples=3, **options):
    torch.manual_seed(0)
    problem = Problem(TASKS[task], samples, recipe_for(shapes, samples).streams)
    model = Mstr(problem, MstrOptions(**{"size": 8, "heads": 2, "dropout": 0.0} | options), embedding()).double()
    with torch.no_grad():
        for parameter in model.parameters():  # large enough that no softmax is flat and no term is negligible
            parameter.normal_(std=0.4)
    videos = {v: {name: torch.randn(samples, *shape).double() for name, shape in shapes.items()} for v in "xyz"}
    model.adapt({name: 2 * values[None] + 1 for name, values in videos["z"].items()})
    return model, videos


def batch_of(examples, videos, few_shapes=False):
    def take(names):
        return {stream: torch.stack([videos[name][stream] for name in names]) for stream in videos["x"]}

    return collate(examples, take, few_shapes)


def assert_each_is_predicted_as_if_alone(model, examples, videos, few_shapes):
    together = model.eval()(batch_of(examples, videos, few_shapes)).scores.softmax(-1)
    for row, example in zip(together, examples, strict=True):
        alone = model(batch_of([example], videos)).scores.softmax(-1)[0]
        torch.testing.assert_close(row[: len(alone)], alone)
        assert row[len(alone) :].sum() == 0


@pytest.mark.parametrize(
    "case",
    [
        {"task": "open"},
        {"task": "choice"},
        {"task": "count"},
        *({switch: False} for switch in ("appearance", "motion", "slc", "s_v2q", "tli", "t_v2q")),
        {"samples": 1},
        {"shapes": {"appearance": (1, 1, 7), "motion": (5,)}},
        {"shapes": {"appearance": (4, 7), "motion": (2, 5)}},
        {"shapes": {"appearance": (7,)}},
        {"shapes": {"motion": (2, 2, 5)}, "task": "choice"},
    ],
    ids=str,
)
def test_scores_loss_and_gradients_match_the_papers_equations(case):
    model, videos = build(**case)
    task = case.get("task")
    choices = [[[2, 3], [4]], [[5], [6, 7, 8], [9]], [[2], [3]]] if task == "choice" else [[], [], []]
    rows = zip("xyx", ([2, 3, 4, 5, 6], [7], [8, 1, 9]), choices, (1, 2, 0), strict=True)
    examples = [Example(*row) for row in rows]
    expected = [paper_mstr.forward(model, videos[e.video], e, task == "count") for e in examples]
    expected_loss = sum(loss for _, loss, _ in expected) / len(examples)

    loss = model.train()(batch_of(examples, videos)).loss
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    parameters = list(model.parameters())
    gradients = [torch.autograd.grad(value, parameters) for value in (loss, expected_loss)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)

    output = model.eval()(batch_of(examples, videos))
    for row, (scores, _, masks) in enumerate(expected):
        torch.testing.assert_close(output.scores[row, : len(scores)], scores)
        if masks:
            torch.testing.assert_close(output.attention["spatial"].weights[row].flatten(), torch.cat(masks))


sentences = st.lists(st.integers(1, WORDS - 1), min_size=1, max_size=9)
examples = st.builds(
    Example, st.sampled_from("xyz"), sentences, st.lists(sentences, min_size=2, max_size=4), st.just(0), st.just(())
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(examples, min_size=2, max_size=5), st.booleans())
@torch.no_grad()
def test_padding_and_batch_mates_change_no_prediction(examples, few_shapes):
    model, videos = build("choice", dropout=0.1)
    assert_each_is_predicted_as_if_alone(model, examples, videos, few_shapes)


def test_a_backbones_scale_and_offset_do_not_matter():
    model, videos = build()
    scaled = {video: {name: 300 * x + 7 for name, x in streams.items()} for video, streams in videos.items()}
    scores = []
    for features in (videos, scaled):
        batch = batch_of([Example(video, [2, 3], [], 0) for video in "xyz"], features)
        model.adapt(batch.features)
        scores.append(model(batch).scores)
    torch.testing.assert_close(*scores)


def test_each_sample_adds_the_parameters_of_table_3():
    def parameters(samples):
        streams = recipe_for({"appearance": (4, 4, 2048), "motion": (2048,)}).streams
        with torch.device("meta"):
            model = Mstr(Problem(TASKS["open"], samples, streams), MstrOptions(), embedding(300))
        return sum(parameter.numel() for parameter in model.parameters())

    assert (parameters(16) - parameters(8)) / 8 == pytest.approx(0.52e6, rel=0.01)


def test_the_defaults_are_section_4_2():
    paper = {"size": 512, "heads": 8, "dropout": 0.1, "batch_size": 32, "learning_rate": 1e-4, "halve_every": 5}
    assert resolve_settings({}).flat().items() >= (paper | {"epochs": 25, "word_vectors": "glove"}).items()


def test_a_model_with_no_stream_is_refused():
    with pytest.raises(UsageError, match="The store has motion"):
        build(shapes={"motion": (5,)}, motion=False)


@pytest.mark.parametrize("task", TASKS)
def test_training_reads_no_value_on_the_host(task):
    """A CUDA graph can't record such a read. Fake tensors have no values, so they refuse it without a GPU."""
    model, videos = build(task, dropout=0.1)
    batch = batch_of([Example(video, [2, 3], [[4], [5, 6]], 1) for video in "xx"], videos, few_shapes=True)
    with FakeTensorMode(allow_non_fake_inputs=True) as fake:
        loss = model(tree_map_only(torch.Tensor, fake.from_tensor, batch)).loss
    assert isinstance(loss, FakeTensor)
