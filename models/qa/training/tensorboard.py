"""A run's learning curves as TensorBoard's event files."""

import io
import time
from collections.abc import Iterator

from framesift.models.qa.run import Run

FOLDER = "tensorboard"


def new_event_files(run: Run) -> Iterator[tuple[str, bytes]]:
    """A file for each finished epoch that has none. So resuming doubles no point, and a bucket needs no appending."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    written = set(run.folder.names(FOLDER))
    for epoch in run.history:
        if (name := f"events.out.tfevents.{epoch.epoch:06}.framesift") in written:
            continue
        points = {
            "loss/training": epoch.train_loss,
            "loss/validation": epoch.val_loss,
            f"{run.task.metric}/validation": epoch.val_figure,
            "learning_rate": epoch.learning_rate,
        }
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in points.items()])
        file = io.BytesIO()
        RecordWriter(file).write(Event(wall_time=time.time(), step=epoch.epoch, summary=summary).SerializeToString())
        yield f"{FOLDER}/{name}", file.getvalue()
