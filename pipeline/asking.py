"""Questions about one video: a file that need not be in any store, or a stored one by its id."""

import os
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from framesift.models.qa.data.finder import Finder
from framesift.models.qa.run import Run, open_run
from framesift.models.qa.scoring.answers import Answer, answer, pose
from framesift.schemas import FramesiftError, Recipe, Store, UnknownVideoError, VideoFeatures
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import Location, redact
from framesift.schemas.store.reader import as_store

TUNED_FROM_BYTES = 2**23  # of one video's pictures: `mstr` has 6 MB, `tmcf` 15


@overload
def ask(
    run: Run | Location, video: Location, question: str = "", choices: Sequence[str] = (), **options: Any
) -> Answer: ...
@overload
def ask(
    run: Run | Location, video: Location, question: list[str], choices: Sequence[str] = (), **options: Any
) -> list[Answer]: ...
def ask(  # type: ignore[misc]
    run: Run | Location,
    video: Location,
    question: str | list[str] = "",
    choices: Sequence[str] = (),
    *,
    store: Store | Location | None = None,
    top: int = 5,
    device: str = "auto",
    frame_folders: float | None = None,
) -> Answer | list[Answer]:
    """Makes the video's features by the run's own recipe, or with `store` reads them there, and answers from them.

    A list of questions gets a list of answers. A classifier takes no question.
    """
    run, questions = open_run(run), [question] if isinstance(question, str) else list(question)
    for each in questions:  # a mistake in one should not wait for the networks
        pose(run, each, choices, top)
    if store is None:
        features = _extracted(run, video, device, frame_folders)
    else:
        features = _stored(run, as_store(store), os.fspath(video))
    answers = [answer(run, features, each, choices, top=top, device=device) for each in questions]
    return answers[0] if isinstance(question, str) else answers


def _stored(run: Run, store: Store, name: str) -> VideoFeatures:
    run.check_store(store)
    finder = Finder(store)
    if (video := finder.find(name)) is None:
        raise UnknownVideoError(f"{store.folder} has no features for this video: {redact(finder.explain(name))}")
    return store.pick(video, run.recipe.sampler.samples)


def _extracted(run: Run, video: Location, device: str, frame_folders: float | None) -> VideoFeatures:
    if not run.sees_video:
        return VideoFeatures(os.fspath(video), {}, np.empty(0, int), np.empty(0))
    if run.recipe.is_imported:
        raise FramesiftError(
            f"{run.folder} was trained on imported features, which framesift can't make from a video file. "
            "Ask about a stored video by its id, with --store STORE, or train on a store made by `framesift extract`."
        )
    from framesift.pipeline.worker.extractor import extract_video  # a stored video does without decoders and backbones

    try:
        return extract_video(video, run.recipe, device, frame_folders=frame_folders, tune=_pays_to_tune(run.recipe))
    except WrongPlaceError as error:
        raise WrongPlaceError(f"{error} For a stored video, give --store STORE.") from None


def _pays_to_tune(recipe: Recipe) -> bool:
    return recipe.sampler.is_timeline or recipe.sampler.samples * recipe.sample_bytes >= TUNED_FROM_BYTES
