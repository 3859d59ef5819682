"""Files that are downloaded once and checked."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fsspec.callbacks import TqdmCallback

from framesift.models.failures import first_line
from framesift.schemas import FramesiftError
from framesift.schemas.io import explain, fetch, redact, retried, scratch_folder, sha256_of

HUB = "hf://"
REMEMBERED_BYTES = 2**28


class MissingFileError(FramesiftError):
    """A model's folder or repository doesn't have a file."""


def cache_folder() -> Path:
    import torch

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


def model_file(place: str, names: Sequence[str], is_fresh: bool = False) -> tuple[str, Path]:
    """The first of these files that a folder or `hf://OWNER/NAME[@REVISION]` has, and the place with its commit.

    A copy in Hugging Face's cache is taken without asking the Hub, unless `is_fresh`.
    """
    if not place.startswith(HUB):
        for path in (Path(place, name) for name in names):
            if path.is_file():
                return place, path
        raise MissingFileError(f"There is no file {Path(place, names[0])}.")
    repository, revision = _repository(place)
    cached = _cached(place, names)
    # A later name waits for the Hub's word that it lacks the earlier ones, or machines would choose differently.
    found = next(iter(cached.values()), None)
    if is_fresh or found is None:
        try:
            found = _download_first(repository, revision, names, is_fresh)
        except FramesiftError:
            if is_fresh or (found := next(filter(None, cached.values()), None)) is None:
                raise
    return f"{HUB}{repository}@{found.parent.name}", found


def checked_model_file(place: str, names: Sequence[str]) -> tuple[Path, str]:
    """A `model_file` and its checksum. A download must have the one that the Hub gives for it."""
    is_folder = not place.startswith(HUB)
    at_hand = {} if is_folder else _cached(place, names)
    for is_second_try in (False, True):  # the first may only find a damaged copy in the cache
        commit, path = model_file(place, names, is_second_try)
        actual = checksum_of(path)
        expected = "" if is_folder or at_hand.get(path.name) else _published_checksum(commit, path.name)
        if actual.startswith(expected):
            return path, actual
        path.unlink()
    name = _repository(place)[0]
    raise FramesiftError(f"The checksum of {name} from Hugging Face is {actual}, but should be {expected}.")


def checksum_of(path: Path) -> str:
    """That of a large file is remembered until the file is touched, since each search would spend seconds on it."""
    status = path.stat()
    if status.st_size < REMEMBERED_BYTES:
        return sha256_of(path)
    version = (path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = cache_folder().with_name("checksums") / hashlib.sha256(repr(version).encode()).hexdigest()
    with suppress(OSError):
        if len(remembered := note.read_text(errors="replace")) == 64:
            return remembered
    checksum = sha256_of(path)
    with suppress(OSError):  # the cache may be read-only
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(checksum)
    return checksum


def is_hub_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def _repository(place: str) -> tuple[str, str | None]:
    repository, _, revision = place.removeprefix(HUB).partition("@")
    return repository, revision or None


def _cached(place: str, names: Sequence[str]) -> dict[str, Path | None]:
    """None for a file that is not in the cache. One that the repository is known to lack is left out."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _repository(place)
    found = {name: try_to_load_from_cache(repository, name, revision=revision) for name in names}
    return {name: Path(path) if path else None for name, path in found.items() if isinstance(path, str | None)}


def _download_first(repository: str, revision: str | None, names: Sequence[str], is_fresh: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    if is_hub_offline():
        raise FramesiftError(f"Can't download {repository} from Hugging Face, because HF_HUB_OFFLINE is set.")
    with _asking_hub(repository):
        for name in names:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(repository, name, revision=revision, force_download=is_fresh))
    raise MissingFileError(f"{repository} on Hugging Face has no {names[0]}.")


def _published_checksum(place: str, name: str) -> str:
    """Empty for a small file, which has git's hash instead."""
    import huggingface_hub as hub

    repository, revision = _repository(place)
    with _asking_hub(repository):
        tag = retried(hub.get_hf_file_metadata)(hub.hf_hub_url(repository, name, revision=revision)).etag or ""
    return tag if len(tag) == 64 else ""


@contextmanager
def _asking_hub(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:
        cause = first_line(error)
        if isinstance(error, errors.RepositoryNotFoundError):
            cause = "there is no such model, or it needs `hf auth login`"
        elif isinstance(error, errors.LocalEntryNotFoundError):  # which stands for any failure to look the file up
            is_refused = isinstance(error.__cause__, errors.HfHubHTTPError)
            cause = f"it answers {error.__cause__.response.status_code}" if is_refused else "no connection"
        raise FramesiftError(redact(f"Can't download {repository} from Hugging Face ({cause}).")) from error


@retried
def _copy(url: str, target: Path) -> None:
    bar = {"desc": redact(url).rpartition("/")[2], "unit": "B", "unit_scale": True, "leave": False, "disable": None}
    with TqdmCallback(bar) as progress:
        fetch(url, target, progress)


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
