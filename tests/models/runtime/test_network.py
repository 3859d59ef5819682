import numpy as np
import pytest
import torch

from framesift.models.backbones.weights import load_body
from framesift.models.hardware import has_fast_bfloat16, resolve_devices
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.fidelity import probe
from framesift.models.runtime.tuning import fastest_precision, tuned_network
from framesift.schemas import FramesiftError, UsageError
from tests import references
from tests.references import cosine, relative_error

CPU = torch.device("cpu")
SEEDED = {"appearance_weights": "random", "motion_weights": "random"}
DEVICES = [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.cuda)]


@pytest.fixture(scope="module")
def paper():
    """For each of the paper's streams: its description, its body, a sample, and the plain features of that."""
    cases = {}
    for name, stream in resolve_recipe("mstr", SEEDED).streams.items():
        body, sample = load_body(name, stream), probe(len(stream.offsets), stream.size)[None].numpy()
        if name == "motion":
            plain = references.resnext_motion(body.state_dict(), sample)
        else:
            plain = references.appearance("resnet101", body.state_dict(), sample[:, 0])
        cases[name] = stream, body, sample, plain
    return cases


def test_resnext_has_the_published_size(paper):
    assert sum(parameter.numel() for parameter in paper["motion"][1].parameters()) == 47_521_216


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("name", ["appearance", "motion"])
def test_float32_equals_the_plain_network_to_rounding(paper, name, device):
    stream, body, sample, plain = paper[name]
    tuned = tuned_network(stream, body, device, "float32")(list(sample))
    assert tuned.shape == (1, *stream.shape)
    assert relative_error(tuned, plain) < 3e-4  # storing as float16 alone gives 2e-4
    assert plain.max() < 10_000 and (plain > 0).mean() > 0.5  # seeded weights are alive, and in range


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("name", ["appearance", "motion"])
def test_the_fastest_precision_stays_close(paper, name, device):
    precision = fastest_precision(device)
    if precision == "float32":
        pytest.skip("this processor has no bfloat16")
    stream, body, sample, plain = paper[name]
    tuned = tuned_network(stream, body, device, precision)
    assert tuned.precision == precision
    assert cosine(tuned(list(sample)), plain) > 0.999


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_batch_mates_do_not_change_a_sample(tiny, device):
    stream = resolve_recipe(tiny, {}).streams["appearance"]
    tuned = tuned_network(stream, load_body("appearance", stream), device, fastest_precision(device))
    samples = list(np.random.default_rng(0).integers(0, 256, (4, 1, 3, 64, 64), np.uint8))
    assert np.array_equal(tuned(samples)[2], tuned(samples[2:3])[0])


@pytest.mark.parametrize("grid", [1, 2, 4, 7])
def test_each_grid(grid):
    stream = resolve_recipe("quick", {"appearance": "resnet18", "grid": grid, **SEEDED}).streams["appearance"]
    body, sample = load_body("appearance", stream), probe(1, 224).numpy()
    plain = references.appearance("resnet18", body.state_dict(), sample, grid)
    assert relative_error(tuned_network(stream, body, CPU, "float32")([sample]), plain) < 3e-4


def test_a_machine_without_the_precision_continues_in_float32(tiny):
    stream = resolve_recipe(tiny, {}).streams["motion"]
    body = load_body("motion", stream)
    assert tuned_network(stream, body, CPU, "float16").precision == "float32"
    expected = "bfloat16" if has_fast_bfloat16(CPU) else "float32"
    assert tuned_network(stream, body, CPU, "bfloat16").precision == expected


def test_a_missing_gpu_is_an_error_and_not_the_cpu():
    with pytest.raises(FramesiftError, match="cuda:99 was asked for"):
        resolve_devices("cuda:99")
    with pytest.raises(UsageError, match="Unknown device"):
        resolve_devices("gpu")


@pytest.mark.cuda
def test_a_batch_that_does_not_fit_the_gpu_is_halved(paper):
    stream, body, sample, plain = paper["motion"]
    device = torch.device("cuda", 0)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 700e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        tuned = tuned_network(stream, body, device, "float16")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert tuned.batch < 32
    assert cosine(tuned(list(sample)), plain) > 0.999
