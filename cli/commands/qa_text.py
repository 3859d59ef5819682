"""Training progress, scores and answers as text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress

from framesift.cli.console import messages
from framesift.cli.run_text import describe_counts
from framesift.models.qa.compare.results import Comparison
from framesift.models.qa.run import Run
from framesift.models.qa.run_files import CURVES, HISTORY
from framesift.models.qa.scoring.answers import Answer
from framesift.models.qa.scoring.evaluation import Evaluation
from framesift.models.qa.training.trainer import TrainingProgress
from framesift.pipeline.report.caveats import (
    SKIPPED,
    caveats,
    certainty,
    counted,
    not_held_out,
    prior_name,
    type_rows,
    verdict,
    written,
)
from framesift.schemas.io import printable
from framesift.schemas.questions.splits import files_of


@contextmanager
def training_progress() -> Iterator[Callable[..., None]]:
    """Yields a function of the progress and, in a comparison, the variant's name. A bar shows the epoch under way."""
    title = progress.TextColumn("{task.description}", markup=False)
    columns = (title, progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bars:
        bar = bars.add_task("Reading questions, word vectors and features", total=None)

        def show(now: TrainingProgress, variant: str = "") -> None:
            settings, metric = now.run.settings, now.run.task.metric
            name = f"epoch {now.epoch}/{settings.epochs}"
            if variant:
                name = f"{printable(variant)} ({settings.model}), seed {settings.seed}, {name}"
            elif bars.tasks[0].total is None:
                messages.print(_describe_start(now))
            bars.update(bar, description=name, completed=now.step, total=now.steps + 1)  # the last step is validation
            # A comparison has too many epochs to list, unless its bar can't show, as in a log.
            if (done := now.finished) and not (variant and messages.is_terminal):
                figures = f"loss {done.train_loss:.3f}  validation {metric} {done.val_figure:.3f}"
                messages.print(f"{name}  {figures}  {done.seconds:.1f} s")

        yield show


def describe_run(run: Run) -> str:
    best = run.best_of(run.history)
    lines = [
        f"Best validation {run.task.metric}: {best.val_figure:.3f}, in epoch {best.epoch} of {len(run.history)}.",
        f"The run is in {run.folder}, with {CURVES} and {HISTORY}.",
    ]
    videos = run.manifest.videos
    if videos and (shared := {*files_of(videos["train"]).values()} & {*files_of(videos["val"]).values()}):
        lines.append(f"The table has {len(shared):,} videos in both training and validation, so this is not held out.")
    lines += counted(run.manifest.counts.get("text_only"), "were learned from their text, without their videos.")
    lines += counted(run.manifest.counts["skipped"], SKIPPED)
    return "\n".join(lines)


def describe_report(report: Evaluation) -> str:
    rows = [(f"all ({report.split})", report.questions, report.figure, report.prior), *type_rows(report)]
    width, metric = max(len(row[0]) for row in rows), report.metric
    lines = [f"{'':<{width}}  questions  {metric:>8}  without video"]
    for name, questions, figure, prior in rows:
        lines.append(f"{name:<{width}}  {questions:>9,}  {written(figure, metric):>8}  {written(prior, metric):>13}")
    lines += [f"{name.replace('_', ' ')}: {written(figure, metric)}" for name, figure in report.other_figures.items()]
    return "\n".join(lines + certainty(report) + caveats(report))


def comparison_notes(comparison: Comparison) -> str:
    seeds = len(comparison.seeds)
    spread = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed, so no spread"
    first, notes = comparison.variants[0].name, []
    for row in comparison.variants:
        notes.append(f"{row.name} against {prior_name(comparison)}: {verdict(row.difference, comparison.metric)}")
    for row in comparison.variants[1:]:
        notes.append(f"{row.name} against {first}: {verdict(row.differences[first], comparison.metric)}")
    notes += not_held_out(comparison)
    notes += counted(comparison.skipped, "were skipped for all variants, because a store lacks their videos.")
    tested = f"{comparison.questions:,} test questions about {comparison.groups:,} videos or groups"
    return printable("\n".join([f"{spread}, on {tested}.", *notes]))


def describe_answers(answers: list[Answer]) -> str:
    if len(answers) == 1:
        return _describe_answer(answers[0])
    return "\n\n".join(f"{answer.question}\n{_describe_answer(answer)}" for answer in answers)


def _describe_answer(answer: Answer) -> str:
    ranked = (f"  {probability:6.1%}  {text}" for text, probability in answer.top if probability is not None)
    return "\n".join([answer.answer, *ranked])


def _describe_start(now: TrainingProgress) -> str:
    counts = describe_counts(now.run.manifest.counts)
    verb = "Training" if now.epoch == 1 else "Resuming"
    return f"{verb} {now.run.settings.model} on the task {now.run.settings.task}. Questions: {counts}."
