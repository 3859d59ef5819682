"""A question about a video file that need not be in any store."""

from collections.abc import Sequence

from framesift.models.qa.run import Run, open_run
from framesift.models.qa.scoring.answers import Answer, answer, pose
from framesift.pipeline.worker.extractor import extract_video
from framesift.schemas import FramesiftError
from framesift.schemas.io import Location
from framesift.schemas.recipe import IMPORTED


def ask(
    run: Run | Location,
    video: Location,
    question: str,
    choices: Sequence[str] = (),
    *,
    top: int = 5,
    device: str = "auto",
    frame_folders: float | None = None,
) -> Answer:
    """Makes the video's features by the run's own recipe, and answers from them."""
    run = open_run(run)
    if any(stream.network == IMPORTED for stream in run.recipe.streams.values()):
        raise FramesiftError(
            f"{run.folder} was trained on imported features, which framesift can't make from a video file. "
            "Ask about a stored video with framesift.models.answer(run, store[video], question), "
            "or train on a store made by `framesift extract`."
        )
    pose(run, question, choices, top)  # a mistake in the question should not wait for the networks
    features = extract_video(video, run.recipe, device, frame_folders=frame_folders)
    return answer(run, features, question, choices, top=top, device=device)
