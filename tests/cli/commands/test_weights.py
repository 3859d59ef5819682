import hashlib
import shutil
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import constants

from framesift.models import weights
from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.text_tower import TextTower
from tests.hf_models import write_siglip
from tests.servers import QuietFiles, serving


def hub_of(folder):
    class Hub(QuietFiles):
        """Any path ends in the name of one of the folder's files."""

        def translate_path(self, path):
            return str(folder / path.rpartition("/")[2])

        def end_headers(self):
            file = Path(self.translate_path(self.path))
            self.send_header("X-Repo-Commit", "c" * 40)
            if file.is_file():
                self.send_header("ETag", f'"{hashlib.sha256(file.read_bytes()).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            super().end_headers()

    return serving(Hub)


def test_what_it_lists_is_enough_for_a_machine_with_no_network(framesift, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    write_siglip(published := tmp_path / "published")
    torch.save(timm.create_model("resnet18").state_dict(), published / "motion.pth")

    def move_to(machine, is_offline):
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / machine / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / machine / "torch"))

    with hub_of(published) as address:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, f"http://{address}")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", f"http://{address}")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        changes = {"appearance": "hf:owner/name", "motion": "resnet18-differences"}
        changes["motion_weights"] = f"http://{address}/motion.pth"
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in changes.items()]
        move_to("online", False)
        status, out, err = framesift("weights", *flags)
    assert status == 0 and "rsync" in err and len(out.splitlines()) == 2

    move_to("offline", True)
    status, _, err = framesift("weights", *flags)
    assert status == 1 and "HF_HUB_OFFLINE" in err
    for path in map(Path, out.splitlines()):
        (copy := tmp_path / "offline" / path.relative_to(tmp_path / "online")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copytree(path, copy, symlinks=True) if path.is_dir() else shutil.copy(path, copy)
    shutil.rmtree(tmp_path / "online")
    assert framesift("weights", *flags)[:2] == (0, out.replace("online", "offline"))
    assert TextTower(resolve_recipe(None, changes)).embed(["a cat"]).shape[0] == 1

    (weights(**changes)[1].paths[0]).write_bytes(b"cut")
    status, _, err = framesift("weights", *flags)
    assert status == 1 and "is not a file of weights" in err


def test_seeded_weights_need_no_files(framesift, tiny):
    status, out, err = framesift("weights", "--recipe", tiny)
    assert (status, out) == (0, "") and "appearance: resnet18 needs no files" in err
