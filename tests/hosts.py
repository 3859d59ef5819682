"""Loopback stand-ins for the hosts of published weights, and files of the forms that they serve."""

import hashlib
import io
import shutil
from collections import OrderedDict
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch
from huggingface_hub import constants, file_download

from tests.servers import QuietFiles, serving


def resnext_shapes():
    """The published file's keys and shapes, from its layer list."""
    shapes, channels = {"conv1.weight": (64, 3, 7, 7, 7), "fc.weight": (400, 2048), "fc.bias": (400,)}, 64
    norms = {"bn1": 64}
    for layer, (width, blocks) in enumerate([(128, 3), (256, 4), (512, 23), (1024, 3)], 1):
        shapes[f"layer{layer}.0.downsample.0.weight"] = (2 * width, channels, 1, 1, 1)
        norms[f"layer{layer}.0.downsample.1"] = 2 * width
        for block in range(blocks):
            convs = [(width, channels, 1, 1, 1), (width, width // 32, 3, 3, 3), (2 * width, width, 1, 1, 1)]
            for number, shape in enumerate(convs, 1):
                shapes[f"layer{layer}.{block}.conv{number}.weight"] = shape
                norms[f"layer{layer}.{block}.bn{number}"] = shape[0]
            channels = 2 * width
    for name, size in norms.items():
        shapes |= {f"{name}.{part}": (size,) for part in ("weight", "bias", "running_mean", "running_var")}
    return {f"module.{key}": shape for key, shape in shapes.items()}


class OldTensor:
    """Pickles as a tensor of torch 0.2 did."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        storage, tensor = self.tensor._typed_storage(), self.tensor
        return torch._utils._rebuild_tensor, (storage, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def save_as_in_2017(state, path):
    """A trainer's checkpoint from a GPU, in the format from before zip files, with the optimiser's state."""
    moments = {id(values): {"momentum_buffer": OldTensor(torch.zeros(3))} for values in state.values()}
    group = {"lr": 0.001, "momentum": 0.9, "dampening": 0.9, "nesterov": False, "params": list(moments)}
    checkpoint = {
        "epoch": 200,
        "arch": "resnext-101",
        "state_dict": OrderedDict((key, OldTensor(values)) for key, values in state.items()),
        "optimizer": {"state": moments, "param_groups": [group]},
    }
    with mock.patch.object(torch.serialization, "location_tag", lambda storage: "cuda:0"):
        torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    with path.open("rb") as file:
        assert b"cuda:0" in file.read(io.DEFAULT_BUFFER_SIZE)


class Releases(QuietFiles):
    """Sends each download on to a signed address."""

    def send_head(self):
        if "signature=" in self.path:
            return super().send_head()
        self.send_response(302)
        self.send_header("Location", f"/{self.path.partition('?')[0].rpartition('/')[2]}?signature=made-up")
        self.send_header("Content-Length", "0")
        return self.end_headers()


@contextmanager
def serving_releases(folder):
    with serving(partial(Releases, directory=folder)) as address:
        yield f"http://{address}/owner/project/releases/download/tag"


@contextmanager
def serving_hub(files, cache, monkeypatch):
    """Answers for each repository's file as the Hub does for one in Xet storage. Only Xet's transfer is replaced."""
    checksums = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    xet_files = {checksums[name][::-1]: path for name, path in files.items()}

    class Hub(QuietFiles):
        def do_HEAD(self):
            name = self.path[1:].partition("/resolve/")[0]
            self.send_response(302)
            self.send_header("Location", f"http://localhost:{self.server.server_port}/bridge")
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("X-Linked-Etag", f'"{checksums[name]}"')
            self.send_header("X-Linked-Size", str(files[name].stat().st_size))
            self.send_header("X-Xet-Hash", checksums[name][::-1])
            self.send_header("X-Xet-Refresh-Route", f"{constants.ENDPOINT}/api/models/{name}/xet-read-token/main")
            self.end_headers()

        def do_GET(self):
            self.send_error(404)

    def xet_get(*, incomplete_path, xet_file_data, **options):
        shutil.copyfile(xet_files[xet_file_data.file_hash], incomplete_path)

    with serving(Hub) as address:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, f"http://{address}")
        settings = {"ENDPOINT": f"http://{address}", "HUGGINGFACE_CO_URL_TEMPLATE": template}
        settings |= {"HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        for name, value in (settings | {"HF_HUB_DISABLE_XET": False, "HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
        monkeypatch.setattr(file_download, "xet_get", xet_get)
        yield
