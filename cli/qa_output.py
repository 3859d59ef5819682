"""Training progress, reports and answers as text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress

from framesift.cli.console import messages
from framesift.models.qa.answering import Answer
from framesift.models.qa.evaluation import Report
from framesift.models.qa.run import CURVES, HISTORY, Run
from framesift.models.qa.trainer import Progress


@contextmanager
def training_progress() -> Iterator[Callable[[Progress], None]]:
    """A bar for the epoch under way, and a line for each finished one."""
    columns = ("{task.description}", progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bars:
        bar, is_first = bars.add_task("Reading questions, word vectors and features", total=None), True

        def show(now: Progress) -> None:
            nonlocal is_first
            if is_first:
                messages.print(_describe_start(now))
                is_first = False
            name = f"epoch {now.epoch}/{now.run.settings.epochs}"
            bars.update(bar, description=name, completed=now.step, total=now.steps + 1)  # the last is validation
            if done := now.finished:
                figure = f"validation {now.run.task.metric} {done.val_figure:.3f}"
                messages.print(f"{name}  loss {done.train_loss:.3f}  {figure}  {done.seconds:.1f} s")

        yield show


def describe_run(run: Run) -> str:
    best = run.best_of(run.history)
    lines = [
        f"Best validation {run.task.metric}: {best.val_figure:.3f}, in epoch {best.epoch} of {len(run.history)}.",
        f"The run is in {run.folder}, with {CURVES} and {HISTORY}.",
    ]
    if skipped := run.manifest.counts["skipped"]:
        lines.append(f"{skipped:,} questions were skipped, because their videos aren't in the store.")
    return "\n".join(lines)


def describe_report(report: Report) -> str:
    style = ".1%" if report.metric == "accuracy" else ".2f"
    rows = [(f"all ({report.split})", report.questions, report.figure, report.prior)]
    rows += [(t, n, report.by_type[t], report.prior_by_type[t]) for t, n in report.questions_by_type.items()]
    width = max(len(row[0]) for row in rows)
    lines = [f"{'':<{width}}  questions  {report.metric:>8}  without video"]
    lines += [f"{name:<{width}}  {n:>9,}  {figure:>8{style}}  {prior:>13{style}}" for name, n, figure, prior in rows]
    lines += [f"{name.replace('_', ' ')}: {figure:{style}}" for name, figure in report.other_figures.items()]
    return "\n".join(lines + caveats(report))


def caveats(report: Report) -> list[str]:
    notes = (
        (report.on_training_videos, "are about training videos, so this is not a held-out score."),
        (report.unknown_answers, "have an answer outside the training vocabulary, and count as wrong."),
        (report.skipped, "were skipped, because their videos aren't in the store."),
    )
    return [f"{count:,} questions {note}" for count, note in notes if count]


def describe_answer(answer: Answer) -> str:
    ranked = (f"  {probability:6.1%}  {text}" for text, probability in answer.top if probability is not None)
    return "\n".join([answer.answer, *ranked])


def _describe_start(now: Progress) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in now.run.manifest.counts.items() if count)
    verb = "Training" if now.epoch == 1 else "Resuming"
    return f"{verb} {now.run.settings.model} on the task {now.run.settings.task}. Questions: {counts}."
