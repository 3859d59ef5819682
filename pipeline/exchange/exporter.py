"""A store as HCRN's HDF5 files, or as a NumPy file for each video."""

import hashlib
import io
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from framesift.pipeline.exchange import hdf5
from framesift.pipeline.exchange.numbering import video_numbers
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import Folder, Location, ahead, exists, in_parallel, scratch_folder
from framesift.schemas.questions import Questions
from framesift.schemas.store.header import METADATA, PRECISIONS
from framesift.schemas.store.reader import Store, open_store, without_suffix

log = logging.getLogger("framesift")

OnProgress = Callable[[int, int], None]
Batches = Iterator[tuple[Sequence[str], dict[str, np.ndarray]]]
Reader = Callable[[Sequence[str]], Batches]


def export_features(
    store: Location,
    out: Location,
    format: str = "hcrn",
    *,
    questions: Questions | None = None,
    ids: str | None = None,
    cells: bool = True,
    name: str = "",
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
) -> int:
    """Writes float32 files into the folder `out`, and returns the number of videos. Called again, it finishes them.

    HCRN's files need their numbers: from `questions`, or else by `ids`, which is "names" or "rows".
    `name` starts their names. Without `cells`, a grid is averaged to one cell.
    """
    if format not in ("hcrn", "npy"):
        raise UsageError(f"Unknown format {format!r}. Use hcrn or npy.")
    if format == "npy" and (questions is not None or ids or name):
        raise UsageError("--questions, --ids and --name are for --format hcrn.")
    if "/" in name:
        raise UsageError("--name is the start of the files' names, such as msvd-qa, and has no / in it.")
    features, folder = open_store(store), Folder(out)
    if not len(features):
        raise FramesiftError(f"{features.folder} has no videos to export.")
    if METADATA in folder.names() or folder.url.startswith(f"{features.folder.url}/"):
        raise FramesiftError(f"{folder} is a store, or part of one. Name another folder to export to.")
    read = partial(_batches, features, cells, on_progress)
    if format == "npy":
        _write_npy(features, folder, overwrite, read)
        return len(features)
    numbers = video_numbers(features, questions, ids)
    _write_hcrn(features, numbers, folder, f"{name}_" if name else "", cells, overwrite, read)
    return len(numbers)


