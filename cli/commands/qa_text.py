"""Training progress, reports and answers as text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress

from framesift.cli.console import messages, printable
from framesift.models.qa.compare.comparison import Comparison
from framesift.models.qa.run import CURVES, HISTORY, Epoch, Run
from framesift.models.qa.scoring.answers import Answer
from framesift.models.qa.scoring.evaluation import Report
from framesift.models.qa.training.trainer import Progress

FEW = 20
ON_TRAINING = "are about training videos, so this is not a held-out score."
ON_VALIDATION = "are about validation videos, which picked the best epoch, so this is not a held-out score."
MAYBE_ON_TRAINING = (
    "This may not be a held-out score: the run is from framesift 0.2.0, and can't tell its training videos in this "
    "store. Run its `framesift train` command once more, which records them."
)
SKIPPED_BY_ALL = "were skipped for all variants, because a store lacks their videos."


@contextmanager
def training_progress() -> Iterator[Callable[[Progress], None]]:
    """A bar for the epoch under way, and a line for each finished one."""
    with _epoch_bar() as update:
        is_first = True

        def show(now: Progress) -> None:
            nonlocal is_first
            if is_first:
                messages.print(_describe_start(now))
                is_first = False
            name = f"epoch {now.epoch}/{now.run.settings.epochs}"
            update(name, now)
            if now.finished:
                messages.print(f"{name}  {_describe_epoch(now.run, now.finished)}")

        yield show


@contextmanager
def comparison_progress() -> Iterator[Callable[[str, Progress], None]]:
    """The same bar, and a line for each finished epoch only where it can't show, as in a log."""
    with _epoch_bar() as update:

        def show(variant: str, now: Progress) -> None:
            settings = now.run.settings
            name = f"{printable(variant)} ({settings.model}), seed {settings.seed}, epoch {now.epoch}/{settings.epochs}"
            update(name, now)
            if now.finished and not messages.is_terminal:
                messages.print(f"{name}  {_describe_epoch(now.run, now.finished)}")

        yield show


@contextmanager
def _epoch_bar() -> Iterator[Callable[[str, Progress], None]]:
    title = progress.TextColumn("{task.description}", markup=False)
    columns = (title, progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bars:
        bar = bars.add_task("Reading questions, word vectors and features", total=None)
        # The last step is validation.
        yield lambda name, now: bars.update(bar, description=name, completed=now.step, total=now.steps + 1)


def describe_run(run: Run) -> str:
    best = run.best_of(run.history)
    lines = [
        f"Best validation {run.task.metric}: {best.val_figure:.3f}, in epoch {best.epoch} of {len(run.history)}.",
        f"The run is in {run.folder}, with {CURVES} and {HISTORY}.",
    ]
    videos = run.manifest.videos
    if videos and (shared := {*videos["train"].values()} & {*videos["val"].values()}):
        lines.append(f"The table has {len(shared):,} videos in both training and validation, so this is not held out.")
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
        (report.on_training_videos, ON_TRAINING),
        (report.on_validation_videos, ON_VALIDATION),
        (report.unknown_answers, "have an answer outside the training vocabulary, and count as wrong."),
        (report.skipped, "were skipped, because their videos aren't in the store."),
    )
    few = [f"With fewer than {FEW} questions, the figure is a rough one."] if report.questions < FEW else []
    unknown = [MAYBE_ON_TRAINING] if report.on_training_videos is None else []
    return unknown + [f"{count:,} questions {note}" for count, note in notes if count] + few


def comparison_notes(comparison: Comparison) -> str:
    seeds = len(comparison.seeds)
    spread = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed, so no spread"
    counts = (
        (comparison.on_training_videos, ON_TRAINING),
        (comparison.on_validation_videos, ON_VALIDATION),
        (comparison.skipped, SKIPPED_BY_ALL),
    )
    notes = (f"{count:,} questions {note}" for count, note in counts if count)
    return "\n".join([f"{spread}, on {comparison.questions:,} test questions.", *notes])


def describe_answer(answer: Answer) -> str:
    ranked = (f"  {probability:6.1%}  {text}" for text, probability in answer.top if probability is not None)
    return "\n".join([answer.answer, *ranked])


def _describe_epoch(run: Run, done: Epoch) -> str:
    return f"loss {done.train_loss:.3f}  validation {run.task.metric} {done.val_figure:.3f}  {done.seconds:.1f} s"


def _describe_start(now: Progress) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in now.run.manifest.counts.items() if count)
    verb = "Training" if now.epoch == 1 else "Resuming"
    return f"{verb} {now.run.settings.model} on the task {now.run.settings.task}. Questions: {counts}."
