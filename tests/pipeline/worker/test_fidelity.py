"""Stored features, through the real command and on real weights, against the plain computation."""

import pytest
import torch

from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.tuning import tuned_network
from framesift.pipeline import extract
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import FramesiftError, open_store
from tests import references
from tests.hardware import pretend_bfloat16
from tests.references import cosine, relative_error
from tests.videos import footage, write_video


@pytest.fixture(scope="module")
def resnet50():
    try:
        return load_body("appearance", resolve_recipe("quick", {}).streams["appearance"]).state_dict()
    except FramesiftError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("precision", "kind"), [("auto", "real"), ("fp32", "generated")])
def test_quick_features(resnet50, device, precision, kind, tmp_path, request):
    if kind == "real":
        video = request.getfixturevalue("real_data") / "videos/msvd/4PcL6-mjRNk_11_18.avi"
    else:
        video = write_video(tmp_path / "a.mp4", footage(0, 40, 320, 240))
    extract(video, tmp_path / "store", recipe="quick", samples=2, precision=precision, device=device)
    store = open_store(tmp_path / "store")
    stored, streams = store[video.name], store.recipe.streams
    if precision == "auto" and device == "cuda":
        assert store.info()["precision"] == {"float16": 1}

    def plain(pixels):
        yield stored.appearance, references.appearance("resnet50", resnet50, pixels["appearance"][:, 0])
        yield stored.motion, references.quick_motion("resnet50", resnet50, pixels["motion"])

    needs = {name: Need(stream.offsets, stream.size) for name, stream in streams.items()}
    for ours, theirs in plain(read_video(Footage(str(video)), store.recipe.sampler, needs).pixels):
        assert cosine(ours, theirs) >= 0.999
        assert precision == "auto" or relative_error(ours, theirs) < 3e-4
    # With another library's decoding and resizing too.
    pillow = {name: references.pillow_pixels(video, stored.frame_index, *need[:2]) for name, need in needs.items()}
    for ours, theirs in plain(pillow):
        assert cosine(ours, theirs) >= 0.99


@pytest.mark.parametrize("name", ["appearance", "motion"])
def test_bfloat16_keeps_the_hardest_real_clips(resnet50, real_data, name, monkeypatch):
    pretend_bfloat16(monkeypatch)
    recipe = resolve_recipe("quick", {"samples": 2})
    stream = recipe.streams[name]
    tuned = tuned_network(stream, load_body(name, stream), torch.device("cpu"), "bfloat16")
    assert tuned.precision == "bfloat16" and tuned.tuning.exact_layers <= 11
    for video in ("fight/fi102.mp4", "fight/nofi129.mp4"):
        needs = {name: Need(stream.offsets, stream.size)}
        pixels = read_video(Footage(str(real_data / "videos" / video)), recipe.sampler, needs).pixels[name]
        if name == "appearance":
            plain = references.appearance("resnet50", resnet50, pixels[:, 0])
        else:
            plain = references.quick_motion("resnet50", resnet50, pixels)
        assert 0.999 <= cosine(tuned.run(list(pixels)), plain) < 0.99999
