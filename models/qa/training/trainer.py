"""The training loop. It knows a model only as a `QaModel`, and a kind of question only as a `Task`."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import msgspec
import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from framesift.models.hardware import resolve_devices
from framesift.models.qa.data.batches import encode, load, shuffled
from framesift.models.qa.data.feature_source import FeatureSource
from framesift.models.qa.nets.model import QaModel
from framesift.models.qa.run import BEST, CURVES, LAST, Epoch, Run
from framesift.models.qa.scoring.predictions import predict
from framesift.models.qa.settings import SettingChanges
from framesift.models.qa.tasks import UNKNOWN_ANSWER
from framesift.models.qa.training.allocator import explaining_lack_of_memory, reusing_memory
from framesift.models.qa.training.backpropagation import Backpropagation
from framesift.models.qa.training.curves import draw_curves
from framesift.models.qa.training.plan import Plan, plan_training
from framesift.schemas import FramesiftError, Store
from framesift.schemas.io.folder import Folder
from framesift.schemas.io.locations import Location
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.store.reader import as_store

SHOWN_BYTES = 2**27  # of features, for a model to adapt to: 240 videos of the mstr recipe


@dataclass(frozen=True)
class Progress:
    """Reported after each step, and once more with `finished` when the epoch has been validated."""

    run: Run
    epoch: int
    step: int
    steps: int
    finished: Epoch | None = None


def train(
    store: Store | Location,
    questions: Questions,
    run_dir: Location,
    *,
    skip_missing: bool = False,
    device: str = "auto",
    precision: str = "auto",
    features: str = "auto",
    on_progress: Callable[[Progress], None] = lambda progress: None,
    **settings: Unpack[SettingChanges],
) -> Run:
    """Fits a model, or goes on with the one in `run_dir`. Each flag of `framesift train` is a keyword."""
    store, where = as_store(store), resolve_devices(device)[0]
    plan = plan_training(store, as_rows(questions), Folder(run_dir), settings, skip_missing)
    return carry_out(plan, where, precision, partial(FeatureSource, store, device=where, place=features), on_progress)


@explaining_lack_of_memory(
    on_gpu="Try --features memory, or a smaller --batch-size in a new run.",
    on_host="Try --features stream, or a smaller --batch-size or model in a new run.",
)
def carry_out(
    plan: Plan,
    device: torch.device,
    precision: str,
    features_of: Callable[[list[str], QaModel], FeatureSource],
    on_progress: Callable[[Progress], None],
) -> Run:
    with _borrow(device):
        trainer = Trainer(plan, device, precision)
        with plan.run.as_sole_writer():
            plan.check_still_holds()
            trainer.resume()
            rows = [] if plan.run.stops_after(trainer.history) else [*plan.training, *plan.validation]
            trainer.fit(features_of([row.video for row in rows], trainer.model), on_progress)
    return plan.run


class Trainer:
    def __init__(self, plan: Plan, device: torch.device, precision: str) -> None:
        self.plan, self.run, self.settings, self.device = plan, plan.run, plan.run.settings, device
        training = encode(plan.training, self.run.vocabulary, self.run.task)
        self.training = [example for example in training if example.target != UNKNOWN_ANSWER]
        self.validation = encode(plan.validation, self.run.vocabulary, self.run.task)
        self.history: list[Epoch] = []
        self._seed(epoch=0)
        self.model = plan.new_model().to(device)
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

    def fit(self, features: FeatureSource, on_progress: Callable[[Progress], None]) -> None:
        self.run.write_manifest()
        self.run.write_questions([*self.plan.training, *self.plan.validation, *self.plan.test])
        if not self.history:
            videos = self._seed(epoch=0).permutation(sorted({example.video for example in self.training}))
            self.model.adapt(features.take(videos[: max(1, SHOWN_BYTES // features.video_bytes)].tolist()))
        with reusing_memory(), ThreadPoolExecutor(1) as writer:  # an epoch is saved while the next one runs
            saving = writer.submit(self.run.write_history, list(self.history))
            try:
                while not self.run.stops_after(self.history):
                    epoch, steps = self._epoch(len(self.history) + 1, features, on_progress)
                    self.history.append(epoch)
                    saving.result()
                    saving = writer.submit(self._save, self._snapshot(), list(self.history))
                    on_progress(Progress(self.run, epoch.epoch, steps, steps, epoch))
            finally:
                saving.result()
                if self.run.history:
                    self.run.write(CURVES, draw_curves(self.run))

    def _epoch(
        self, number: int, features: FeatureSource, on_progress: Callable[[Progress], None]
    ) -> tuple[Epoch, int]:
        started, settings = time.perf_counter(), self.settings
        rate = settings.learning_rate * 0.5 ** ((number - 1) // settings.halve_every if settings.halve_every else 0)
        self.optimizer.param_groups[0]["lr"] = rate
        groups = shuffled(self.training, settings.batch_size, settings.length_buckets, self._seed(number))
        total = torch.zeros((), device=self.device)
        self.model.train()
        for step, batch in enumerate(load(groups, features, few_shapes=self.backpropagate.uses_graphs), 1):
            total.add_(self.backpropagate(batch), alpha=len(batch.target))
            self.optimizer.step()
            on_progress(Progress(self.run, number, step, len(groups)))

        train_loss = total.item() / len(self.training)
        rankings, val_loss = predict(self.model, self.plan.validation, self.validation, features, settings.batch_size)
        if not math.isfinite(train_loss + val_loss):
            raise FramesiftError(
                f"The loss stopped being finite in epoch {number}. Start with a lower --learning-rate."
            )
        figure = self.run.task.figure([ranking[0][0] for ranking in rankings], self.plan.validation)
        return Epoch(number, rate, train_loss, val_loss, figure, round(time.perf_counter() - started, 3)), len(groups)

    def _seed(self, epoch: int) -> np.random.Generator:
        """An epoch's order and dropout depend only on the seed and its number, so resuming needs no saved state."""
        rng = np.random.default_rng([self.settings.seed, epoch])
        seed = int(rng.integers(2**62))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return rng

    def _snapshot(self) -> dict[str, Any]:
        state = {"model": dict(self.model.state_dict()), "adam": self.optimizer.state_dict()["state"]}
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to("cpu", copy=True), state)

    def _save(self, snapshot: dict[str, Any], history: list[Epoch]) -> None:
        """The last checkpoint is the commit. A kill before it only means that this epoch is done again."""
        if self.run.best_of(history) is history[-1]:
            self.run.write_checkpoint(BEST, {"model": snapshot["model"], "epoch": history[-1].epoch})
        self.run.write_checkpoint(LAST, snapshot | {"history": msgspec.to_builtins(history)})
        self.run.write_history(history)


@contextmanager
def _borrow(device: torch.device) -> Iterator[None]:
    """Leaves the caller's current GPU and random generators as they were."""
    is_gpu = device.type == "cuda"
    with torch.cuda.device(device) if is_gpu else nullcontext(), torch.random.fork_rng([device] if is_gpu else []):
        yield
