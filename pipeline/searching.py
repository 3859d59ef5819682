"""`search`: the stored videos that a text describes, or that look like an example."""

import os
from collections.abc import Iterable
from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from framesift.schemas import FramesiftError, Recipe, Store, UnknownVideoError, UsageError, VideoFeatures
from framesift.schemas.clips import file_of, split_clip
from framesift.schemas.features import evenly
from framesift.schemas.io import Location, exists, redact
from framesift.schemas.recipe import Sampler, Stream
from framesift.schemas.similarity.copies import duplicates as duplicates  # users look for it beside `search`
from framesift.schemas.similarity.ranking import Hit, best_matches, query_like
from framesift.schemas.similarity.vectors import main_stream
from framesift.schemas.store.reader import as_store

if TYPE_CHECKING:
    from framesift.models.text_tower import TextTower

EXAMPLE_SAMPLES = 16  # of a timeline that serves as a query


@overload
def search(store: Store | Location, text: str | None = None, **options: Any) -> list[Hit]: ...  # type: ignore[overload-overlap]
@overload
def search(store: Store | Location, text: Iterable[str], **options: Any) -> list[list[Hit]]: ...
def search(  # type: ignore[misc]
    store: Store | Location,
    text: str | Iterable[str] | None = None,
    *,
    like: Location | VideoFeatures | None = None,
    top: int = 10,
    device: str = "auto",
    frame_folders: float | None = None,
) -> list[Hit] | list[list[Hit]]:
    """The best hits first. Several texts give a list of hits each, from one pass over the store.

    `like` is a stored id or a video file, either of which may be a clip. With a text too, the two scores are averaged.
    """
    is_one, texts = text is None or isinstance(text, str), _texts(text, like is not None)
    if not isinstance(top, Integral) or top < 1:
        raise UsageError("--top must be a whole number, 1 or more.")
    store = as_store(store)
    if not is_one and not texts:
        return []

    stream = _stream_for_text(store.recipe) if texts else main_stream(store.recipe)
    # The example comes first, so that a mistake in its name doesn't wait for the text model.
    example = None if like is None else _example(store, stream, like, device, frame_folders)
    queries = list(_tower(stream, store.recipe.streams[stream]).embed(texts)[:, None]) if texts else []
    if example is not None:
        queries = [np.concatenate([query, example]) / 2 for query in queries] or [example]
    hits = best_matches(store, stream, queries, top)
    return hits[0] if is_one else hits


def _texts(text: str | Iterable[str] | None, has_example: bool) -> list[str]:
    texts = [text or ""] if text is None or isinstance(text, str) else list(text)
    if all(isinstance(one, str) and one.strip() for one in texts):
        return texts
    if has_example and (text is None or isinstance(text, str)):
        return []
    raise UsageError("Give a text to search for, or a video with --like.")


def _stream_for_text(recipe: Recipe) -> str:
    from framesift.models.text_tower import aligned_stream  # a stored example does without torch

    try:
        return aligned_stream(recipe)
    except FramesiftError as error:
        raise FramesiftError(f"{error} Or search this one by example, with --like.") from None


@lru_cache(1)
def _tower(name: str, stream: Stream) -> "TextTower":
    from framesift.models.text_tower import TextTower

    return TextTower(Recipe(Sampler(), {name: stream}))


def _example(
    store: Store, stream: str, like: Location | VideoFeatures, device: str, frame_folders: float | None
) -> np.ndarray:
    if isinstance(like, VideoFeatures):
        samples = like.streams.get(stream, np.empty(0))
        if not len(samples) or samples.shape[1:] != store.recipe.streams[stream].shape:
            raise UsageError(f"The features of {like.id} have no {stream} like the store's. Make them by its recipe.")
    elif stored := _stored_name(store, os.fspath(like)):
        samples = _stored_samples(store, stream, stored)
    else:
        samples = _extracted(store.recipe, stream, like, device, frame_folders)
    if is_timeline := store.recipe.sampler.is_timeline:
        samples = samples[evenly(len(samples), min(len(samples), EXAMPLE_SAMPLES))]
    return query_like(samples, is_timeline)


def _stored_name(store: Store, name: str) -> str | None:
    """A whole id comes first, then a file, then a short name. Any of them may have a span."""
    ids = [one for one in (name, file_of(name)) if one in store]
    if any(store.resolve(one) == one for one in ids) or not exists(file_of(name)):
        try:
            store.resolve(ids[0] if ids else name)
        except UnknownVideoError as error:
            raise UnknownVideoError(redact(f"--like names no file, and {error}")) from None
        return name
    return None


def _stored_samples(store: Store, stream: str, name: str) -> np.ndarray:
    if name in store:
        most = min(store.sample_count(name), EXAMPLE_SAMPLES) if store.recipe.sampler.is_timeline else None
        return store.read([name], stream, most)[0]
    video, span = split_clip(name)
    samples = store.between(video, *span or ()).streams[stream]
    if not len(samples):
        raise FramesiftError(f"The store has no sample in {name}. Give a longer span, or the path of the video's file.")
    return samples


def _extracted(recipe: Recipe, stream: str, video: Location, device: str, frame_folders: float | None) -> np.ndarray:
    if recipe.is_imported:
        raise FramesiftError(
            "The store's features were imported, so framesift can't make them from a file. Give --like a stored id."
        )
    from framesift.pipeline.worker.extractor import extract_video

    alone = Recipe(recipe.sampler, {stream: recipe.streams[stream]})
    # Other streams are a waste, unless their clips decide where the samples go.
    used = alone if alone.samples_like(recipe) else recipe
    return extract_video(video, used, device, frame_folders=frame_folders).streams[stream]
