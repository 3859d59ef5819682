"""Running a model over many questions."""

from collections.abc import Sequence

import torch

from framesift.models.qa.data.batches import encode, load
from framesift.models.qa.data.feature_source import FeatureSource
from framesift.models.qa.data.memory import explaining_lack_of_memory
from framesift.models.qa.nets.model import QaModel
from framesift.models.qa.run import Run
from framesift.models.qa.tasks import Ranking
from framesift.schemas import Store
from framesift.schemas.io import in_batches
from framesift.schemas.questions import Question

# A GPU needs large batches to be busy; a CPU is fastest while a batch fits its cache.
BATCHES_AT_ONCE = {"cuda": 16, "cpu": 1}


@torch.no_grad()
def best_answers(
    model: QaModel, questions: Sequence[Question], features: FeatureSource, batch_size: int
) -> tuple[list[Ranking], float]:
    """Each question's best answer, and the mean loss. Always in float32, whatever the training used."""
    model.eval()
    examples = encode(questions, model)
    # Questions about one video share its projection, so they go together.
    order = sorted(range(len(examples)), key=lambda i: examples[i].video)
    size = batch_size * (BATCHES_AT_ONCE[features.device.type] if features.is_on_device else 1)
    groups = list(in_batches(order, size))
    answers: dict[int, Ranking] = {}
    loss = 0.0
    for group, batch in zip(groups, load(([examples[i] for i in group] for group in groups), features), strict=True):
        scores = model(batch).scores
        answers.update(zip(group, model.task.decode(scores, [questions[i] for i in group]), strict=True))
        loss += model.task.loss(scores, batch.target).item() * len(group)
    return [answers[i] for i in range(len(examples))], loss / len(examples)


@explaining_lack_of_memory(on_gpu="Try --device cpu.", on_host="Close other programs, or use a larger machine.")
def answer_all(run: Run, store: Store, rows: Sequence[Question], device: torch.device) -> Ranking:
    """The answer of the run's best model to each row, with its probability."""
    model, videos = run.best_model(device), [row.video for row in rows]
    # Each video is needed once, so keeping them all would only cost memory.
    features = FeatureSource(store, videos, model, device, "stream")
    return [ranking[0] for ranking in best_answers(model, rows, features, run.settings.batch_size)[0]]
