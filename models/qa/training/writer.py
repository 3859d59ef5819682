"""Writing a run's files, while it is this trainer's turn."""

import io
import json
from collections.abc import Sequence
from typing import Any

import msgspec
import torch

from framesift.models.qa.run import Run
from framesift.models.qa.run_files import BEST, HISTORY, LAST, MANIFEST, PRIOR, QUESTIONS, Epoch
from framesift.models.qa.training.lock import Confirm
from framesift.models.qa.training.tensorboard import new_event_files
from framesift.schemas.questions import Question
from framesift.schemas.questions.writing import columns_for


class RunWriter:
    def __init__(self, run: Run, confirm_turn: Confirm, tensorboard: bool = False) -> None:
        self.run, self.confirm_turn, self.tensorboard = run, confirm_turn, tensorboard

    def begin(self, rows: Sequence[Question], is_new: bool) -> None:
        if is_new:  # a false start may have left one for other questions
            self.run.folder.delete(PRIOR)
        self.write(MANIFEST, msgspec.json.format(msgspec.json.encode(self.run.manifest), indent=1))
        columns = columns_for(rows)
        lines = (json.dumps({name: getattr(row, name) for name in columns}, default=str) + "\n" for row in rows)
        self.write(QUESTIONS, "".join(lines).encode())

    def save_epoch(self, snapshot: dict[str, Any], history: list[Epoch]) -> None:
        """The last checkpoint is the commit. A kill before it only means that this epoch is done again."""
        if self.run.best_of(history) is history[-1]:
            self.write_checkpoint(BEST, {"model": snapshot["model"], "epoch": history[-1].epoch})
            self.run.best_models = {}  # `on_progress` may have evaluated an earlier epoch
        self.write_checkpoint(LAST, snapshot | {"history": msgspec.to_builtins(history)})
        self.write_history(history)

    def write_history(self, history: list[Epoch]) -> None:
        rows = [Epoch.__struct_fields__, *map(msgspec.structs.astuple, history)]
        self.write(HISTORY, "".join(",".join(map(str, row)) + "\n" for row in rows).encode())
        self.run.history = history
        for name, events in new_event_files(self.run) if self.tensorboard else ():
            self.write(name, events)

    def write(self, name: str, data: bytes) -> None:
        """A trainer that was taken for killed must not wake up and replace its successor's files."""
        self.confirm_turn()
        self.run.folder.write(name, data)
        self.confirm_turn()

    def write_checkpoint(self, name: str, checkpoint: dict[str, Any]) -> None:
        file = io.BytesIO()
        torch.save(checkpoint, file)
        self.write(name, file.getvalue())
