"""A store as HCRN's HDF5 files, or as a NumPy file for each video."""

import hashlib
import io
import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from framesift.pipeline.exchange import hdf5
from framesift.schemas.errors import FramesiftError, UsageError
from framesift.schemas.header import METADATA, PRECISIONS
from framesift.schemas.questions import Questions
from framesift.schemas.questions.table import as_rows
from framesift.schemas.storage import TEMPORARY_PREFIX, Folder, Location
from framesift.schemas.store import Store, open_store, without_suffix
from framesift.schemas.threads import ahead, in_parallel

OnProgress = Callable[[int, int], None]


def export_features(
    store: Location,
    out: Location,
    format: str = "hcrn",
    *,
    questions: Questions | None = None,
    cells: bool = True,
    name: str = "",
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
) -> int:
    """Writes float32 files into the folder `out`, and returns the number of videos.

    Without `cells`, a grid is averaged to one cell. `questions` and `name` give HCRN's files their ids and names.
    """
    if format not in ("hcrn", "npy"):
        raise UsageError(f"Unknown format {format!r}. Use hcrn or npy.")
    if format == "npy" and (questions is not None or name):
        raise UsageError("--questions and --name are for --format hcrn.")
    if "/" in name:
        raise UsageError("--name is the start of the files' names, such as msvd-qa, and has no / in it.")
    source, folder = open_store(store), Folder(out)
    if not len(source):
        raise FramesiftError(f"{source.folder} has no videos to export.")
    prefix = f"{name}_" if name else ""
    hcrn_files = [hdf5.file_name(prefix, stream) for stream in source.recipe.streams] + [prefix + hdf5.MAPPING_SUFFIX]
    present = set(folder.names())
    if METADATA in present:
        raise FramesiftError(f"{folder} is a store. Name another folder to export to.")
    if not overwrite and (taken := present.intersection(hcrn_files if format == "hcrn" else source.recipe.streams)):
        raise FramesiftError(f"{folder}/{min(taken)} exists. Name another folder, or add --overwrite.")
    batches = _batches(source, cells, on_progress or (lambda done, total: None))
    if format == "hcrn":
        _write_hcrn(source, batches, video_numbers(source, questions), folder, prefix, cells)
    else:
        _write_npy(source, batches, folder)
    return len(source)


def video_numbers(store: Store, questions: Questions | None) -> dict[str, int]:
    """Integer ids: the question table's, else the number in each file's name, else the row."""
    given: dict[str, int] = {}
    for question in as_rows(questions) if questions is not None else ():
        if question.video_number is not None and question.video in store:
            video = store.resolve(question.video)
            if given.setdefault(video, question.video_number) != question.video_number:
                raise FramesiftError(f"The questions number {video} both {given[video]} and {question.video_number}.")
    if len(set(given.values())) < len(given):
        raise FramesiftError("The questions give two videos the same number. Export with one data set's table.")
    if given:  # videos that no question asks about go after the others
        others = (video for video in store if video not in given)
        return given | {video: number for number, video in enumerate(others, max(given.values()) + 1)}
    named = {video: re.fullmatch(r"\D*([0-9]{1,18})\D*", PurePosixPath(video).stem) for video in store}
    numbers = {video: int(match[1]) for video, match in named.items() if match}
    return numbers if len(set(numbers.values())) == len(store) else {video: row for row, video in enumerate(store)}


Batches = Iterator[tuple[Sequence[str], dict[str, np.ndarray]]]


