"""Each backbone through the pipeline, against its own library's plain forward pass."""

import hashlib
from collections import OrderedDict

import av
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from msgspec.structs import replace
from PIL import Image
from torchvision.transforms.functional import normalize

from framesift.models.backbones.hf.backbone import SIGLIP
from framesift.models.backbones.registry import BUILT_IN, find_backbone, register_backbone
from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.tuning import tuned_network
from framesift.pipeline import extract
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import FramesiftError, UsageError, open_store
from tests import references
from tests.references import cosine, relative_error
from tests.servers import serving_files
from tests.videos import footage, write_video

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
TESTED_ELSEWHERE = {"vgg16", "c3d", "resnet101", "resnext101", "resnext101-hcrn", "resnet18-hcrn"}
TESTED_AT_ANOTHER_DEPTH = {"resnet50-hcrn", "resnet101-hcrn", "resnet101-differences"}
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def through_pipeline(tmp_path):
    """Gives one sample's stored features, the pixels that it was made from, and the stream."""
    video = write_video(tmp_path / "a.mp4", footage(3, 40, 160, 120))

    def run(network, weights="random", device="cpu", **options):
        precision = "fp32" if device == "cpu" else "auto"
        changes = {"appearance": network, "appearance_weights": weights, "motion": "none", "samples": 1}
        extract(video, tmp_path / "store", precision=precision, device=device, **changes, **options)
        store = open_store(tmp_path / "store")
        stream = store.recipe.streams["appearance"]
        needs = {"": Need(stream.offsets, stream.size, stream.framing)}
        pixels = read_video(Footage(str(video)), store.recipe.sampler, needs).pixels[""]
        return store["a"].appearance, torch.from_numpy(pixels).float(), stream

    return run


def assert_close(stored, plain, device="cpu"):
    assert stored.shape == plain.shape
    assert relative_error(stored, plain) < 5e-4 if device == "cpu" else cosine(stored, plain) > 0.999


def pretrained(name):
    try:
        return timm.create_model(name, pretrained=True).eval()
    except OSError:
        pytest.skip(f"can't download {name}")


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - TESTED_ELSEWHERE - TESTED_AT_ANOTHER_DEPTH - {SIGLIP}))
def test_each_built_in_backbone(through_pipeline, name):
    stored, _, stream = through_pipeline(name)
    assert stored.shape == (1, *stream.shape)
    assert (stored > 0).mean() > 0.3


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "resnet101"])
def test_a_resnet_is_timms(name):
    stream = resolve_recipe("mstr", {"appearance": name, "appearance_weights": "random", "motion": "none"}).streams
    body, picture = load_body("appearance", stream["appearance"]), torch.rand(1, 3, 65, 64)
    with torch.device("meta"):
        theirs = timm.create_model(name, num_classes=0, global_pool="").eval()
    theirs.load_state_dict(body.state_dict(), assign=True)
    assert torch.equal(body(picture), theirs(picture))


def test_vgg16_on_real_weights(through_pipeline):
    model = pretrained("vgg16.tv_in1k")
    stored, pixels, _ = through_pipeline("vgg16", None)
    assert_close(stored, model.forward_head(model.forward_features(normalize(pixels[0] / 255, *IMAGENET)), True))


