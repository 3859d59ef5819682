"""`train`: a planned run is carried out on a device, with its features, its lock and its blind model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Unpack

import msgspec
import torch

from framesift.models.hardware import resolve_devices
from framesift.models.qa.data.feature_source import FeatureSource
from framesift.models.qa.data.memory import explaining_lack_of_memory
from framesift.models.qa.nets.blind import Blind
from framesift.models.qa.nets.model import QaModel
from framesift.models.qa.run import Run, find_manifest
from framesift.models.qa.run_files import PRIOR
from framesift.models.qa.settings import BLIND, SetupOptions, TrainingOptions, resolve_settings, split_options
from framesift.models.qa.training.lock import sole_writer
from framesift.models.qa.training.plan import TrainingPlan, plan_training
from framesift.models.qa.training.trainer import OnProgress, Trainer
from framesift.models.qa.training.writer import RunWriter
from framesift.schemas import FramesiftError, Store
from framesift.schemas.io import Folder, Location
from framesift.schemas.questions import Question
from framesift.schemas.questions.table import Questions, as_rows
from framesift.schemas.store.reader import as_store


def train(
    store: Store | Location,
    questions: Questions,
    run_dir: Location,
    *,
    on_progress: OnProgress = lambda progress: None,
    **options: Unpack[TrainingOptions],
) -> Run:
    """Fits a model, or goes on with the one in `run_dir`. Each flag of `framesift train` is a keyword."""
    setup, settings = split_options(options)
    store, bench = as_store(store), Workbench(setup)
    plan = plan_training(store, as_rows(questions), Folder(run_dir), settings, setup["skip_missing"])
    return bench.carry_out(plan, on_progress)


class Workbench:
    """Trains runs one after another on a device. They mostly read the same features, so the last ones stay loaded."""

    def __init__(self, setup: SetupOptions, processes: int = 1) -> None:
        """`processes` counts those that would each keep features in this machine's memory."""
        self.processes = processes
        self.setup, self.device = setup, resolve_devices(setup["device"])[0]
        self.features: FeatureSource | None = None
        self.priors: dict[tuple[str, int], dict[str, Any]] = {}  # the runs of a comparison mostly share one

    @explaining_lack_of_memory(
        on_gpu="Try --features memory, or a smaller --batch-size in a new run.",
        on_host="Try --features stream, or a smaller --batch-size or model in a new run.",
    )
    def carry_out(self, plan: TrainingPlan, on_progress: OnProgress) -> Run:
        run = plan.run
        with _borrow(self.device):
            trainer = Trainer(plan, self.device, self.setup["precision"])
            with sole_writer(run.folder) as confirm_turn:
                if find_manifest(run.folder) != plan.found:  # planning can take minutes, and comes before the lock
                    raise FramesiftError(f"Another process has just trained {run.folder}. Run the command again.")
                trainer.resume()
                rows = [] if run.stops_after(trainer.history) else plan.data.fitted
                features = self._features(plan.data.store, rows, trainer.model)
                writer = RunWriter(run, confirm_turn, self.setup["tensorboard"])
                writer.begin(plan.data.fitted + plan.data.test, is_new=not trainer.history)
                if plan.lacks_prior:
                    writer.write_checkpoint(PRIOR, self._prior(plan))
                trainer.fit(features, writer, on_progress)
        return run

    def _features(self, store: Store, rows: list[Question], model: QaModel) -> FeatureSource:
        videos = [row.video for row in rows]
        if not model.streams:  # a blind model leaves the loaded ones to the next run
            return FeatureSource(store, videos, model, self.device)
        if self.features is None or not self.features.holds(store, videos, model):
            self.features = None  # the old ones make room first
            self.features = FeatureSource(store, videos, model, self.device, self.setup["features"], self.processes)
        return self.features

    def _prior(self, plan: TrainingPlan) -> dict[str, Any]:
        """The blind model with its own defaults, fitted to the rows that the run learns from."""
        key = plan.data.fingerprint, plan.run.settings.max_answers
        if key not in self.priors:
            settings, word_size = resolve_settings({"model": BLIND}), Blind.learned_word_size
            blind = TrainingPlan(plan.run.with_model(settings, word_size), None, plan.data, {})
            trainer = Trainer(blind, self.device, self.setup["precision"])
            best = trainer.fit_in_memory(self._features(plan.data.store, plan.data.fitted, trainer.model))
            self.priors[key] = best | {"settings": msgspec.to_builtins(settings), "word_size": word_size}
        return self.priors[key]


@contextmanager
def _borrow(device: torch.device) -> Iterator[None]:
    """Leaves the caller's current GPU and random generators as they were."""
    is_gpu = device.type == "cuda"
    with torch.cuda.device(device) if is_gpu else nullcontext(), torch.random.fork_rng([device] if is_gpu else []):
        yield
