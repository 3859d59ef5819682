"""The training loop. It knows a model only as a `QaModel`, and a kind of question only as a `Task`."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from framesift.models.qa.data.batches import encode, load, shuffled
from framesift.models.qa.data.feature_source import NO_VIDEO, FeatureSource
from framesift.models.qa.nets.model import Batch
from framesift.models.qa.run import Run
from framesift.models.qa.run_files import BEST, CURVES, LAST, Epoch
from framesift.models.qa.scoring.predictions import best_answers
from framesift.models.qa.tasks import UNKNOWN_ANSWER
from framesift.models.qa.training.backpropagation import Backpropagation
from framesift.models.qa.training.curves import draw_curves
from framesift.models.qa.training.plan import TrainingPlan
from framesift.models.qa.training.writer import RunWriter
from framesift.schemas import FramesiftError
from framesift.schemas.io import in_batches

SHOWN_BYTES = 2**27  # of features, for a model to adapt to: 240 videos of the mstr recipe
SHOWN_QUESTIONS = 1024  # of validation, for a model to calibrate on


@dataclass(frozen=True)
class TrainingProgress:
    """Reported after each step, and once more with `finished` when the epoch has been validated."""

    run: Run
    epoch: int
    step: int
    steps: int
    finished: Epoch | None = None


OnProgress = Callable[[TrainingProgress], None]


class Trainer:
    def __init__(self, plan: TrainingPlan, device: torch.device, precision: str) -> None:
        self.data, self.run, self.settings, self.device = plan.data, plan.run, plan.run.settings, device
        self.history: list[Epoch] = []
        self._seed(epoch=0)
        self.model = self.run.new_model(plan.word_vectors).to(device)
        self.training = [each for each in encode(self.data.lessons, self.model) if each.target != UNKNOWN_ANSWER]
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)
        self.backpropagate = Backpropagation(self.model, device, precision)

    def resume(self) -> None:
        if checkpoint := self.run.read_checkpoint(LAST):
            self.run.load_weights(self.model, checkpoint)
            # Only the moments: the other half of Adam's state has fields that differ between releases of torch.
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": checkpoint["adam"]})
            self.history = msgspec.convert(checkpoint["history"], list[Epoch])
        elif BEST in self.run.folder.names() and self.run.history:
            raise FramesiftError(f"{self.run.folder} can't go on without its {LAST}. Train into a new folder.")

    def fit(self, features: FeatureSource, writer: RunWriter, on_progress: OnProgress) -> None:
        if not self.history:
            self._begin(features)
        with ThreadPoolExecutor(1) as thread:  # an epoch is saved while the next one runs
            saving = thread.submit(writer.write_history, list(self.history))
            try:
                while not self.run.stops_after(self.history):
                    epoch, steps = self._epoch(len(self.history) + 1, features, on_progress)
                    self.history.append(epoch)
                    saving.result()
                    saving = thread.submit(writer.save_epoch, self._snapshot(), list(self.history))
                    on_progress(TrainingProgress(self.run, epoch.epoch, steps, steps, epoch))
            finally:
                saving.result()
                if self.run.history:
                    writer.write(CURVES, draw_curves(self.run))

    def fit_in_memory(self, features: FeatureSource) -> dict[str, Any]:
        """The best epoch's weights and validation figure. Nothing is written."""
        while not self.run.stops_after(self.history):
            self.history.append(self._epoch(len(self.history) + 1, features, lambda progress: None)[0])
            if (best := self.run.best_of(self.history)) is self.history[-1]:
                weights = _copied(dict(self.model.state_dict()))
        return {"model": weights, "val_figure": best.val_figure}

    def _begin(self, features: FeatureSource) -> None:
        videos = self._seed(epoch=0).permutation(sorted({example.video for example in self.training} - {NO_VIDEO}))
        self.model.begin()
        if self.model.streams and len(videos):
            self.model.adapt(features.take(videos[: max(1, SHOWN_BYTES // features.video_bytes)].tolist()))

    def _epoch(self, number: int, features: FeatureSource, on_progress: OnProgress) -> tuple[Epoch, int]:
        started, settings = time.perf_counter(), self.settings
        halvings = (number - 1) // settings.halve_every if settings.halve_every else 0
        self.optimizer.param_groups[0]["lr"] = rate = settings.learning_rate * 0.5**halvings
        size = min(settings.batch_size, math.ceil(len(self.training) / self.model.fewest_steps))
        groups = shuffled(self.training, size, settings.length_buckets, self._seed(number))
        total = torch.zeros((), device=self.device)
        self.model.train()
        for step, batch in enumerate(load(groups, features, few_shapes=self.backpropagate.uses_graphs), 1):
            total.add_(self.backpropagate(batch), alpha=len(batch.target))
            self.optimizer.step()
            on_progress(TrainingProgress(self.run, number, step, len(groups)))

        train_loss = total.item() / len(self.training)
        self.model.eval().calibrate(self._some_validation(features))
        rankings, val_loss = best_answers(self.model, self.data.validation, features, settings.batch_size)
        if not math.isfinite(train_loss + val_loss):
            raise FramesiftError(
                f"The loss stopped being finite in epoch {number}. Start with a lower --learning-rate."
            )
        figure = self.run.task.figure([ranking[0][0] for ranking in rankings], self.data.validation)
        return Epoch(number, rate, train_loss, val_loss, figure, round(time.perf_counter() - started, 3)), len(groups)

    def _some_validation(self, features: FeatureSource) -> Iterator[Batch]:
        rows, size = self.data.validation, self.settings.batch_size
        examples = encode(rows[:: math.ceil(len(rows) / SHOWN_QUESTIONS)], self.model)
        yield from load(in_batches(examples, size), features)

    def _seed(self, epoch: int) -> np.random.Generator:
        """An epoch's order and dropout depend only on the seed and its number, so resuming needs no saved state."""
        rng = np.random.default_rng([self.settings.seed, epoch])
        seed = int(rng.integers(2**62))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return rng

    def _snapshot(self) -> dict[str, Any]:
        return _copied({"model": dict(self.model.state_dict()), "adam": self.optimizer.state_dict()["state"]})


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to("cpu", copy=True), state)
