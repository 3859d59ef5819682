"""What a recipe pins, and the models that are refused."""

import json
import pickle
import shutil
import sys

import msgspec
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.text_tower import TextTower
from framesift.schemas import FramesiftError
from tests.hf_models import write_siglip

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    write_siglip(folder := tmp_path_factory.mktemp("siglip"))
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def recipe_of(model, known=None, **changes):
    return resolve_recipe("siglip", {"appearance": f"hf:{model}"} | changes, known)


def output(recipe):
    return load_body("appearance", recipe.streams["appearance"])(torch.linspace(-1, 1, 3072).view(1, 3, 32, 32))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_model_counts_by_content_and_not_by_place(original, folder):
    recipe = recipe_of(folder)
    before = output(recipe)
    assert (recipe.fingerprint, recipe.differences(recipe_of(original))) == (recipe_of(original).fingerprint, [])
    vision = json.loads((folder / "config.json").read_text())["vision_config"]
    edit(folder / "config.json", vision_config=vision | {"hidden_act": "relu"})
    assert torch.equal(output(resolve_recipe(None, {}, recipe)), before)
    changed = resolve_recipe(None, {"appearance": f"hf:{folder}"}, recipe)
    assert [line.partition(":")[0] for line in recipe.differences(changed)] == ["streams.appearance.definition"]
    assert not torch.allclose(output(changed), before, atol=1e-3)
    edit(folder / "preprocessor_config.json", image_mean=[0.4, 0.5, 0.5])
    assert recipe_of(folder).fingerprint != changed.fingerprint


def test_a_stores_recipe_reads_back_from_a_file(folder, tmp_path):
    recipe = recipe_of(folder, grid=2, crop="center")
    (tmp_path / "recipe.json").write_bytes(msgspec.json.encode(recipe))
    assert resolve_recipe(tmp_path / "recipe.json", {}) == recipe


def test_the_hubs_main_may_move_and_the_cache_is_enough(original, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (repository := tmp_path / "models--owner--name/refs").mkdir(parents=True)
    shutil.copytree(original, repository.parent / "snapshots" / ("a" * 40))
    (repository / "main").write_text("a" * 40)
    recipe = recipe_of("owner/name")
    write_siglip(repository.parent / "snapshots" / ("b" * 40), words="other words", seed=1)
    (repository / "main").write_text("b" * 40)

    assert recipe.streams["appearance"].weights == f"hf://owner/name@{'a' * 40}"
    assert recipe_of("owner/name", known=recipe) == resolve_recipe(None, {}, recipe) == recipe
    assert torch.equal(output(recipe), output(recipe_of(original)))
    assert (TextTower(recipe).embed(["a cat"]) == TextTower(recipe_of(original)).embed(["a cat"])).all()
    assert recipe_of("owner/name").fingerprint != recipe.fingerprint == recipe_of(f"owner/name@{'a' * 40}").fingerprint


def test_weights_in_parts_or_in_torchs_format(original, folder):
    state, expected = safetensors.torch.load_file(original / "model.safetensors"), output(recipe_of(original))
    (folder / "model.safetensors").unlink()
    torch.save(state, folder / "pytorch_model.bin")
    assert torch.allclose(output(recipe_of(folder)), expected, atol=1e-4)
    transformers.AutoModel.from_pretrained(original, use_kernels=False).save_pretrained(folder, max_shard_size="50KB")
    recipe = recipe_of(folder)
    assert torch.allclose(output(recipe), expected, atol=1e-4)
    part = max(folder.glob("model-*.safetensors"))
    part.write_bytes(part.read_bytes()[:-4] + bytes(4))
    with pytest.raises(FramesiftError, match="checksum"):
        output(recipe)


@pytest.mark.parametrize("replacement", [{}, {"vision_model.head.probe": torch.zeros(3)}])
def test_missing_weights_are_never_made_up(folder, replacement):
    state = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del state["vision_model.head.probe"]
    safetensors.torch.save_file(state | replacement, folder / "model.safetensors")
    with pytest.raises(FramesiftError, match=r"not a checkpoint of hf:.*head.probe of shape \(1, 1, 32\)"):
        output(recipe_of(folder))


def test_seeded_weights_need_only_the_configuration(folder):
    (folder / "model.safetensors").unlink()
    with pytest.raises(FramesiftError, match="no file .*model.safetensors"):
        recipe_of(folder)
    recipe = recipe_of(folder, appearance_weights="random")
    shutil.rmtree(folder)
    assert torch.equal(output(recipe), output(recipe)) and output(recipe).std() > 0.1


def test_a_pickle_is_not_run(folder, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(MakesFolder(), 2))
    with pytest.raises(FramesiftError, match="not a file of weights"):
        output(recipe_of(folder))
    assert not (tmp_path / "ran").exists()


def test_a_configuration_cannot_name_kernels_or_files(original, folder):
    kernel = dict.fromkeys(["attn_implementation", "_attn_implementation_internal"], "owner/kernel")
    edit(folder / "config.json", transformers_weights="other.bin", **kernel)
    assert recipe_of(folder).fingerprint == recipe_of(original).fingerprint


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "bert"}, "type bert, but hf: takes siglip, clip"),
        ("config.json", {"auto_map": {"AutoModel": "code.Model"}}, "code of its own"),
        ("config.json", {"quantization_config": {}}, "quantised"),
        ("config.json", {"vision_config": 3}, "Can't read the configuration"),
        ("preprocessor_config.json", {"size": {"height": 32, "width": 48}}, "one square"),
        ("preprocessor_config.json", {"resample": 0}, "bilinearly or bicubically"),
    ],
)
def test_models_that_would_not_run_right_are_refused(folder, file, changes, message):
    edit(folder / file, **changes)
    with pytest.raises(FramesiftError, match=message):
        recipe_of(folder)


@pytest.mark.parametrize("name", ["", "siglip", "./nowhere", "/nowhere", "a/b/c", "https://example.com/a/b"])
def test_names_of_nothing(name):
    with pytest.raises(FramesiftError, match="neither a folder|no file /nowhere"):
        recipe_of(name)


def test_without_transformers_the_extra_is_named(folder, monkeypatch):
    recipe = recipe_of(folder)
    monkeypatch.setitem(sys.modules, "transformers", None)
    for use in (lambda: recipe_of(folder), lambda: output(recipe), lambda: TextTower(recipe)):
        with pytest.raises(FramesiftError, match=r"framesift\[hf\]"):
            use()
