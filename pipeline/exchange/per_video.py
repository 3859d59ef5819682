"""An array for each video, as FrozenBiLM, Moment-DETR and ActionFormer read them: `npy`, `npz` and `pth`."""

import io
import logging
import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from framesift.pipeline.exchange import file_names
from framesift.pipeline.exchange.outputs import Export
from framesift.schemas import FramesiftError
from framesift.schemas.io import Folder, exists, in_parallel, sha256_of
from framesift.schemas.io.tables import write_csv

log = logging.getLogger("framesift")

RENAMED = "renamed.csv"


def write_numpy(export: Export, format: str) -> None:
    store, out = export.store, export.out
    paths = file_names.paths(store, _ignores_case(export))
    names = {video: {stream: f"{stream}/{paths[video]}.{format}" for stream in store.recipe.streams} for video in store}
    present = {name for stream in store.recipe.streams for name in _files(out, stream, format)}
    others = present.difference(*(some.values() for some in names.values()))
    renamed = _renamed(export, paths)

    def each_file(action: Callable[[str, bytes], None], ids: Sequence[str]) -> None:
        for some, streams in export.batches(ids):
            rows = ((names[i][stream], values[n]) for stream, values in streams.items() for n, i in enumerate(some))
            in_parallel(lambda row: action(row[0], _encoded(row[1], format)), rows)

    def compare(name: str, data: bytes) -> None:
        if name in present and out.read(name) != data:
            raise export.in_the_way(name)

    def add(name: str, data: bytes) -> None:
        if name not in present and not out.create(name, data):
            raise export.in_the_way(name)

    if export.overwrite:
        each_file(out.write, list(store))
    elif others:
        raise export.in_the_way(min(others))
    else:  # nothing is added until all that is there has proved to be an earlier part of this export
        each_file(compare, [video for video in store if not present.isdisjoint(names[video].values())])
        each_file(add, [video for video in store if not present.issuperset(names[video].values())])
    if renamed:
        out.write(RENAMED, renamed)
    for stream in store.recipe.streams:
        Folder(f"{out.url}/{stream}").sweep()
    if others:
        log.warning("Kept in %s, though not from this export: %d files, such as %r.", out, len(others), min(others))


def write_pth(export: Export) -> None:
    keys, out = file_names.keys(export.store), export.out
    renamed = _renamed(export, keys)
    shapes: dict[str, dict[str, tuple[int, ...]]] = {stream: {} for stream in export.store.recipe.streams}
    with export.scratch() as scratch:
        try:
            with ExitStack() as held:
                files = {stream: held.enter_context((scratch / stream).open("wb")) for stream in shapes}
                for ids, streams in export.batches(list(keys)):
                    for stream, videos in streams.items():
                        for video, values in zip(ids, videos, strict=True):
                            files[stream].write(values.astype(np.float16).data)
                            shapes[stream][keys[video]] = values.shape
            for stream in shapes:
                _save_tensors(scratch / stream, shapes[stream], scratch / f"{stream}.pth")
        except RuntimeError as error:  # which is how torch reports a failed write
            raise FramesiftError(f"Can't write to {out}; is its disk full? ({str(error).splitlines()[0]})") from error
        names = [f"{stream}.pth" for stream in shapes]
        for name in () if export.overwrite else names:
            if exists(f"{out.url}/{name}") and sha256_of(f"{out.url}/{name}") != sha256_of(scratch / name):
                raise export.in_the_way(name)
        export.move_in(scratch, names)
    if renamed:
        out.write(RENAMED, renamed)


def _save_tensors(source: Path, shapes: Mapping[str, tuple[int, ...]], target: Path) -> None:
    """`torch.save` wants all tensors at once. They are a mapped file, whose pages are let go as they are written."""
    import torch

    with source.open("r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    source.unlink()
    tensors, offset = {}, 0
    for key, shape in shapes.items():
        tensors[key] = torch.frombuffer(mapped, dtype=torch.float16, count=math.prod(shape), offset=offset).view(shape)
        offset += tensors[key].nbytes

    class Forgetful(io.BufferedWriter):
        def write(self, data: Any) -> int:
            mapped.madvise(mmap.MADV_DONTNEED)
            return super().write(data)

    with Forgetful(io.FileIO(target, "w")) as saved:
        torch.save(tensors, saved)


def _renamed(export: Export, names: Mapping[str, str]) -> bytes:
    """A table of the videos that other code won't find under their stems, if there are any."""
    if not (rows := [(video, name) for video, name in names.items() if name != file_names.stem(video)]):
        return b""
    table = write_csv([("video", "name"), *rows]).encode()
    if not export.overwrite and export.out.read_if_present(RENAMED) not in (None, table):
        raise export.in_the_way(RENAMED)
    log.warning("%d videos need other names, such as %r for %r. %s lists them.", len(rows), *rows[0][::-1], RENAMED)
    return table


def _ignores_case(export: Export) -> bool:
    """As a Mac's disk does, and most memory cards."""
    if not export.out.is_local:
        return False
    with export.scratch() as scratch:
        (scratch / "a").touch()
        return (scratch / "A").exists()


def _files(out: Folder, stream: str, format: str) -> list[str]:
    filesystem, path = out.locate(stream)
    return [stream + found.removeprefix(path) for found in filesystem.find(path) if found.endswith(f".{format}")]


def _encoded(values: np.ndarray, format: str) -> bytes:
    file = io.BytesIO()
    np.savez(file, features=values) if format == "npz" else np.save(file, values)
    return file.getvalue()
