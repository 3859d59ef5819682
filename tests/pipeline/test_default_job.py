"""`framesift extract VIDEOS STORE` with no flags, and empty caches."""

import hashlib
import sys
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torchvision

from framesift.cli.main import app
from framesift.models.backbones import registry
from framesift.models.backbones.weights import random_state
from framesift.models.runtime import network
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import open_store
from tests import references
from tests.hosts import save_as_in_2017, serving_hub, serving_releases
from tests.references import cosine
from tests.videos import write_collection


def run_default_job(videos, tmp_path, monkeypatch):
    """Only the hosts, and the ResNeXt's checksum, are not the published ones."""
    backbone = registry.BUILT_IN["resnext101"]
    with torch.device("meta"):
        resnet = torchvision.models.resnet101()
    resnet, resnext = random_state(resnet), random_state(backbone.build_body())
    resnext["conv1.weight"] /= 64  # its pixels run to 255
    safetensors.torch.save_file(resnet, tmp_path / "resnet")
    checkpoint = tmp_path / backbone.checkpoint.url.rpartition("/")[2]
    save_as_in_2017({f"module.{key}": values for key, values in resnext.items()}, checkpoint)

    tunings, run = set(), network.Network.run
    monkeypatch.setattr(network.Network, "run", lambda self, samples: tunings.add(self.tuning) or run(self, samples))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    hub = serving_hub({"timm/resnet101.tv_in1k": tmp_path / "resnet"}, tmp_path / "hub", monkeypatch)
    with hub, serving_releases(tmp_path) as releases:
        url, checksum = f"{releases}/{checkpoint.name}", hashlib.sha256(checkpoint.read_bytes()).hexdigest()
        mirrored = replace(backbone, checkpoint=replace(backbone.checkpoint, url=url, sha256=checksum))
        monkeypatch.setitem(registry._known, "resnext101", ("resnext101", mirrored))
        monkeypatch.setattr(sys, "argv", ["framesift", "extract", str(videos), str(tmp_path / "store")])
        with pytest.raises(SystemExit) as stop:
            app()
    assert stop.value.code == 0
    assert tunings and all(tuning.is_fused for tuning in tunings)
    return open_store(tmp_path / "store"), resnet, resnext


def test_the_default_job_gets_its_weights_and_runs_tuned(tmp_path, monkeypatch, caplog):
    (video,) = write_collection(tmp_path / "videos", 1)
    store, resnet, resnext = run_default_job(video.parent, tmp_path, monkeypatch)
    assert not [record.message for record in caplog.records if record.name == "framesift"]
    needs = {name: Need(stream.offsets, stream.size) for name, stream in store.recipe.streams.items()}
    pixels, stored = read_video(Footage(str(video)), store.recipe.sampler, needs).pixels, store[video.name]
    assert (stored.appearance.shape, stored.motion.shape) == ((8, 4, 4, 2048), (8, 2048))
    assert cosine(stored.appearance[5], references.appearance("resnet101", resnet, pixels["appearance"][5])) > 0.999
    assert cosine(stored.motion[5], references.resnext_motion(resnext, pixels["motion"][5:6])) > 0.999