def _batches(store: Store, cells: bool, on_progress: OnProgress | None, ids: Sequence[str]) -> Batches:
    streams = store.recipe.streams
    video_bytes = 4 * sum(math.prod(store.recipe.shape_of(name)) for name in streams)
    step = min(max(hdf5.BATCH_BYTES // video_bytes, 1), 1024)

    def read(start: int) -> tuple[Sequence[str], dict[str, np.ndarray]]:
        some = ids[start : start + step]
        values = {name: store.read(some, name).astype(np.float32) for name in streams}
        if not cells:
            values |= {name: values[name].mean((2, 3), keepdims=True) for name in streams if "y" in streams[name].dims}
        return some, values

    for number, batch in enumerate(ahead(read, range(0, len(ids), step)), 1):
        yield batch
        if on_progress:
            on_progress(min(number * step, len(ids)), len(ids))


def _in_the_way(out: Folder, name: str) -> FramesiftError:
    return FramesiftError(f"{out}/{name} exists, and is not from this export. Name another folder, or add --overwrite.")


def _write_hcrn(
    store: Store, numbers: dict[str, int], out: Folder, prefix: str, cells: bool, overwrite: bool, read: Reader
) -> None:
    files = {stream: f"{prefix}{stream}_feat.h5" for stream in store.recipe.streams}
    mapping_name, mapping = prefix + hdf5.MAPPING_SUFFIX, hdf5.encode_mapping(numbers)
    attributes = _attributes(store, numbers, cells)
    if not overwrite:
        present = [name for name in files.values() if exists(f"{out.url}/{name}")]
        for name in present:
            if _attributes_in(out, name) != attributes:
                raise _in_the_way(out, name)
        if out.read_if_present(mapping_name) not in (None, mapping):
            raise _in_the_way(out, mapping_name)
        files = {stream: name for stream, name in files.items() if name not in present}

    if out.is_local:
        Path(out.url).mkdir(parents=True, exist_ok=True)
    # The files get their names only when they are whole.
    with scratch_folder(out.url if out.is_local else None) as scratch:
        try:
            with ExitStack() as held:
                opened = {s: held.enter_context(hdf5.h5py().File(scratch / name, "w")) for s, name in files.items()}
                _fill(opened, read(list(numbers) if files else []), len(numbers))
                for file in opened.values():
                    file["ids"] = np.array(list(numbers.values()), np.int64)
                    file[hdf5.MAPPING_DATASET] = np.frombuffer(mapping, np.uint8)
                    file.attrs.update(attributes)
        except RuntimeError as error:  # which is how h5py reports a failed write when it closes the file
            raise FramesiftError(f"Can't write to {out}; is its disk full? ({str(error).splitlines()[0]})") from error
        (scratch / mapping_name).write_bytes(mapping)
        names = [*files.values(), mapping_name]
        for name in names if overwrite else ():  # all first, so that a kill can't leave half of each export
            out.delete(name)
        for name in names:
            filesystem, target = out.locate(name)
            os.replace(scratch / name, target) if out.is_local else filesystem.put_file(str(scratch / name), target)


def _attributes(store: Store, numbers: dict[str, int], cells: bool) -> dict[str, str]:
    """They are equal only between exports of the same features under the same numbers."""
    checksums = store.index.where("stored")["checksums"].to_pylist()
    content = [numbers, [each for video, each in zip(store, checksums, strict=True) if video in numbers]]
    attributes = {hdf5.CONTENT_ATTRIBUTE: hashlib.sha256(msgspec.json.encode(content)).hexdigest()}
    if cells:  # the values are the recipe's own, so an import can go on under it
        attributes[hdf5.RECIPE_ATTRIBUTE] = msgspec.json.encode(store.recipe).decode()
        attributes[hdf5.PRECISION_ATTRIBUTE] = max(store.precisions(), key=PRECISIONS.index)
    return attributes


def _attributes_in(out: Folder, name: str) -> dict[str, str]:
    filesystem, path = out.locate(name)
    with filesystem.open(path) as opened:
        try:
            with hdf5.h5py().File(opened, "r") as file:
                return {key: str(value) for key, value in file.attrs.items()}
        except OSError:  # it isn't HDF5
            return {}


def _fill(files: dict[str, Any], batches: Batches, videos: int) -> None:
    row = 0
    for ids, streams in batches:
        for stream, file in files.items():
            values, key = streams[stream], hdf5.HCRN_DATASETS.get(stream, f"{stream}_features")
            # HCRN's appearance is (video, clip, frame, channel), and a grid's cells stand in for the frames.
            if stream == "appearance" or values.ndim > 3:
                values = values.reshape(*values.shape[:2], -1, values.shape[-1])
            file.require_dataset(key, (videos, *values.shape[1:]), np.float32)[row : row + len(ids)] = values
        row += len(ids)


def _write_npy(store: Store, out: Folder, overwrite: bool, read: Reader) -> None:
    stems = {video: without_suffix(video) for video in store}
    if len(set(stems.values())) < len(stems):
        stems = {video: video for video in store}
    if unsafe := [video for video in stems if {"", ".", ".."} & set(video.split("/"))]:
        raise FramesiftError(f"The id {unsafe[0]!r} isn't a path below a folder. Export with --format hcrn instead.")
    names = {video: {stream: f"{stream}/{stems[video]}.npy" for stream in store.recipe.streams} for video in store}
    present = {name for stream in store.recipe.streams for name in _npy_files(out, stream)}
    others = present.difference(*(some.values() for some in names.values()))

    def each_file(action: Callable[[str, bytes], None], ids: Sequence[str]) -> None:
        for some, streams in read(ids):
            rows = ((names[i][stream], values[n]) for stream, values in streams.items() for n, i in enumerate(some))
            in_parallel(lambda row: action(row[0], _as_npy(row[1])), rows)

    def compare(name: str, data: bytes) -> None:
        if name in present and out.read(name) != data:
            raise _in_the_way(out, name)

    def add(name: str, data: bytes) -> None:
        if name not in present and not out.create(name, data):
            raise _in_the_way(out, name)

    if overwrite:
        each_file(out.write, list(store))
    elif others:
        raise _in_the_way(out, min(others))
    else:  # nothing is added until all that is there has proved to be an earlier part of this export
        each_file(compare, [video for video in store if not present.isdisjoint(names[video].values())])
        each_file(add, [video for video in store if not present.issuperset(names[video].values())])
    for stream in store.recipe.streams:
        Folder(f"{out.url}/{stream}").sweep()
    if others:
        log.warning("Kept in %s, though not from this export: %d files, such as %r.", out, len(others), min(others))


def _npy_files(out: Folder, stream: str) -> list[str]:
    filesystem, path = out.locate(stream)
    return [stream + found.removeprefix(path) for found in filesystem.find(path) if found.endswith(".npy")]


def _as_npy(values: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), values)
    return file.getvalue()
