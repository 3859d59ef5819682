"""`export_features`, and a store as HCRN's HDF5 files."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import msgspec
import numpy as np

from framesift.pipeline.exchange import hdf5
from framesift.pipeline.exchange.numbering import video_numbers
from framesift.pipeline.exchange.outputs import Export
from framesift.pipeline.exchange.per_video import write_numpy, write_pth
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import Folder, Location, exists
from framesift.schemas.questions import Questions
from framesift.schemas.store.header import METADATA, PRECISIONS
from framesift.schemas.store.reader import Store, as_store


def export_features(
    store: Store | Location,
    out: Location,
    format: str = "hcrn",
    *,
    questions: Questions | None = None,
    ids: str | None = None,
    cells: bool | None = None,
    name: str = "",
    overwrite: bool = False,
    on_progress: Callable[[int, int], None] | None = None,
) -> int:
    """Writes files into the folder `out`, and returns the number of videos. Called again, it finishes them.

    HCRN's files need their numbers: from `questions`, or else by `ids`, which is "names" or "rows".
    `name` starts their names. `cells` keeps a grid, which only `hcrn`, and `npy` of fixed counts, do unasked.
    """
    if format not in ("hcrn", "npy", "npz", "pth"):
        raise UsageError(f"Unknown format {format!r}. Use hcrn, npy, npz or pth.")
    if format != "hcrn" and (questions is not None or ids or name):
        raise UsageError("--questions, --ids and --name are for --format hcrn.")
    if "/" in name:
        raise UsageError("--name is the start of the files' names, such as msvd-qa, and has no / in it.")
    features, folder = as_store(store), Folder(out)
    if not len(features):
        raise FramesiftError(f"{features.folder} has no videos to export.")
    if METADATA in folder.names() or folder.url.startswith(f"{features.folder.url}/"):
        raise FramesiftError(f"{folder} is a store, or part of one. Name another folder to export to.")
    is_timeline = features.recipe.sampler.is_timeline
    if format == "hcrn" and is_timeline:
        raise FramesiftError(
            f"{features.folder} holds timelines, and HCRN's files take the same number of samples for every video. "
            "Use --format npy, npz or pth, which need no videos. Or make another store with `framesift extract --from` "
            "and --samples, which needs them."
        )
    if cells is None:
        cells = format in ("hcrn", "npy") and not is_timeline
    export = Export(features, folder, cells, overwrite, on_progress)
    if format == "hcrn":
        numbers = video_numbers(features, questions, ids)
        _write_hcrn(export, numbers, f"{name}_" if name else "")
        return len(numbers)
    if format == "pth":
        write_pth(export)
    else:
        write_numpy(export, format)
    return len(features)


def _write_hcrn(export: Export, numbers: dict[str, int], prefix: str) -> None:
    store, out = export.store, export.out
    files = {stream: f"{prefix}{stream}_feat.h5" for stream in store.recipe.streams}
    mapping_name, mapping = prefix + hdf5.MAPPING_SUFFIX, hdf5.encode_mapping(numbers)
    attributes = _attributes(store, numbers, export.cells)
    if not export.overwrite:
        present = [name for name in files.values() if exists(f"{out.url}/{name}")]
        for name in present:
            if _attributes_in(out, name) != attributes:
                raise export.in_the_way(name)
        if out.read_if_present(mapping_name) not in (None, mapping):
            raise export.in_the_way(mapping_name)
        files = {stream: name for stream, name in files.items() if name not in present}

    with export.scratch() as scratch:
        with ExitStack() as held:
            opened = {stream: held.enter_context(hdf5.h5py().File(scratch / files[stream], "w")) for stream in files}
            _fill(opened, export, list(numbers) if files else [])
            for file in opened.values():
                file["ids"] = np.array(list(numbers.values()), np.int64)
                file[hdf5.MAPPING_DATASET] = np.frombuffer(mapping, np.uint8)
                file.attrs.update(attributes)
        (scratch / mapping_name).write_bytes(mapping)
        export.move_in(scratch, [*files.values(), mapping_name])


def _attributes(store: Store, numbers: dict[str, int], cells: bool) -> dict[str, str]:
    """They are equal only between exports of the same features under the same numbers."""
    checksums = store.index.where("stored", columns=["checksums"])["checksums"].to_pylist()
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


def _fill(files: dict[str, Any], export: Export, videos: list[str]) -> None:
    row = 0
    for ids, streams in export.batches(videos):
        for stream, file in files.items():
            values, key = np.array(streams[stream], np.float32), hdf5.HCRN_DATASETS.get(stream, f"{stream}_features")
            if not export.cells and "y" in export.store.recipe.streams[stream].dims:
                values = values.mean((2, 3), keepdims=True)
            # HCRN's appearance is (video, clip, frame, channel), and a grid's cells stand in for the frames.
            if stream == "appearance" or values.ndim > 3:
                values = values.reshape(*values.shape[:2], -1, values.shape[-1])
            file.require_dataset(key, (len(videos), *values.shape[1:]), np.float32)[row : row + len(ids)] = values
        row += len(ids)