@pytest.mark.parametrize("device", DEVICES)
def test_c3d_from_a_checkpoint_with_the_published_keys(through_pipeline, tmp_path, monkeypatch, device):
    widths = {"1a": 64, "2a": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}
    shapes = {
        f"conv{k}.conv": (w, c, 3, 3, 3) for (k, w), c in zip(widths.items(), [3, *widths.values()], strict=False)
    }
    state, generator = OrderedDict(), torch.Generator().manual_seed(0)
    for name, shape in (shapes | {"fc6": (4096, 8192), "fc7": (4096, 4096)}).items():
        state[f"{name}.weight"] = (torch.rand(shape, generator=generator) - 0.5) * (20 / np.prod(shape[1:])) ** 0.5
        state[f"{name}.bias"] = torch.rand(shape[0], generator=generator)
    assert sum(values.numel() for values in state.values()) == 77_995_776
    torch.save(state, tmp_path / "c3d.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with serving_files(tmp_path) as address:
        stored, pixels, _ = through_pipeline("c3d", f"http://{address}/c3d.pth", device)

    x = normalize(pixels, [104, 117, 128], [1, 1, 1]).transpose(1, 2)
    pools = {"1a": ((1, 2, 2), 0), "2a": (2, 0), "3b": (2, 0), "4b": (2, 0), "5b": (2, (0, 1, 1))}
    for key in widths:
        x = F.conv3d(x, state[f"conv{key}.conv.weight"], state[f"conv{key}.conv.bias"], padding=1).relu()
        x = F.max_pool3d(x, pools[key][0], padding=pools[key][1]) if key in pools else x
    for name in ("fc6", "fc7"):
        x = F.linear(x.flatten(1), state[f"{name}.weight"], state[f"{name}.bias"]).relu()
    assert_close(stored, x, device)


def test_a_timm_resnet_on_real_weights(through_pipeline):
    model = pretrained("resnet18.a1_in1k")
    stored, pixels, stream = through_pipeline("timm:resnet18", None)
    assert stream.network == "timm:resnet18.a1_in1k"
    assert tuned_network(stream, load_body("appearance", stream), torch.device("cpu"), "float32").tuning.is_fused
    assert_close(stored, references.appearance("resnet18", model.state_dict(), pixels[0]))


def test_a_vit_on_real_weights(through_pipeline):
    model = pretrained("vit_small_patch16_224.augreg_in21k_ft_in1k")
    stored, pixels, _ = through_pipeline("timm:vit_small_patch16_224", None, grid=7)
    patches = model.forward_features(pixels[0] / 127.5 - 1)[:, 1:]
    assert_close(stored, patches.reshape(1, 7, 2, 7, 2, 384).mean((2, 4)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "to_map"),
    [
        ("test_vit", lambda tokens: tokens[:, 1:].reshape(1, 10, 10, -1).permute(0, 3, 1, 2)),
        ("test_convnext", lambda maps: maps),
        ("test_efficientnet", lambda maps: maps),
        ("swin_tiny_patch4_window7_224", lambda maps: maps.permute(0, 3, 1, 2)),
    ],
)
def test_timm_models_of_each_layout(through_pipeline, tmp_path, name, to_map, device):
    torch.manual_seed(0)
    model = timm.create_model(name).eval()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    stored, pixels, stream = through_pipeline(f"timm:{name}", tmp_path / "weights.pth", device, grid=2)
    config = timm.data.resolve_model_data_config(model)
    assert stream.size == config["input_size"][1]
    maps = to_map(model.forward_features(normalize(pixels[0] / 255, config["mean"], config["std"])))
    plain = F.adaptive_avg_pool2d(maps, 2).permute(0, 2, 3, 1)
    assert_close(stored, plain.half() if plain.abs().mean() < 1e-3 else plain, device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_torchvision_video_model(through_pipeline, tmp_path, device):
    torch.manual_seed(0)
    model = torchvision.models.video.r2plus1d_18().eval()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    stored, pixels, stream = through_pipeline("torchvision:r2plus1d_18", tmp_path / "weights.pth", device)
    assert (stream.offsets, stream.size) == (tuple(range(-8, 8)), 112)
    model.fc = torch.nn.Identity()
    clips = normalize(pixels / 255, [0.43216, 0.394666, 0.37645], [0.22803, 0.22145, 0.216989]).transpose(1, 2)
    assert_close(stored, model(clips), device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_users_own_module(through_pipeline, device):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv3d(3, 5, 3), torch.nn.GroupNorm(1, 5), torch.nn.Tanh())
    register_backbone("mine", module, size=40, frames=4, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2))
    stored, pixels, stream = through_pipeline("mine", None, device)
    assert_close(stored, module((pixels.transpose(1, 2) / 255 - 0.5) / 0.2).mean((2, 3, 4)), device)

    module[0].bias += 1
    register_backbone("mine", module, size=40, frames=4, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2))
    with pytest.raises(FramesiftError, match="other weights"):
        load_body("appearance", stream)
    with pytest.raises(UsageError, match="doesn't turn pictures"):
        register_backbone("wrong", torch.nn.Linear(7, 7))


