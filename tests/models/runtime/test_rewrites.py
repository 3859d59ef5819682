from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from torch import nn

from framesift.models.backbones.built_in import resnext3d
from framesift.models.backbones.built_in.resnet import build_body
from framesift.models.runtime.fusing import fuse, fused_for
from framesift.models.runtime.rewrites import FusedConv, channels_last, for_autocast, merge_groups
from framesift.models.runtime.stems import FlatStem, SpectralStem
from framesift.models.runtime.winograd import WinogradConv
from tests.hf_models import LAYERS, PICTURES, seeded
from tests.references import relative_error

torch.manual_seed(0)


def with_random_statistics(body):
    for module in body.to_empty(device="cpu").modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            module.reset_parameters()
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            for values in (module.weight, module.running_var):
                values.data.uniform_(0.5, 1.5)
            for values in (module.bias, module.running_mean):
                values.data.normal_(0, 0.3)
    return body.eval().requires_grad_(False)


@pytest.mark.parametrize("width", [4, 8, 16, 32])
def test_merged_groups_give_the_same_numbers(width):
    conv = nn.Conv3d(32 * width, 32 * width, 3, 2, 1, groups=32).requires_grad_(False)
    x = torch.randn(1, 32 * width, 3, 5, 5)
    merged = merge_groups(conv, 32)
    assert merged.weight.shape[1] == 32
    assert relative_error(merged(x), conv(x)) < 1e-5


@pytest.mark.parametrize("stem", [FlatStem, SpectralStem])
@pytest.mark.parametrize("shape", [(16, 112, 112), (16, 33, 40)])
def test_each_stem_gives_the_same_numbers(stem, shape):
    conv = nn.Conv3d(3, 8, 7, (1, 2, 2), 3).requires_grad_(False)
    x = torch.randn(2, 3, *shape)
    assert relative_error(stem(conv, relu=True)(x), conv(x).relu()) < 1e-5


@pytest.mark.parametrize("shape", [(4, 14, 14), (1, 61, 83), (3, 1, 270), (1, 16, 14, 14), (2, 3, 9, 70), (1, 4, 4)])
@pytest.mark.parametrize("has_shortcut", [False, True])
def test_winograd_gives_the_same_numbers(shape, has_shortcut):
    if fused_for(torch.device("cpu")) is FusedConv:
        pytest.skip("needs oneDNN on x86")
    count, *sizes = shape
    conv = (nn.Conv2d if len(sizes) == 2 else nn.Conv3d)(8, 16, 3, padding=1).requires_grad_(False)
    x = channels_last(torch.randn(count, 8, *sizes))
    shortcut = channels_last(torch.randn(count, 16, *sizes)) if has_shortcut else None
    expected = (conv(x) + shortcut).relu() if has_shortcut else conv(x)
    assert relative_error(WinogradConv(conv, relu=has_shortcut)(x, shortcut), expected) < 1e-5


@pytest.mark.parametrize("rewrites_for", ["cpu", "cuda", "any"])
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: build_body((2, 2, 2, 2), 1), (2, 3, 64, 64)),
        (lambda: build_body((2, 2, 2, 2), 4), (2, 3, 64, 64)),
        (lambda: torchvision.models.video.r3d_18().layer2, (1, 64, 8, 28, 28)),
        (lambda: resnext3d.build_body(((128, 2), (256, 2))), (2, 3, 16, 32, 32)),
    ],
    ids=["basic", "bottleneck", "subclassed", "3d"],
)
def test_a_fused_network_equals_the_plain_one(build, shape, rewrites_for):
    body, x = with_random_statistics(build()), channels_last(torch.randn(shape))
    plain = body(x)
    fused = fuse(body, FusedConv if rewrites_for == "any" else fused_for(torch.device(rewrites_for)))
    assert not any(isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d | nn.ReLU) for module in fused.modules())
    assert relative_error(fused(x), plain) < 1e-5
    assert torch.equal(body(x), plain)


def test_no_matrix_products_stand_in_for_convolutions_where_torch_may_round_them():
    torch.set_float32_matmul_precision("medium")
    try:
        layer = fused_for(torch.device("cpu"))(nn.Conv2d(128, 128, 3, padding=1), False)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not isinstance(layer, WinogradConv)


def test_converting_a_fused_network_leaves_the_plain_one_alone():
    body = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Flatten(), nn.Linear(4, 2)).eval()
    fuse(body, FusedConv).half()
    assert {parameter.dtype for parameter in body.parameters()} == {torch.float32}


def test_fusing_spares_a_shortcut_that_is_read_again():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (nn.Conv2d(8, 8, 3, padding=1) for _ in range(3))

        def forward(self, x):
            shortcut = self.a(x)
            return (self.c(self.b(shortcut)) + shortcut) * shortcut

    body, x = Twice().eval().requires_grad_(False), channels_last(torch.randn(1, 8, 6, 6))
    assert relative_error(fuse(body, fused_for(torch.device("cpu")))(x), body(x)) < 1e-5


def test_other_threads_can_run_their_networks_while_one_is_being_fused():
    other, x, found = nn.Sequential(nn.Linear(2, 2)), torch.ones(2), []

    class Slow(nn.Module):
        def forward(self, pictures):
            with ThreadPoolExecutor(1) as thread:
                found.append(thread.submit(other, x).result())
            return pictures

    fuse(Slow(), FusedConv)
    assert torch.equal(found[0], other(x))


@torch.inference_mode()
def test_a_transformer_gives_the_same_numbers_rounded_once():
    transformers, cpu = pytest.importorskip("transformers"), torch.device("cpu")
    body = seeded(transformers.SiglipVisionModel, transformers.SiglipVisionConfig(**LAYERS, **PICTURES))
    x = torch.randn(3, 3, 32, 32)
    plain, rounded = body(x).pooler_output, for_autocast(body, cpu, torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        assert 1e-4 < relative_error(rounded(x).pooler_output.float(), plain) < 0.04
        assert rounded.get_input_embeddings()(x).dtype == torch.float32
