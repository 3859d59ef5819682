import pickle

import msgspec
import pytest

from framesift.models.recipes.resolver import resolve_recipe
from framesift.schemas import Recipe, Sampler, UsageError

SEEDED = {"appearance_weights": "random", "motion_weights": "random"}


def test_a_recipe_without_later_settings_has_exactly_the_first_formats_fields():
    recipe = pickle.loads(pickle.dumps(resolve_recipe("mstr", SEEDED | {"sampler": "saliency", "crop": "none"})))
    written = msgspec.to_builtins(recipe)
    assert written["sampler"] == {"kind": "saliency", "samples": 8, "window": 16}
    assert " ".join(written["streams"]["motion"]) == "network weights checksum offsets size shape dims grid framing"
    assert recipe.oldest_format == 1


@pytest.mark.parametrize("changes", [{"fps": 0.5}, {"stride": 4}, {"crop": "center"}, {"spacing": 3}])
def test_a_later_setting_changes_the_fingerprint_and_survives_a_store(changes):
    plain = resolve_recipe("mstr", SEEDED | {"sampler": "uniform"})
    recipe = resolve_recipe(plain, changes)
    stored = msgspec.json.decode(msgspec.json.encode(recipe), type=Recipe)
    assert recipe.fingerprint != plain.fingerprint
    assert resolve_recipe(None, {}, stored) == resolve_recipe(None, changes, stored) == recipe


def test_spacing_counts_frames_between_a_clips_pictures():
    spaced = resolve_recipe("mstr", SEEDED | {"spacing": 3})
    assert spaced.streams["motion"].offsets == tuple(range(-24, 24, 3))
    assert spaced.streams["appearance"].offsets == (0,)
    assert resolve_recipe(spaced, {"spacing": 1}) == resolve_recipe("mstr", SEEDED)


def test_a_count_ends_a_timeline():
    assert Sampler("fps", fps=2).changed({"samples": 4}) == Sampler("events", 4)
    assert Sampler("fps", fps=2).changed({"stride": 4}) == Sampler("stride", stride=4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fps": 1, "samples": 4}, "--fps and --samples"),
        ({"fps": 1, "stride": 4}, "--fps and --stride"),
        ({"fps": 0}, "--fps must be"),
        ({"fps": float("nan")}, "--fps must be"),
        ({"stride": -1}, "--stride must be"),
        ({"sampler": "fps"}, "--sampler must be"),
        ({"spacing": 0}, "Use 1 to 64"),
        ({"spacing": 2, "motion": "none", "motion_weights": None}, "no effect"),
        ({"crop": "middle"}, "Use none or center"),
    ],
)
def test_contradictions_and_bad_numbers_are_named(changes, message):
    with pytest.raises(UsageError, match=message):
        resolve_recipe("mstr", SEEDED | changes)


def test_only_timelines_reserve_the_names_of_their_own_arrays(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text("streams.mask = {network = 'resnet18', weights = 'random'}")
    assert list(resolve_recipe(recipe, {}).streams) == ["mask"]
    with pytest.raises(UsageError, match="can't be called mask"):
        resolve_recipe(recipe, {"fps": 1})