def test_a_modules_code_counts_in_its_recipe_but_stores_from_0_2_0_go_on():
    class Doubling(torch.nn.Identity):
        def forward(self, x):
            return 2 * x

    class Tripling(torch.nn.Identity):
        def forward(self, x):
            return 3 * x

    def recipe_with(layer, known=None):
        type(layer).__name__ = type(layer).__name__.replace("Tripling", "Doubling")
        register_backbone("changing", torch.nn.Sequential(layer), size=32, mean=(0, 0, 0), std=(1, 1, 1))
        return resolve_recipe("quick", {"appearance": "changing", "motion": "none"}, known)

    layers = (Doubling(), Doubling(), Tripling(), torch.nn.MaxPool2d(2), torch.nn.MaxPool2d(4))
    assert len({recipe_with(layer).fingerprint for layer in layers}) == 4

    new = recipe_with(Doubling())
    released = replace(new.streams["appearance"], checksum=hashlib.sha256(b"((0, 0, 0), (1, 1, 1))").hexdigest())
    old = replace(new, streams={"appearance": released})
    assert recipe_with(Doubling(), old) == old and load_body("appearance", released)


def test_a_module_that_tracing_misreads_runs_as_it_is(through_pipeline):
    class Picky(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x) * (2 if isinstance(x, torch.Tensor) else 1)

    register_backbone("picky", module := Picky(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten()), size=8)
    stored, pixels, _ = through_pipeline("picky", None)
    assert_close(stored, module(normalize(pixels[0] / 255, *IMAGENET)))


@pytest.mark.parametrize("name", ["pit_ti_224", "pit_ti_distilled_224"])
def test_a_model_that_gives_only_its_class_token_is_refused(name):
    with pytest.raises(UsageError, match="only its class token"):
        find_backbone(f"timm:{name}")


def test_unknown_names_get_suggestions():
    for network, message in {"timm:resnet_50.a1_in1k": "resnet50.a1_in1k", "torchvision:i3d": "r3d_18"}.items():
        with pytest.raises(UsageError, match=message):
            resolve_recipe("quick", {"motion": network})


def test_the_tmcf_recipe():
    recipe = resolve_recipe("tmcf", {})
    assert (recipe.sampler.kind, recipe.sampler.samples) == ("uniform", 20)
    assert [(s.network, s.shape) for s in recipe.streams.values()] == [("vgg16", (4096,)), ("c3d", (4096,))]


def test_the_hcrn_recipe_has_hcrns_preprocessing(tmp_path):
    video = write_video(tmp_path / "a.mp4", footage(3, 40, 160, 120))
    seeded = {"appearance": "resnet18-hcrn", "appearance_weights": "random", "motion_weights": "random"}
    extract(video, tmp_path / "store", recipe="hcrn", samples=1, precision="fp32", **seeded)
    store = open_store(tmp_path / "store")
    with av.open(video) as container:
        clip = [Image.fromarray(frame.to_ndarray(format="rgb24")) for frame in container.decode()][12:28]
    large, small = (
        np.array([frame.resize((side, side), Image.BICUBIC) for frame in clip], "f4").transpose(0, 3, 1, 2)
        for side in (224, 112)
    )
    resnet, resnext = (load_body(name, stream).state_dict() for name, stream in store.recipe.streams.items())
    # The references normalise as the weights were trained, so HCRN's two slips are put into the pixels.
    large[:, 2] = (large[:, 2] - 0.406 * 255) * 0.225 / 0.224 + 0.406 * 255
    small += np.array([114.7748, 107.7354, 99.475]).reshape(3, 1, 1)
    assert_close(store["a"].appearance, references.appearance("resnet18", resnet, large, 1).reshape(1, 16, 512))
    assert_close(store["a"].motion, references.resnext_motion(resnext, small[None]))
    full = resolve_recipe("hcrn", {"appearance_weights": "random"})
    assert (full.sampler.samples, [s.shape for s in full.streams.values()]) == (8, [(16, 2048), (2048,)])
