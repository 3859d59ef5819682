import numpy as np
import pytest
import torch
from torch import nn

from framesift.models.devices import has_onednn
from framesift.models.features.network import probe, tuned_network
from framesift.models.features.quantizing import Int8Conv, OneDnnInt8Conv
from framesift.models.features.recipes import resolve_recipe
from framesift.models.features.rewrites import channels_last
from framesift.models.features.weights import load_body
from framesift.pipeline import extract, extract_video
from framesift.schemas import FramesiftError, UsageError, open_store
from tests import references
from tests.references import cosine, relative_error
from tests.videos import footage, write_video

CPU = torch.device("cpu")
DEVICES = [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.cuda)]
KINDS = [Int8Conv, *[OneDnnInt8Conv] * has_onednn(CPU)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_shortcut", [False, True])
@pytest.mark.parametrize(("sizes", "groups"), [((9, 7), 1), ((3, 5, 5), 1), ((3, 5, 5), 8)])
def test_whole_numbers_at_the_ends_of_their_range_are_multiplied_exactly(kind, has_shortcut, sizes, groups):
    torch.manual_seed(0)
    conv = (nn.Conv2d if len(sizes) == 2 else nn.Conv3d)(32, 32, 3, padding=1, groups=groups).requires_grad_(False)
    conv.weight.copy_(64 * torch.randn_like(conv.weight).sign())  # the products that would saturate first
    x = channels_last(255 * torch.randint(2, (2, 32, *sizes)).float())
    shortcut = channels_last(1000 * torch.randn_like(x)) if has_shortcut else None
    expected = (conv(x) + (shortcut if has_shortcut else 0)).relu()
    assert relative_error(kind(conv, relu=True)(x, shortcut), expected) < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_inputs_far_above_the_first_do_not_overflow(kind):
    torch.manual_seed(0)
    conv = nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False)
    quantized, x = kind(conv, relu=False), channels_last(torch.rand(1, 32, 8, 8))
    for scale in (1, 1000):
        assert relative_error(quantized(scale * x), conv(scale * x)) < 0.03
    assert quantized(0 * x).isfinite().all()


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_the_motion_network_stays_close_whatever_came_before(device):
    changes = {"appearance": "none", "motion_weights": "random", "precision": "int8"}
    stream = resolve_recipe("mstr", changes).streams["motion"]
    body, sample = load_body("motion", stream), 255 - probe(16, 112).numpy()
    network = tuned_network(stream, body, device, "float32")
    first = network([sample])
    assert cosine(first, references.resnext_motion(body.state_dict(), sample[None])) > 0.99
    network([sample // 4])
    assert np.array_equal(network([sample]), first)


def test_weights_that_int8_cannot_hold_are_refused(tiny):
    stream = resolve_recipe(tiny, {"precision": "int8"}).streams["motion"]
    body = load_body("motion", stream)
    body.layer3[1].bn1.bias[0] += 1e5  # one channel takes the whole range, and nothing reads it
    body.layer3[1].conv2.weight[:, 0] = 0
    body.layer3[1].bn2.weight *= 100
    with pytest.raises(FramesiftError, match="cosine of only"):
        tuned_network(stream, body, CPU, "float32")


def test_int8_is_part_of_a_stores_recipe(tiny, tmp_path):
    videos = [write_video(tmp_path / "videos" / f"{seed}.mp4", footage(seed, 24, 64, 48)) for seed in range(2)]
    extract(videos[0], tmp_path / "int8", recipe=tiny, precision="int8")
    extract(videos, tmp_path / "int8")
    store = open_store(tmp_path / "int8")
    assert store.info()["precision"] == {"int8": 2}
    assert store.recipe.streams["appearance"].network == "resnet18-int8"
    assert np.array_equal(extract_video(videos[1], store.recipe).motion, store["1"].motion)
    with pytest.raises(FramesiftError, match="resnet18-int8 → resnet18"):
        extract(videos, tmp_path / "int8", precision="fp32")

    extract(None, tmp_path / "exact", regenerate_from=tmp_path / "int8", precision="fp32")
    exact = open_store(tmp_path / "exact")
    assert exact.recipe == resolve_recipe(tiny, {}) and exact.info()["precision"] == {"float32": 2}
    assert 1e-3 < relative_error(store["0"].appearance, exact["0"].appearance) < 0.1


def test_the_callers_threads_change_nothing(tiny):
    stream, threads, found = (
        resolve_recipe(tiny, {"precision": "int8"}).streams["appearance"],
        torch.get_num_threads(),
        [],
    )
    body = load_body("appearance", stream)
    for count in (2, 1):
        torch.set_num_threads(count)
        network = tuned_network(stream, body, CPU, "float32")
        assert torch.get_num_threads() == count
        found.append(torch.cat([conv.bias for conv in network.body.modules() if isinstance(conv, Int8Conv)]))
    torch.set_num_threads(threads)
    assert torch.equal(*found)


def test_a_new_network_joins_an_int8_recipe():
    base = resolve_recipe("quick", {"precision": "int8"}, offline=True)
    changed = resolve_recipe(base, {"appearance": "resnet18"}, offline=True)
    assert changed.streams["appearance"].network == "resnet18-int8"


def test_int8_is_refused_for_a_network_that_is_not_built_in():
    with pytest.raises(UsageError, match="int8 is only for.*fp32 for timm:resnet10t"):
        resolve_recipe("quick", {"appearance": "timm:resnet10t", "precision": "int8"}, offline=True)
