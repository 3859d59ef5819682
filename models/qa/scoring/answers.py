"""One question about one video's features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from msgspec.structs import replace

from framesift.models.hardware import resolve_devices
from framesift.models.qa.data.batches import collate, encode, to_device
from framesift.models.qa.nets.model import Attention
from framesift.models.qa.run import Run, open_run
from framesift.models.qa.settings import ALIGNED
from framesift.models.qa.tasks import ChoiceTask, OpenTask, Ranking
from framesift.schemas import FramesiftError, UsageError, VideoFeatures
from framesift.schemas.features import picked
from framesift.schemas.io import Location
from framesift.schemas.questions.choices import split_choices
from framesift.schemas.questions.question import LABEL_QUESTION, Question, check_texts, words


@dataclass(frozen=True)
class Answer:
    """What `answer` and `ask` return."""

    question: str
    answer: str
    top: Ranking  # (answer, probability), best first; a count has no probability
    unknown_words: list[str]  # words that no training question had
    frame_index: list[int]
    timestamp: list[float]
    attention: dict[str, Attention] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """What `framesift ask --json` prints."""
        fields = {name: value for name, value in vars(self).items() if name not in ("question", "attention")}
        return fields | {"top": [{"answer": answer, "probability": probability} for answer, probability in self.top]}


def pose(run: Run, question: str, choices: Sequence[str] = (), top: int = 5) -> Question:
    """Checks that the run can take this question."""
    try:
        choices = tuple(filter(None, map(str.strip, split_choices(choices) if isinstance(choices, str) else choices)))
    except ValueError as error:
        raise UsageError(f"Can't ask that: {error}.") from error
    if isinstance(run.task, ChoiceTask) and not choices:
        raise UsageError('This run answers multiple-choice questions. Add --choices "first|second|third".')
    is_free = isinstance(run.task, OpenTask) and run.settings.model == ALIGNED
    if choices and not (isinstance(run.task, ChoiceTask) or is_free):
        raise UsageError(f"This run's task is {run.settings.task}, so it takes no --choices.")
    if top < 1:
        raise UsageError("--top must be at least 1.")
    if not question and not run.is_classifier:
        raise UsageError("This run answers questions. Add one after the video, in quotes.")
    if run.is_classifier and set(words(question)) - set(run.manifest.words):
        raise UsageError("This run was trained on labels, and takes no question.")
    question = question or LABEL_QUESTION
    try:
        check_texts(question, choices)
    except ValueError as error:
        raise UsageError(f"Can't ask that: {error}.") from error
    return Question("", question, "", choices)


@torch.no_grad()
def answer(
    run: Run | Location,
    video: VideoFeatures,
    question: str = "",
    choices: Sequence[str] = (),
    *,
    top: int = 5,
    device: str = "auto",
) -> Answer:
    """For features made by the run's recipe, such as `store["cat"]`. `framesift.pipeline.ask` takes a video file."""
    if not isinstance(video, VideoFeatures):
        raise UsageError("`answer` takes features, such as store[id]. For a video file, use framesift.pipeline.ask.")
    run, where = open_run(run), resolve_devices(device)[0]
    row, model = pose(run, question, choices, top), run.best_model(where)
    if row.choices and isinstance(run.task, OpenTask):
        row, model = replace(row, choices=()), model.offering(row.choices)
    video = picked(video, model.samples) if run.recipe.sampler.is_timeline and model.streams else video
    for name in model.streams:
        shape = run.recipe.shape_of(name)
        if name not in video.streams or video.streams[name].shape != shape:
            raise FramesiftError(f"The run needs {name} features of shape {shape}. Make them by the run's recipe.")
    features = {name: model.condense(torch.tensor(video.streams[name])[None]) for name in model.streams}
    batch = collate(encode([row], model), lambda videos: features, few_shapes=False)
    output = model(to_device(batch, where))
    ranking = model.task.decode(output.scores, [row], top)[0]
    used = dict.fromkeys(word for text in (row.question, *row.choices) for word in words(text))
    return Answer(
        question=row.question,
        answer=ranking[0][0],
        top=ranking,
        unknown_words=[word for word in used if word not in run.manifest.words],
        frame_index=video.frame_index.tolist(),
        timestamp=video.timestamp.tolist(),
        attention={name: Attention(dims, weights[0].cpu()) for name, (dims, weights) in output.attention.items()},
    )
