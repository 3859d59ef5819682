import hashlib
import socket
import threading
from dataclasses import replace

import msgspec
import pytest
import tenacity
import torch

from framesift.models import downloads
from framesift.models.backbones import registry
from framesift.models.backbones.built_in import resnext3d
from framesift.models.backbones.checkpoints import fetch_weights
from framesift.models.backbones.weights import load_body, random_state
from framesift.models.downloads import download
from framesift.models.recipes.resolver import resolve_recipe
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import files
from tests.hosts import resnext_shapes, save_as_in_2017, serving_hub, serving_releases
from tests.servers import QuietFiles, serving, serving_files

SEEDED = {"appearance_weights": "random", "motion_weights": "random"}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads._copy.retry, "wait", tenacity.wait_none())


def motion(**changes):
    return resolve_recipe("mstr", {"appearance": "none", **changes}).streams["motion"]


def published_resnext():
    """Each tensor is filled with its own number."""
    return {key: torch.tensor(float(n)).expand(shape) for n, (key, shape) in enumerate(resnext_shapes().items())}


def test_the_published_resnext_checkpoint_downloads_once_and_loads(tmp_path):
    state = published_resnext()
    save_as_in_2017(state, tmp_path / "resnext.pth")
    with serving_releases(tmp_path) as address:
        stream = motion(motion_weights=f"{address}/resnext.pth?token=SECRET")
    assert stream.checksum == hashlib.sha256((tmp_path / "resnext.pth").read_bytes()).hexdigest()
    assert "SECRET" not in stream.weights
    loaded = load_body("motion", stream).state_dict()
    assert all(torch.equal(loaded[key[7:]], values) for key, values in state.items() if ".fc." not in key)


def test_downloads_go_through_the_users_proxy(tmp_path, monkeypatch):
    (tmp_path / "weights").write_text("here")
    with serving_files(tmp_path) as address, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(FramesiftError, match=str(deaf.getsockname()[1])):
            download(f"http://{address}/weights")


def test_a_wrong_or_missing_download_is_an_error_that_names_the_ways_out(tmp_path):
    (tmp_path / "page.pth").write_text("<html>quota exceeded</html>")
    with serving_files(tmp_path) as address:
        for name, cause in (("page.pth", "checksum"), ("gone.pth", "Can't download")):
            stream = msgspec.structs.replace(motion(), weights=f"http://{address}/{name}")
            with pytest.raises(FramesiftError, match=f"{cause}.*--motion-weights.*--recipe quick"):
                load_body("motion", stream)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("fault", ["short", "stalled"])
def test_part_of_a_body_never_enters_the_cache(tmp_path, monkeypatch, fault):
    over = threading.Event()

    class Partial(QuietFiles):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"the start")
            over.wait(20 if fault == "stalled" else 0)

    monkeypatch.setattr(files, "STALL_SECONDS", 0.3 if fault == "stalled" else 20)
    with serving(Partial) as address:
        with pytest.raises(FramesiftError, match="Can't download"):
            download(f"http://{address}/weights.pth")
        over.set()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_dead_mirror_says_where_to_get_the_authors_copy_and_where_to_put_it(tmp_path, monkeypatch):
    backbone, checksum = registry.BUILT_IN["resnext101"], hashlib.sha256(b"the author's").hexdigest()
    with serving_releases(tmp_path) as address:
        mirror = replace(backbone.checkpoint, url=f"{address}/kinetics.pth")
        monkeypatch.setitem(registry.BUILT_IN, "resnext101", replace(backbone, checkpoint=mirror))
        place = tmp_path / "cache/hub/checkpoints/kinetics.pth"
        with pytest.raises(FramesiftError, match=f"drive.google.com.* save it as {place}"):
            fetch_weights("motion", mirror.url, checksum)
        place.write_bytes(b"the author's")
        assert fetch_weights("motion", mirror.url, checksum) == (place, checksum)


def test_the_hubs_weights_are_held_to_its_checksum_and_then_need_no_hub(tmp_path, monkeypatch):
    (tmp_path / "weights").write_bytes(b"published")
    checksum = hashlib.sha256(b"published").hexdigest()
    with serving_hub({"a/b": tmp_path / "weights"}, tmp_path / "hub", monkeypatch):
        (tmp_path / "weights").write_bytes(b"corrupted")
        for _ in range(2):
            with pytest.raises(FramesiftError, match=f"should be {checksum}"):
                fetch_weights("motion", "hf://a/b", None)
        (tmp_path / "weights").write_bytes(b"published")
        path, found = fetch_weights("motion", "hf://a/b", None)
    assert (path.read_bytes(), found) == (b"published", checksum)
    assert (
        fetch_weights("motion", "hf://a/b", None) == fetch_weights("motion", "hf://a/b", checksum) == (path, checksum)
    )


