"""HCRN's or AMU's HDF5 features as a store, so that people can train without the videos."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from framesift.pipeline.exchange import hdf5
from framesift.pipeline.exchange.numbering import numbered_questions
from framesift.pipeline.plan.jobs import ShardTask, read_tasks, write_plan
from framesift.pipeline.plan.work import JobPlan
from framesift.schemas import FramesiftError, Record, UsageError
from framesift.schemas.features import VideoFeatures, largest_magnitude
from framesift.schemas.io import Folder, Location, absolute, ahead, locate, redact, sha256_of
from framesift.schemas.questions import Questions
from framesift.schemas.recipe import IMPORTED, Recipe, Sampler, Stream
from framesift.schemas.store.header import Header, create_header, find_header
from framesift.schemas.store.index import read_index
from framesift.schemas.store.names import short_names
from framesift.schemas.store.reader import Store, open_store
from framesift.schemas.store.writing.writer import Outcome, StoreWriter

DIMS = {1: ("channel",), 2: ("frame", "channel")}
MAX_VIDEO_BYTES = 2**28

Asked = set[tuple[int, str]]  # the number and the name of each video that a question is about


@dataclass(frozen=True)
class Hdf5Stream:
    """One stream in one file."""

    url: str
    file: Any
    values: Any
    rows: dict[int, int]  # by the video's number


def import_features(
    files: Location | Iterable[Location],
    store: Location,
    *,
    questions: Questions | None = None,
    first_number: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Store:
    """Returns the new store. Called again, it resumes. A row of zeros is a video that failed, and is rejected.

    Videos are named by the mapping that `export` writes, else by `questions`, else by their number.
    AMU's files have no numbers, so `first_number` gives that of the first row, unless `questions` settle it.
    """
    folder = Folder(store)
    header = find_header(folder)
    rows = () if questions is None else numbered_questions(questions)
    asked = {(row.video_number, row.video) for row in rows if row.video_number is not None}
    with ExitStack() as held:
        inputs = _open([files] if isinstance(files, str | os.PathLike) else files, first_number, asked, held)
        wanted = _header(inputs)
        names = _names(inputs, asked)
        header = header or create_header(folder, wanted)
        if header.recipe.differences(wanted.recipe):
            raise FramesiftError(f"{folder} holds other features. Name a new store.")
        writer = StoreWriter(folder, header)
        plan = _plan(names, next(iter(inputs.values())), writer)
        numbers, done = {name: number for number, name in names.items()}, 0

        def convert(task: ShardTask) -> int:
            outcomes = [_outcome(video, numbers[video.id], inputs, wanted) for video in task.videos]
            return len(writer.commit(task.job, task.shard, outcomes))

        for count in ahead(convert, read_tasks(folder, plan.job, {}) if plan.todo else ()):
            done += count
            if on_progress:
                on_progress(done, len(plan.todo))
        writer.publish()
    return open_store(store)


def _files_at(url: str) -> list[str]:
    """A folder stands for the HDF5 files in it."""
    filesystem, path = locate(url)
    names = Folder(url).names() if not url.startswith("http") and filesystem.isdir(path) else []
    return [f"{url.rstrip('/')}/{name}" for name in names if name.endswith((".h5", ".hdf5"))] or [url]


def _open(files: Iterable[Location], first_number: int | None, asked: Asked, held: ExitStack) -> dict[str, Hdf5Stream]:
    inputs: dict[str, Hdf5Stream] = {}
    for url in chain.from_iterable(map(_files_at, map(absolute, files))):
        if url.endswith(hdf5.MAPPING_SUFFIX):  # it comes along when a shell expands `out/*`
            continue
        filesystem, path = locate(url)
        if not filesystem.isfile(path):
            raise FramesiftError(f"{redact(url)} is not a file.")
        try:
            opened = held.enter_context(filesystem.open(path)) if "://" in url else path
            file = held.enter_context(hdf5.h5py().File(opened, "r"))
        except OSError as error:
            raise FramesiftError(f"{redact(url)} is not a whole HDF5 file ({error}).") from error
        for stream, values in _datasets(url, file):
            if stream in inputs:
                raise UsageError(f"{redact(inputs[stream].url)} and {redact(url)} both hold {stream} features.")
            inputs[stream] = Hdf5Stream(url, file, values, _rows(url, file, len(values), first_number, asked))
    if not inputs:
        raise UsageError("Name the HDF5 files, and last the new store.")
    return dict(sorted(inputs.items()))


def _datasets(url: str, file: Any) -> Iterator[tuple[str, Any]]:
    streams = {key: stream for known in (hdf5.HCRN_DATASETS, hdf5.AMU_DATASETS) for stream, key in known.items()}
    if not (keys := sorted(streams.keys() & file.keys())):
        raise FramesiftError(f"{redact(url)} has none of {', '.join(streams)}; only {', '.join(file) or 'nothing'}.")
    for key in keys:
        shape = getattr(file[key], "shape", None) or ()
        if len(shape) - 2 not in DIMS or not 0 < 2 * math.prod(shape[1:]) <= MAX_VIDEO_BYTES:
            raise FramesiftError(f"{key} in {redact(url)} has the shape {shape}, not (video, clip, [frame,] channel).")
        yield streams[key], file[key]


def _rows(url: str, file: Any, count: int, first_number: int | None, asked: Asked) -> dict[int, int]:
    if "ids" in file:
        try:
            rows = {int(number): row for row, number in enumerate(file["ids"][:])}
        except (ValueError, TypeError) as error:
            raise FramesiftError(f"The ids in {redact(url)} must be whole numbers, as HCRN's are.") from error
        if not len(rows) == len(file["ids"]) == count:
            raise FramesiftError(f"{redact(url)} has {count} videos, but {len(rows)} different ids.")
        return rows
    # Questions whose numbers span just as many rows as there are fit in only one way.
    lowest = min(asked)[0] if asked and max(asked)[0] - min(asked)[0] + 1 == count else None
    if lowest is not None and first_number not in (None, lowest):
        raise UsageError(f"The questions number the {count:,} videos from {lowest}. Leave out --first-number.")
    first_number = lowest if first_number is None else first_number
    if first_number is None:
        raise UsageError(
            f"{redact(url)} has no ids. Give the whole data set's table as --questions, or the first row's number as "
            "--first-number: 1 for AMU's MSVD file, and 0 for its MSRVTT file."
        )
    return {first_number + row: row for row in range(count)}


def _header(inputs: dict[str, Hdf5Stream]) -> Header:
    samples = {each.values.shape[1] for each in inputs.values()}
    if len(samples) > 1:
        raise FramesiftError(f"The files have different numbers of clips a video: {sorted(samples)}.")
    if len({len(each.rows) for each in inputs.values() if "ids" not in each.file}) > 1:
        raise FramesiftError("The files have no ids and different numbers of rows, so their videos can't be paired.")
    if len({each.file.attrs.get(hdf5.CONTENT_ATTRIBUTE) for each in inputs.values()}) > 1:
        raise FramesiftError("The files are from different exports, so one number may mean two videos. Give one pair.")
    recipes = {each.file.attrs.get(hdf5.RECIPE_ATTRIBUTE) for each in inputs.values()}
    if len(recipes) == 1 and (text := recipes.pop()):
        recipe = msgspec.json.decode(text, type=Recipe)
        recipe = replace(recipe, streams={name: recipe.streams[name] for name in inputs})
        return Header(recipe, next(iter(inputs.values())).file.attrs[hdf5.PRECISION_ATTRIBUTE])
    checksums = {url: sha256_of(url) for url in {each.url for each in inputs.values()}}
    streams = {}
    for name, each in inputs.items():
        shape = each.values.shape[2:]
        streams[name] = Stream(IMPORTED, redact(each.url), checksums[each.url], (), 0, shape, DIMS[len(shape)])
    return Header(Recipe(Sampler("uniform", samples.pop()), streams))


def _names(inputs: dict[str, Hdf5Stream], asked: Asked) -> dict[int, str]:
    known = _exported_names(next(iter(inputs.values())))
    numbers = {number for each in inputs.values() for number in each.rows}
    if asked and numbers.isdisjoint(number for number, _ in asked):
        raise FramesiftError(
            f"The questions number their videos from {min(asked)[0]} to {max(asked)[0]}, and the files have none of "
            "them. Give the table of the files' own data set."
        )
    for number, video in sorted(asked):
        if video not in short_names(known.setdefault(number, video)):
            raise FramesiftError(f"Video {number} is both {known[number]} and, by the questions, {video}.")
    names = {number: known.get(number, str(number)) for number in sorted(numbers)}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise FramesiftError(f"Two videos would both be called {repeated[0]!r}.")
    return names


def _exported_names(first: Hdf5Stream) -> dict[int, str]:
    if hdf5.MAPPING_DATASET in first.file:
        return hdf5.decode_mapping(first.file[hdf5.MAPPING_DATASET][:].tobytes())
    if hdf5.CONTENT_ATTRIBUTE not in first.file.attrs:  # a mapping beside it is of some other file
        return {}
    folder, _, file = first.url.rpartition("/")  # version 0.2.0 wrote it only there
    beside = re.sub(r"(appearance|motion)_feat\.h5$", hdf5.MAPPING_SUFFIX, file)
    mapping = Folder(folder).read_if_present(beside) if beside != file else None
    try:
        return hdf5.decode_mapping(mapping or b"")
    except (ValueError, KeyError, AttributeError) as error:
        raise FramesiftError(f"{redact(folder)}/{beside} is not as export wrote it. Restore or delete it.") from error


def _plan(names: dict[int, str], first: Hdf5Stream, writer: StoreWriter) -> JobPlan:
    url, content = redact(first.url), first.file.attrs.get(hdf5.CONTENT_ATTRIBUTE, "")
    while True:
        index = read_index(writer.folder)
        settled = {video.id: video for video in index.records("stored", "rejected", "removed")}
        if any(video.version != content for video in settled.values()):
            raise FramesiftError(f"{writer.folder} holds other features. Name a new store.")
        # The first plan named every video, so an import that was stopped at any point shows its whole numbering.
        by_number = {str(number): name for number, name in names.items()}
        for video in index.records("stored", "rejected", "pending", "damaged"):
            if by_number.get(video.source.rpartition("#")[2]) != video.id:
                raise FramesiftError(
                    f"{writer.folder} has {video.id} from {video.source}, which this import numbers otherwise. "
                    "Give the same --questions and --first-number as before, or name a new store."
                )
        plan = JobPlan(index.next_job, index)
        for number, name in names.items():
            if name not in settled:
                plan.todo.append(Record(name, "pending", f"{url}#{number}", 0, content, plan.job))
        if write_plan(plan, writer):
            return plan


def _outcome(video: Record, number: int, inputs: dict[str, Hdf5Stream], header: Header) -> Outcome:
    samples, streams = header.recipe.sampler.samples, {}
    for name, each in inputs.items():
        if number not in each.rows:
            return Outcome(replace(video, status="rejected", reason=f"its {name} features are not in the file"))
        with np.errstate(over="ignore"):
            values = each.values[each.rows[number]].astype(np.float16)
        if problem := _problem(values):
            return Outcome(replace(video, status="rejected", reason=f"its {name} features {problem}"))
        streams[name] = values.reshape(samples, *header.recipe.streams[name].shape)
    features = VideoFeatures(video.id, streams, np.full(samples, -1, np.int32), np.full(samples, np.nan))
    return Outcome(replace(video, status="stored", precision=header.precision), features)


def _problem(values: np.ndarray) -> str | None:
    largest = largest_magnitude(values)
    if largest == 0:
        return "are all zero, which is how a video that failed to decode is saved"
    return None if np.isfinite(largest) else "are not finite, or too large for float16"
