"""Files that are downloaded once and checked."""

import hashlib
import tempfile
from pathlib import Path

import torch
from fsspec.callbacks import TqdmCallback

from framesift.schemas.errors import FramesiftError
from framesift.schemas.storage import locate, redact, retried


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, sha256: str | None = None) -> Path:
    """The copy of any fsspec URL in torch's cache. A cut or wrong download never enters the cache.

    `sha256` may be just the first digits.
    """
    address = redact(url)
    cache = Path(torch.hub.get_dir(), "checkpoints")
    path = cache / f"{_tag(address)}-{_tag(url)}-{address.rpartition('/')[2][-100:]}"
    if sha256 is None and path.exists():
        return path
    # A store records an address without its signature or password, and the checksum tells the copy.
    for cached in cache.glob(f"{_tag(address)}-*"):
        if sha256 and sha256_of(cached).startswith(sha256):
            return cached
    if url.startswith("https://huggingface.co/") and is_hub_offline():
        raise FramesiftError(f"Can't download {address}, because HF_HUB_OFFLINE is set.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        try:
            _copy(url, partial)
        except Exception as error:
            raise FramesiftError(redact(f"Can't download {url} ({type(error).__name__}: {error}).")) from error
        if sha256 and not (actual := sha256_of(partial)).startswith(sha256):
            raise FramesiftError(f"The checksum of {redact(url)} is {actual}, but should be {sha256}.")
        partial.replace(path)
    return path


def is_hub_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


@retried
def _copy(url: str, target: Path) -> None:
    filesystem, path = locate(url)
    bar = {"desc": redact(url).rpartition("/")[2], "unit": "B", "unit_scale": True, "leave": False, "disable": None}
    with TqdmCallback(bar) as progress:
        filesystem.get_file(path, str(target), callback=progress)


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
