import shutil

import numpy as np
import pytest
import torch

from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.text_tower import TextTower, aligned_stream
from framesift.models.text_vectors import TextVectors
from framesift.schemas import FramesiftError
from tests.hf_models import write_siglip

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    write_siglip(folder)
    return folder


def test_texts_are_embedded_as_transformers_does_it(folder, monkeypatch):
    monkeypatch.setattr("framesift.models.text_tower.BATCH", 2)
    texts = ["A Red square", "", "the cat " * 40, "what is moving?", "dog \udcff"]
    recipe = resolve_recipe("siglip", {"appearance": f"hf:{folder}"})
    tower = TextTower(recipe)
    model = transformers.AutoModel.from_pretrained(folder, use_kernels=False)
    plain = [text.lower().replace("\udcff", "?") for text in texts]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        plain, padding="max_length", max_length=16, truncation=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = model(input_ids=tokens.input_ids, pixel_values=torch.zeros(1, 3, 32, 32))
    np.testing.assert_allclose(tower.embed(texts), expected.text_embeds, atol=1e-5)
    assert TextVectors(recipe).logit_scale() == pytest.approx(model.logit_scale.exp().item())
    assert not [key for key in tower.model.state_dict() if "vision" in key]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"appearance": "resnet18"}, "resnet18"), ({"grid": 2}, "--grid"), ({}, "random weights")],
)
def test_features_that_know_no_text_name_the_recipe_that_does(changes, cause):
    with pytest.raises(FramesiftError, match=f"{cause}.*--recipe siglip"):
        aligned_stream(resolve_recipe("siglip", changes | {"appearance_weights": "random"}))


def test_other_weights_or_no_tokenizer_are_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    recipe = resolve_recipe("siglip", {"appearance": f"hf:{copy}"})
    (copy / "tokenizer.json").unlink()
    with pytest.raises(FramesiftError, match="tokenizer.json"):
        TextTower(recipe)
    write_siglip(copy, seed=1)
    with pytest.raises(FramesiftError, match="checksum"):
        TextTower(recipe)
