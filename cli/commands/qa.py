"""The commands of question answering: `questions import`, `train`, `evaluate` and `ask`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from framesift.cli.commands import flags
from framesift.cli.commands.keywords import with_flags
from framesift.cli.console import messages
from framesift.models.qa.settings import TrainingOptions
from framesift.schemas.io import printable


def import_(
    files: Annotated[list[str], Argument(metavar="FILES...", help="A data set's files, or your own tables.")],
    out: Annotated[str, Argument(metavar="OUT.parquet", help="The table to write.")],
    format: Annotated[
        str | None, Option(help="msvd, msrvtt, tgif, nextqa or table. By default the columns decide.")
    ] = None,
) -> None:
    """Join question files into one table."""
    from framesift.schemas.questions import import_questions
    from framesift.schemas.questions.tasks import task_name

    questions = import_questions(files, out, format)
    print(f"{len(questions):,} questions about {len({question.video for question in questions}):,} video names")
    for (task, split), count in sorted(Counter((task_name(q), q.split or "no split") for q in questions).items()):
        print(f"  {task:<12}{split:<10}{count:>9,}")


@with_flags(TrainingOptions)
def train(
    store: flags.StoreArgument,
    questions: flags.QuestionsArgument,
    run_dir: flags.RunArgument,
    **training: Any,
) -> None:
    """Fit a question-answering model. Run it again to resume."""
    from framesift import models
    from framesift.cli.commands.qa_text import describe_run, training_progress

    with training_progress() as on_progress:
        run = models.train(store, questions, run_dir, on_progress=on_progress, **training)
    print(describe_run(run))


def evaluate(
    run_dir: flags.RunArgument,
    store: flags.StoreArgument,
    questions: Annotated[str | None, Argument(metavar="QUESTIONS", help="A table; by default the run's own.")] = None,
    split: Annotated[str, Option(help="train, val, test or all.")] = "test",
    predictions: Annotated[str | None, Option(metavar="FILE", help="Write each answer to a .csv or .jsonl.")] = None,
    skip_missing: flags.SkipMissing = False,
    as_json: flags.AsJson = False,
    device: flags.Device = "auto",
) -> None:
    """Score a run, by question type, beside a guess that never sees the video."""
    from framesift.cli.commands.qa_text import describe_report
    from framesift.models.qa.scoring import evaluation
    from framesift.pipeline.report.caveats import caveats

    if predictions:
        evaluation.check_predictions_file(predictions)
    report = evaluation.evaluate(run_dir, store, questions, split=split, skip_missing=skip_missing, device=device)
    if predictions:
        report.write_predictions(predictions)
    print(json.dumps(report.summary(), indent=2) if as_json else printable(describe_report(report)))
    for caveat in caveats(report) if as_json else ():
        messages.print(caveat)


def ask(
    run_dir: flags.RunArgument,
    video: Annotated[str, Argument(metavar="VIDEO", help="Any video file.")],
    question: Annotated[str, Argument(metavar="QUESTION", help="In quotes.")],
    choices: Annotated[
        list[str] | None, Option(metavar="A|B|C", help="For a multiple-choice run. Separate with |, or repeat.")
    ] = None,
    top: Annotated[int, Option(help="How many answers to list.")] = 5,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the picked frames and the attention.")] = None,
    as_json: flags.AsJson = False,
    device: flags.Device = "auto",
    frame_folders: flags.FrameFolders = None,
) -> None:
    """Answer a question about a video file."""
    from framesift import models, pipeline
    from framesift.cli.commands.qa_text import describe_answer

    run, choices = models.open_run(run_dir), choices or []
    offered = choices[0] if len(choices) == 1 else choices
    answer = pipeline.ask(run, video, question, offered, top=top, device=device, frame_folders=frame_folders)
    if answer.unknown_words:
        messages.print(f"No training question had these words: {', '.join(answer.unknown_words)}")
    print(json.dumps(answer.summary(), indent=2) if as_json else printable(describe_answer(answer)))
    if plot:
        from framesift.cli.plots.answer import plot_answer

        plot_answer(
            answer, pipeline.sample_video(video, run.recipe.sampler, frame_folders=frame_folders).pictures, plot
        )
