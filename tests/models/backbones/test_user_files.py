"""A backbone in a Python file, and when that file may run."""

import pickle
import shutil

import msgspec
import pytest

from framesift.models.backbones import registry, user_files
from framesift.models.backbones.weights import load_body
from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline import extract
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.extractor import extract_video
from framesift.schemas import FramesiftError, open_store
from tests.videos import footage, write_video

CODE = """
from pathlib import Path
from torch import nn
from framesift.models import register_backbone

Path(__file__).with_name("ran").touch()
GAIN = 1

def amplified(x):
    return GAIN * x

class Net(nn.Conv2d):
    def forward(self, x):
        return amplified(super().forward(x))

register_backbone("net", Net(3, 5, 8, 8), size=32)
"""


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Starts afresh as a process of the user with this name would."""

    def become(user):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))
        monkeypatch.setattr(user_files, "allowed", set())
        monkeypatch.setattr(registry, "_by_file", {})
        (tmp_path / "ran").unlink(missing_ok=True)

    return become


@pytest.fixture
def file(tmp_path, monkeypatch, become):
    become("author")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(CODE)
    return tmp_path / "net.py"


def recipe_of(network, known=None):
    return resolve_recipe(None, {"appearance": str(network), "motion": "none", "samples": 2}, known)


def test_the_whole_file_counts_in_the_recipe(file, become):
    video = write_video(file.with_name("a.mp4"), footage(0))
    extract(video, "store", appearance="net.py", motion="none", samples=2, precision="fp32")
    become("author")
    extract(write_video(file.with_name("b.mp4"), footage(1)), "store")
    store = open_store("store")
    assert (store.recipe.streams["appearance"].network, store["b"].appearance.shape) == (str(file), (2, 4, 4, 5))
    assert recipe_of(shutil.copy(file, "moved.py")).fingerprint == store.recipe.fingerprint

    file.write_text(CODE.replace("GAIN = 1", "GAIN = 2"))
    become("author")
    with pytest.raises(FramesiftError, match="has changed"):
        extract(write_video(file.with_name("c.mp4"), footage(2)), "store")
    assert not file.with_name("ran").exists()
    with pytest.raises(FramesiftError, match="another recipe:\n  streams.appearance.definition"):
        extract(video, "store", appearance="net.py")
    extract(None, "doubled", regenerate_from="store", appearance="net.py", precision="fp32")
    assert open_store("doubled")["a"].appearance == pytest.approx(2 * store["a"].appearance, abs=1e-3)


def test_somebody_elses_recipe_runs_nothing_until_the_file_is_named(file, become):
    video = write_video(file.with_name("a.mp4"), footage(0))
    extract(video, "store", appearance="net.py", motion="none", samples=2)
    become("colleague")
    recipe = open_store("store").recipe
    file.with_name("copied.json").write_bytes(msgspec.json.encode(recipe))
    unpinned = msgspec.structs.replace(recipe.streams["appearance"], definition=None)
    for use in (
        lambda: extract(write_video(file.with_name("b.mp4"), footage(1)), "store"),
        lambda: extract(None, "new", regenerate_from="store", samples=3),
        lambda: extract(video, "new", recipe="copied.json"),
        lambda: extract_video(video, recipe),
        lambda: resolve_recipe(msgspec.structs.replace(recipe, streams={"appearance": unpinned}), {}),
        lambda: load_body("", pickle.loads(pickle.dumps(WorkerSettings(recipe))).recipe.streams["appearance"]),
    ):
        with pytest.raises(FramesiftError, match="only files that you have named"):
            use()
    assert not file.with_name("ran").exists()
    registry.find_backbone("net.py")  # as `framesift backbones net.py` does
    become("colleague")
    assert extract_video(video, recipe).appearance == pytest.approx(open_store("store")["a"].appearance, abs=0.05)


def test_a_worker_runs_the_file_of_the_job_that_it_was_sent(file, become):
    sent = pickle.dumps(WorkerSettings(recipe_of(file)))
    become("worker")
    assert load_body("", pickle.loads(sent).recipe.streams["appearance"]).out_channels == 5
    become("worker")
    file.unlink()
    with pytest.raises(FramesiftError, match="Every worker needs it"):
        load_body("", pickle.loads(sent).recipe.streams["appearance"])


def test_one_of_several_is_chosen_by_name(file):
    file.write_text(f"{CODE}register_backbone('clips', nn.Conv3d(3, 7, 1), size=32, frames=4)")
    file.with_name("recipe.toml").write_text('streams.motion.network = "net.py:clips"')
    assert resolve_recipe("recipe.toml", {}).shape_of("motion") == (8, 7)
    for name in ("net.py", "net.py:other"):
        with pytest.raises(FramesiftError, match="registers net, clips. Choose one"):
            recipe_of(name)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("", "must call framesift.models.register_backbone"),
        ("\n1 / 0", r"fails at line 2 \(ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import the_file_beside_it", "only installed packages"),
    ],
)
def test_a_broken_file_gets_one_message(file, code, message):
    file.write_text(code)
    with pytest.raises(FramesiftError, match=message):
        recipe_of(file)
