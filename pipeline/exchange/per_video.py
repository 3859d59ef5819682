"""An array for each video, as FrozenBiLM, Moment-DETR and ActionFormer read them: `npy`, `npz` and `pth`."""

import io
import logging
import math
import mmap
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from framesift.pipeline.exchange import file_names
from framesift.pipeline.exchange.outputs import Export
from framesift.schemas.features import Samples
from framesift.schemas.io import Folder, exists, in_parallel, sha256_of
from framesift.schemas.io.folder import Content
from framesift.schemas.io.tables import write_csv

log = logging.getLogger("framesift")

RENAMED = "renamed.csv"

Shapes = dict[str, tuple[int, ...]]  # by key


def write_numpy(export: Export, format: str) -> None:
    store, out = export.store, export.out
    paths = file_names.paths(store, _ignores_case(export))
    names = {video: {stream: f"{stream}/{paths[video]}.{format}" for stream in store.recipe.streams} for video in store}
    present = {name for stream in store.recipe.streams for name in out.files(stream) if name.endswith(f".{format}")}
    others = present.difference(*(some.values() for some in names.values()))
    renamed = _renamed(export, paths)

    def each_file(action: Callable[[str, Content], None], ids: Sequence[str]) -> None:
        for some, streams in export.batches(ids):
            files = {
                names[video][stream]: partial(WRITERS[format], export, features)
                for stream, videos in streams.items()
                for video, features in zip(some, videos, strict=True)
            }
            in_parallel(lambda file: action(*file), files.items())

    def compare(name: str, data: Content) -> None:
        if name in present and not out.holds(name, data):
            raise export.in_the_way(name)

    def add(name: str, data: Content) -> None:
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
    names = [f"{stream}.pth" for stream in export.store.recipe.streams]
    with export.scratch() as scratch:
        for stream, shapes in _write_values(export, keys, scratch).items():
            _save_tensors(scratch / stream, shapes, scratch / f"{stream}.pth")
        for name in () if export.overwrite else names:
            if exists(f"{out.url}/{name}") and sha256_of(f"{out.url}/{name}") != sha256_of(scratch / name):
                raise export.in_the_way(name)
        export.move_in(scratch, names)
    if renamed:
        out.write(RENAMED, renamed)


def _write_values(export: Export, keys: Mapping[str, str], folder: Path) -> dict[str, Shapes]:
    """A file for each stream, with its videos end to end."""
    shapes: dict[str, Shapes] = defaultdict(dict)
    for ids, streams in export.batches(list(keys)):
        for stream, videos in streams.items():
            with (folder / stream).open("ab") as file:
                for video, features in zip(ids, videos, strict=True):
                    file.writelines(block.astype(np.float16).data for block in export.converted(features))
                    shapes[stream][keys[video]] = export.shape_of(features)
    return shapes


def _save_tensors(source: Path, shapes: Shapes, target: Path) -> None:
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
    video, name = rows[0]
    log.warning("%d videos need other names, such as %r for %r. %s lists them.", len(rows), name, video, RENAMED)
    return table


def _ignores_case(export: Export) -> bool:
    """As a Mac's disk does, and most memory cards."""
    if not export.out.is_local:
        return False
    with export.scratch() as scratch:
        (scratch / "a").touch()
        return (scratch / "A").exists()


def _write_npy(export: Export, video: Samples, file: IO[bytes]) -> None:
    """As `np.save` does, which wants the whole array."""
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": export.shape_of(video)}
    )
    file.writelines(block.data.cast("B") for block in export.converted(video))


def _write_npz(export: Export, video: Samples, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive, archive.open("features.npy", "w", force_zip64=True) as member:
        _write_npy(export, video, member)


WRITERS = {"npy": _write_npy, "npz": _write_npz}
