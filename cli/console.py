"""Messages and progress, which go to standard error. Results go to standard output."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from framesift import pipeline

# Users' text must never be read as markup or emoji, nor be wrapped in the middle of a path.
messages = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

LOG_SECONDS = 30  # between progress lines when standard error is a file


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields a function of the videos done, their total and a note. The bar appears at its first call."""
    from rich import progress

    rate = progress.TextColumn("{task.fields[rate]} {task.fields[note]}", markup=False)
    columns = (title, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), rate)
    bar = progress.Progress(
        *columns, console=messages, transient=True, refresh_per_second=4, speed_estimate_period=120,
        redirect_stdout=False, disable=not messages.is_terminal,
    )  # fmt: skip
    last_logged = time.monotonic()

    def update(done: int, total: int, note: str = "") -> None:
        nonlocal last_logged
        if not bar.tasks:
            bar.add_task(title, total=total, rate="", note="")
            bar.start()
        task = bar.tasks[0]
        speed = done / (task.elapsed or 1)
        bar.update(task.id, completed=done, rate=f"{speed:.3g} videos/s" if done else "", note=note)
        if bar.disable and done and time.monotonic() - last_logged > LOG_SECONDS:
            last_logged = time.monotonic()
            messages.print(f"{title} {done}/{total}, {speed:.3g} videos/s, {(total - done) / speed:.0f} s left {note}")

    try:
        yield update
    finally:
        if bar.tasks and not bar.disable:
            bar.stop()


@contextmanager
def extraction_progress() -> Iterator[Callable[["pipeline.Progress"], None]]:
    if messages.is_terminal:
        messages.print("Listing the videos and loading the networks", style="dim")
    with progress_bar("Extracting") as update:

        def show(now: "pipeline.Progress") -> None:
            if not now.done and not messages.is_terminal:
                messages.print(f"Extracting 0/{now.total}")
            update(now.done, now.total, f"({now.rejected} rejected)" if now.rejected else "")

        yield show
