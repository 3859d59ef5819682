import pytest

from framesift.models.recipes.drafts import read_draft
from framesift.schemas import FramesiftError


def test_case_spaces_and_decimal_points_do_not_count_except_in_a_path(tmp_path):
    (file := tmp_path / "recipe.YAML").write_text(
        "Sampler: {Kind: ' Uniform', samples: 12.0}\n"
        "streams:\n"
        "  Appearance: {network: ResNet18, grid: 2.0, weights: My.pth}\n"
        "  motion: {network: Mine, weights: RANDOM}\n"
    )
    draft = read_draft(file)
    appearance, motion = draft.streams["appearance"], draft.streams["motion"]
    assert (draft.sampler.kind, draft.sampler.samples) == ("uniform", 12)
    assert (appearance.network, appearance.grid, appearance.weights) == ("resnet18", 2, "My.pth")
    assert (motion.network, motion.weights) == ("Mine", "random")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sampler.kind = 'even'\nstreams = {}", "'even'.*Use events, saliency, uniform, hcrn, fps or stride"),
        ("streams.a = {network = 'resnet18', grid = 3}", "Use 1, 2, 4 or 7"),
        ("streams.a = {network = 'resnet18', gird = 2}", "gird.*may have weights, grid, size"),
        ("streams.a = {network = 'resnet18', grid = 2, Grid = 4}", "grid is given twice"),
    ],
)
def test_a_mistake_is_named_with_what_would_be_right(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(FramesiftError, match=message):
        read_draft(tmp_path / "recipe.toml")
