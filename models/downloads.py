"""Files that are downloaded once and checked."""

import hashlib
from pathlib import Path

import torch
from fsspec.callbacks import TqdmCallback

from framesift.models.hardware import first_line
from framesift.schemas import FramesiftError
from framesift.schemas.io import explain, fetch, redact, retried, scratch_folder, sha256_of


def cache_folder() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints")


def download(url: str, sha256: str | None = None) -> Path:
    """The copy of any fsspec URL in torch's cache. A cut or wrong download never enters the cache.

    `sha256` may be just the first digits.
    """
    address = redact(url)
    cache, name = cache_folder(), address.rpartition("/")[2][-100:]
    path = cache / f"{_tag(address)}-{_tag(url)}-{name}"
    if sha256 is None and path.exists():
        return path
    # A store records an address without its signature or password, and the checksum tells the copy.
    # One under the file's own name was put there by hand.
    for cached in (*cache.glob(f"{_tag(address)}-*"), cache / name):
        if sha256 and cached.is_file() and sha256_of(cached).startswith(sha256):
            return cached
    if url.startswith("https://huggingface.co/") and is_hub_offline():
        raise FramesiftError(f"Can't download {address}, because HF_HUB_OFFLINE is set.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as scratch:
        partial = scratch / path.name
        try:
            _copy(url, partial)
        except Exception as error:
            raise FramesiftError(f"Can't download {address} ({explain(error)}).") from error
        if sha256 and not (actual := sha256_of(partial)).startswith(sha256):
            raise FramesiftError(f"The checksum of {redact(url)} is {actual}, but should be {sha256}.")
        partial.replace(path)
    return path


def from_hub(repository: str, name: str, sha256: str | None = None) -> tuple[Path, str]:
    """A file in Hugging Face's cache, and its checksum. Without `sha256`, a download must have the Hub's own."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, name)
    if isinstance(cached, str):
        if not (actual := sha256_of(Path(cached))).startswith(sha256 or ""):
            raise FramesiftError(f"The checksum of {Path(cached).resolve()} is {actual}, but should be {sha256}.")
        return Path(cached), actual
    if is_hub_offline():
        raise FramesiftError(f"Can't download {repository} from Hugging Face, because HF_HUB_OFFLINE is set.")
    try:
        expected = sha256 or retried(hub.get_hf_file_metadata)(hub.hf_hub_url(repository, name)).etag or ""
        for is_second_try in (False, True):  # the first may only find a damaged copy in the cache
            path = Path(hub.hf_hub_download(repository, name, force_download=is_second_try))
            actual = sha256_of(path)
            if actual.startswith(expected) or (not sha256 and len(expected) != 64):  # a small file has git's hash
                return path, actual
            path.unlink()
    except Exception as error:
        is_cut_off = isinstance(error, hub.errors.LocalEntryNotFoundError)
        cause = "no connection" if is_cut_off else first_line(error)
        raise FramesiftError(redact(f"Can't download {repository} from Hugging Face ({cause}).")) from error
    raise FramesiftError(f"The checksum of {repository} from Hugging Face is {actual}, but should be {expected}.")


def is_hub_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


@retried
def _copy(url: str, target: Path) -> None:
    bar = {"desc": redact(url).rpartition("/")[2], "unit": "B", "unit_scale": True, "leave": False, "disable": None}
    with TqdmCallback(bar) as progress:
        fetch(url, target, progress)


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
