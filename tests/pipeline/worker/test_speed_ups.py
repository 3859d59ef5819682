"""A speed-up never changes the features or ends the job."""

import gc
import threading
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily

from framesift.models.backbones.built_in import resnext3d
from framesift.models.backbones.registry import register_backbone
from framesift.models.backbones.weights import load_body, random_state
from framesift.models.hardware import has_onednn, resolve_devices
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime import network
from framesift.models.runtime.fusing import fuse
from framesift.models.runtime.rewrites import FusedConv
from framesift.models.runtime.tuning import tuned_network
from framesift.pipeline import extract
from framesift.pipeline.worker.lanes import Inference
from framesift.schemas import FramesiftError, open_store
from tests.hardware import GPU, PretendGpu, pretend_bfloat16
from tests.references import cosine, relative_error

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 2, 1, 3, 16, 16), np.uint8)  # three videos of two samples


def small_network(*more, layers=3):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Conv2d(8 if n else 3, 8, 1, bias=False), nn.ReLU()) for n in range(layers)]
    return nn.Sequential(*blocks, *more).eval().requires_grad_(False)


def changes_for(module, **more):
    register_backbone("small", module, size=16, mean=(0, 0, 0), std=(1, 1, 1))
    return {"appearance": "small", "motion": "none", "grid": 1, "samples": 2, **more}


def infer(module, devices=(CPU,), precision="float32", videos=PIXELS, **more):
    """Each video's features and precision."""
    inference = Inference(resolve_recipe("quick", changes_for(module, **more)).streams, devices, precision, 2)
    try:
        results = [inference.run({"appearance": pixels}) for pixels in videos]
    finally:
        inference.close()
    return np.array([one.streams["appearance"][:, 0, 0] for one in results]), [one.precision for one in results]


def plain(module, videos=PIXELS):
    return np.array([module(torch.tensor(pixels[:, 0]) / 255).mean((2, 3)).numpy() for pixels in videos])


def break_fused_layers(monkeypatch, after, error):
    calls = iter(range(after))

    class Fragile(FusedConv):
        def forward(self, *inputs):
            if next(calls, None) is None:
                raise error
            return super().forward(*inputs)

    monkeypatch.setattr(network, "fused_for", lambda *arguments: Fragile)


@pytest.mark.parametrize("after", [0, 7], ids=["at the start", "mid-job"])
def test_a_fused_layer_that_raises_gives_way_to_the_plain_network(monkeypatch, caplog, after):
    break_fused_layers(monkeypatch, after, RuntimeError("no such kernel"))
    values, _ = infer(module := small_network())
    assert relative_error(values, plain(module)) < 1e-3
    assert len(caplog.messages) == 1 and "no such kernel" in caplog.text


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_fusing_is_judged_on_the_loaded_weights(tmp_path, monkeypatch, precision):
    class Misread(nn.Sequential):
        def forward(self, x):
            return self[0](x) + self[1](x) * (0.03 if isinstance(x, torch.Tensor) else 0)

    pretend_bfloat16(monkeypatch)
    loaded = Misread(small_network(layers=1), small_network(layers=1))
    torch.save(loaded.state_dict(), tmp_path / "weights.pth")
    fresh = Misread(small_network(layers=1), small_network(layers=1))
    fresh[1][0][0].weight.zero_()  # as timm starts a residual branch
    values, _ = infer(fresh, precision=precision, appearance_weights=tmp_path / "weights.pth")
    assert relative_error(values, plain(loaded)) < 0.01


def cancelling(channels):
    """Adds 100 and takes it away again, which leaves nothing of a picture in bfloat16."""
    there, back = nn.Conv2d(channels, channels, 1), nn.Conv2d(channels, channels, 1)
    for conv, bias in ((there, 100), (back, -100)):
        conv.weight.data, conv.bias.data = torch.eye(channels)[..., None, None], torch.full([channels], float(bias))
    return nn.Sequential(there, back).requires_grad_(False)