def test_addresses_that_differ_in_their_query_are_different_files(tmp_path):
    with serving_files(tmp_path) as address:
        for text in ("one", "two"):
            (tmp_path / "get").write_text(text)
            assert download(f"http://{address}/get?id={text}").read_text() == text


def test_weights_that_are_not_the_networks_are_refused(tmp_path):
    path, state = tmp_path / "weights.pth", published_resnext()
    cases = {
        "no conv1.weight of shape": {"conv1.weight": torch.zeros(1)},
        "no place for layer3.23": state | {"module.layer3.23.conv1.weight": torch.zeros(1)},
        "only tensors": {"state_dict": state, "code": resnext3d.build_body},
    }
    for message, checkpoint in cases.items():
        torch.save(checkpoint, path)
        with pytest.raises(FramesiftError, match=message):
            load_body("motion", motion(motion_weights=path))


def test_a_file_that_changed_since_the_store_was_made_is_refused(tmp_path):
    (tmp_path / "weights.pth").write_text("before")
    stream = motion(motion_weights=tmp_path / "weights.pth")
    (tmp_path / "weights.pth").write_text("after")
    with pytest.raises(FramesiftError, match="checksum"):
        load_body("motion", stream)


def test_seeded_weights_never_change():
    """Stores record only the word "random", so these numbers are part of the format."""
    state = random_state(torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.BatchNorm2d(2)))
    released = [-0.5097, -1.8974, 0.0305, 0.0169, 0.861, 1.1826, 0.0228, -0.0714, -0.0474, 0.0474, 0.9266, 1.0644]
    assert torch.cat([values.flatten() for values in state.values()]).tolist() == pytest.approx(released, abs=1e-4)


class TestRecipes:
    def test_weights_count_by_checksum_and_not_by_place(self, tmp_path):
        for name, text in {"a": "same", "b": "same", "c": "other"}.items():
            (tmp_path / name).write_text(text)
        a, b, c = (resolve_recipe("quick", {"motion_weights": tmp_path / name}) for name in "abc")
        assert a.fingerprint == b.fingerprint != c.fingerprint

    @pytest.mark.parametrize("kind", ["json", "yaml"])
    def test_a_stores_recipe_reads_back_from_a_file(self, kind, tmp_path):
        recipe = resolve_recipe("mstr", {"samples": 3, "grid": 7, **SEEDED})
        (tmp_path / f"recipe.{kind}").write_bytes(b"\xef\xbb\xbf" + getattr(msgspec, kind).encode(recipe))
        assert resolve_recipe(tmp_path / f"recipe.{kind}", {}) == recipe

    @pytest.mark.parametrize(
        ("base", "changes", "message"),
        [
            ("fast", {}, "Unknown recipe"),
            ("quick", {"motion": "i3d"}, "Unknown network"),
            ("quick", {"grid": 3}, "grid"),
            ("quick", {"samples": 0}, "samples"),
            ("quick", {"appearance": "none", "motion": "none"}, "at least one"),
            ("quick", {"motion": "none", "motion_weights": "random"}, "no motion network"),
        ],
    )
    def test_mistakes(self, base, changes, message):
        with pytest.raises(UsageError, match=message):
            resolve_recipe(base, changes)

    def test_an_edited_copy_of_a_stores_recipe_does_not_keep_the_old_weights(self, tmp_path):
        recipe = resolve_recipe("quick", SEEDED)
        (tmp_path / "new.pth").write_text("other weights")
        edited = msgspec.to_builtins(recipe)
        edited["streams"]["motion"]["weights"] = str(tmp_path / "new.pth")
        (tmp_path / "recipe.json").write_bytes(msgspec.json.encode(edited))
        with pytest.raises(FramesiftError, match="Remove the checksum"):
            resolve_recipe(tmp_path / "recipe.json", {}, recipe)

    def test_a_mistyped_setting_in_a_file_is_named(self, tmp_path):
        (tmp_path / "r.toml").write_text('[streams.appearance]\nnetwork = "resnet50"\ngird = 2')
        with pytest.raises(FramesiftError, match="unknown field `gird`"):
            resolve_recipe(tmp_path / "r.toml", {})