def _batches(store: Store, cells: bool, on_progress: OnProgress) -> Batches:
    ids, streams = list(store), store.recipe.streams
    video_bytes = 4 * store.recipe.sampler.samples * sum(math.prod(stream.shape) for stream in streams.values())
    step = min(max(hdf5.BATCH_BYTES // video_bytes, 1), 1024)

    def read(start: int) -> tuple[Sequence[str], dict[str, np.ndarray]]:
        some = ids[start : start + step]
        values = {name: store.read(some, name).astype(np.float32) for name in streams}
        if not cells:
            values |= {name: values[name].mean((2, 3), keepdims=True) for name in streams if "y" in streams[name].dims}
        return some, values

    for number, batch in enumerate(ahead(read, range(0, len(ids), step)), 1):
        yield batch
        on_progress(min(number * step, len(ids)), len(ids))


def _write_hcrn(store: Store, batches: Batches, numbers: dict[str, int], out: Folder, prefix: str, cells: bool) -> None:
    h5py = hdf5.h5py()
    if out.is_local:
        Path(out.url).mkdir(parents=True, exist_ok=True)
    # The files get their names only when they are whole.
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=out.url if out.is_local else None) as scratch:
        with _naming_failures(out), ExitStack() as held:
            paths = {name: Path(scratch, hdf5.file_name(prefix, name)) for name in store.recipe.streams}
            files = {name: held.enter_context(h5py.File(path, "w")) for name, path in paths.items()}
            row = 0
            for ids, streams in batches:
                for name, values in streams.items():
                    values = _as_hcrn_has_it(name, values)
                    key, shape = hdf5.HCRN_DATASETS.get(name, f"{name}_features"), (len(store), *values.shape[1:])
                    files[name].require_dataset(key, shape, np.float32)[row : row + len(ids)] = values
                row += len(ids)
            checksums = store.index.where("stored")["checksums"].to_pylist()
            content = hashlib.sha256(msgspec.json.encode([numbers, checksums])).hexdigest()
            for file in files.values():
                file["ids"] = np.array([numbers[video] for video in store], np.int64)
                file.attrs[hdf5.CONTENT_ATTRIBUTE] = content
                if cells:  # the numbers are the recipe's own, so an import can go on under it
                    file.attrs[hdf5.RECIPE_ATTRIBUTE] = msgspec.json.encode(store.recipe).decode()
                    file.attrs[hdf5.PRECISION_ATTRIBUTE] = max(store.precisions(), key=PRECISIONS.index)
        out.write(prefix + hdf5.MAPPING_SUFFIX, hdf5.encode_mapping(numbers))
        for path in paths.values():
            filesystem, target = out.locate(path.name)
            path.replace(target) if out.is_local else filesystem.put_file(str(path), target)


@contextmanager
def _naming_failures(out: Folder) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # which is how h5py reports a failed write when it closes the file
        raise FramesiftError(f"Can't write to {out}; is its disk full? ({str(error).splitlines()[0]})") from error


def _as_hcrn_has_it(stream: str, values: np.ndarray) -> np.ndarray:
    """Appearance is (video, clip, frame, channel) there, and a grid's cells stand in for the frames."""
    if stream == "appearance" or values.ndim > 3:
        return values.reshape(*values.shape[:2], -1, values.shape[-1])
    return values


def _write_npy(store: Store, batches: Batches, out: Folder) -> None:
    names = {video: without_suffix(video) for video in store}
    if len(set(names.values())) < len(names):
        names = {video: video for video in store}
    if unsafe := [video for video in names if not _is_below(video)]:
        raise FramesiftError(f"The id {unsafe[0]!r} isn't a path below a folder. Export with --format hcrn instead.")

    def write(item: tuple[str, np.ndarray]) -> None:
        np.save(file := io.BytesIO(), item[1])
        out.write(item[0], file.getvalue())

    # An earlier export may have left files for videos that have no features now.
    for video in store.index.records("rejected", "damaged"):
        for name in {video.id, without_suffix(video.id)} if _is_below(video.id) else ():
            for stream in store.recipe.streams:
                out.delete(f"{stream}/{name}.npy")
    for ids, streams in batches:
        rows = ((f"{name}/{names[i]}.npy", values[n]) for name, values in streams.items() for n, i in enumerate(ids))
        in_parallel(write, rows)


def _is_below(video: str) -> bool:
    return {"", ".", ".."}.isdisjoint(video.split("/"))