def test_only_as_many_layers_stay_exact_as_need_to(monkeypatch, caplog):
    def tuning(module):
        stream = resolve_recipe("quick", changes_for(module)).streams["appearance"]
        return tuned_network(stream, load_body("appearance", stream), CPU, "bfloat16").tuning

    def passing_on():
        conv = nn.Conv2d(3, 3, 1, bias=False)
        conv.weight.data = torch.eye(3)[..., None, None]
        return conv

    pretend_bfloat16(monkeypatch)
    rest = [passing_on() for _ in range(12)]
    assert tuning(nn.Sequential(*rest)) == ("bfloat16", True, 0)
    assert tuning(nn.Sequential(cancelling(3), *rest)) == ("bfloat16", True, 5)
    assert not caplog.messages
    assert tuning(nn.Sequential(*rest, cancelling(3))) == ("float32", True, 0)
    assert "runs in float32" in caplog.text


def test_footage_that_rounding_harms_more_than_the_probes_gets_float32(monkeypatch, caplog):
    pretend_bfloat16(monkeypatch)
    module = nn.Conv2d(3, 3, 1).requires_grad_(False)
    module.weight.data, module.bias.data = torch.eye(3)[..., None, None], torch.full([3], -0.5)
    nearly_grey = 127 + PIXELS % 2
    assert infer(nn.Sequential(module), precision="bfloat16", videos=PIXELS // 4)[1] == ["bfloat16"] * 3
    values, precisions = infer(nn.Sequential(module), precision="bfloat16", videos=nearly_grey)
    assert precisions == ["float32"] * 3 and cosine(values, plain(module, nearly_grey)) > 0.9999
    assert len(caplog.messages) == 1


def test_running_out_of_the_hosts_memory_gets_a_message(videos, tmp_path):
    class Greedy(nn.Module):
        bytes = 0

        def forward(self, pictures):
            torch.empty(Greedy.bytes, dtype=torch.uint8)
            return pictures

    changes, Greedy.bytes = changes_for(Greedy()), 2**60
    with pytest.raises(MemoryError, match="no room for small"):
        extract(videos, tmp_path / "store", device="cpu", precision="fp32", **changes)
    assert not open_store(tmp_path / "store").index.records("rejected")


def test_networks_are_freed_when_extract_returns(videos, tiny, tmp_path, monkeypatch):
    layers = weakref.WeakSet()

    def fuse_and_watch(*arguments):
        layers.update((fused := fuse(*arguments)).modules())
        assert layers
        return fused

    monkeypatch.setattr(network, "fuse", fuse_and_watch)
    gc.disable()
    try:
        extract(videos / "v00.mp4", tmp_path / "store", recipe=tiny)
        assert not layers
    finally:
        gc.enable()


class TestOnAPretendGpu:
    @pytest.fixture
    def gpu(self, monkeypatch):
        return PretendGpu(monkeypatch).with_real_numbers()

    @pytest.mark.parametrize(
        ("fails", "precisions"),
        [({}, {"float16"}), ({"capture": 1}, {"float16"}), ({"replay": 4}, {"float16", "float32"})],
        ids=["graph", "no capture", "no replay mid-job"],
    )
    def test_features_come_with_or_without_a_graph(self, gpu, caplog, fails, precisions):
        gpu.fails = fails
        values, used = infer(module := small_network(), [GPU], "float16")
        assert relative_error(values, plain(module)) < 3e-3 and set(used) == precisions
        assert len(caplog.messages) == len(fails)
        assert bool(gpu.counts["replay"]) == ("capture" not in fails)

    def test_extract_survives_a_fused_layer_that_raises(self, gpu, videos, tmp_path, monkeypatch):
        changes = changes_for(small_network())
        extract(videos, tmp_path / "cpu", device="cpu", precision="fp32", **changes)
        break_fused_layers(monkeypatch, 3, RuntimeError("no such kernel"))  # once it has passed on the CPU
        assert extract(videos, tmp_path / "gpu", device="cuda", **changes).extracted == 5
        for video, expected in open_store(tmp_path / "cpu").items():
            assert cosine(open_store(tmp_path / "gpu")[video].appearance, expected.appearance) > 0.999

    def test_two_gpus_run_unfused_networks_at_once(self, gpu):
        both, found, before = threading.Barrier(2, timeout=20), [], torch.backends.cudnn.conv.fp32_precision

        class Meeting(nn.Module):
            is_due = False

            def forward(self, pictures):
                if Meeting.is_due:
                    both.wait()
                    found.append(torch.backends.cudnn.conv.fp32_precision)
                return pictures

        streams = resolve_recipe("quick", changes_for(Meeting())).streams
        inference = Inference(streams, [GPU, torch.device("cuda", 1)], "float32", 2)
        inference.load(["appearance"], "float32")
        Meeting.is_due = True
        inference.run({"appearance": PIXELS[0].repeat(32, 0)})  # two batches
        inference.close()
        assert found == ["ieee", "ieee"] and torch.backends.cudnn.conv.fp32_precision == before

    def test_a_gpu_that_torch_has_no_kernels_for_gets_a_message(self, gpu, monkeypatch, caplog):
        def no_kernel(*args, **kwargs):
            raise torch.AcceleratorError("CUDA error: no kernel image is available\nFor debugging consider ...")

        monkeypatch.setattr(torch, "ones", no_kernel)
        with pytest.raises(FramesiftError, match="can't use cuda:0 .*no kernel image is available\\).*--device cpu"):
            resolve_devices("cuda")
        assert resolve_devices("auto") == [CPU] and "Going on with cpu" in caplog.text


@pytest.mark.parametrize("tuning", [("float16", True, 0), ("float16", True, 5)], ids=str)
@pytest.mark.parametrize("name", ["resnet18-differences", "resnext101"])
def test_on_fake_cuda_tensors_nothing_is_left_on_the_host_or_read_back(name, tuning, monkeypatch, caplog):
    def fuse_for_real(*arguments):
        with unset_fake_temporarily():
            return fuse(*arguments)._apply(fakes.from_tensor)

    stream = resolve_recipe("quick", {"motion": name, "motion_weights": "random"}).streams["motion"]
    if name == "resnext101":
        body = resnext3d.build_body(((128, 1), (1024, 1)))
        body.load_state_dict(random_state(body), strict=False, assign=True)
    else:
        body = load_body("motion", stream)
    is_available, gpu = torch.cuda.is_available, PretendGpu(monkeypatch)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)  # or fake tensors would look for the driver
    monkeypatch.setattr(network, "fuse", fuse_for_real)
    with FakeTensorMode(allow_non_fake_inputs=True) as fakes:
        try:
            torch.empty(2, device=GPU)[:1]
        except RuntimeError:
            pytest.skip("this torch's fake tensors need a driver, as 2.9's do")
        tuned = network.CudaNetwork(stream, body.eval(), GPU, network.Tuning(*tuning), 2)
    assert (tuned.output.device, tuned.output.dtype, tuned.output.shape) == (GPU, torch.half, (2, *stream.shape))
    assert gpu.counts["capture"] == 1 and not caplog.messages


def test_weights_are_packed_for_the_one_thread_that_lanes_have(videos, tiny, tmp_path, monkeypatch, request):
    if not has_onednn(torch.device("cpu")):
        pytest.skip("needs oneDNN")
    threads, pack = set(), torch.ops.mkldnn._reorder_convolution_weight
    monkeypatch.setattr(
        torch.ops.mkldnn,
        "_reorder_convolution_weight",
        lambda *call: threads.add(torch.get_num_threads()) or pack(*call),
    )
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    extract(videos / "v00.mp4", tmp_path / "store", recipe=tiny, device="cpu")
    assert threads == {1} and torch.get_num_threads() == 2
