"""The commands of question answering: `questions import`, `train`, `evaluate`, `predict` and `ask`."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from framesift.cli.commands import flags
from framesift.cli.commands.keywords import with_flags
from framesift.cli.console import messages
from framesift.models.qa.settings import TrainingOptions
from framesift.schemas.io import printable, redact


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
    questions: Annotated[str | None, Argument(metavar="[QUESTIONS]", help="A table; by default the run's own.")] = None,
    split: Annotated[str, Option(help="train, val, test or all.")] = "test",
    predictions: Annotated[
        str | None, Option(metavar="FILE", help="A table of the answers: .csv, .xlsx, .jsonl or .parquet.")
    ] = None,
    skip_missing: flags.SkipMissing = False,
    as_json: flags.AsJson = False,
    device: flags.Device = "auto",
) -> None:
    """Score a run, with a 95% range, beside the best that can be done without the video."""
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


def predict(
    run_dir: flags.RunArgument,
    store: flags.StoreArgument,
    questions: Annotated[
        str, Argument(metavar="QUESTIONS", help="A table that needs no answers. For a classifier, a list of videos.")
    ],
    out: Annotated[str, Argument(metavar="OUT", help="The table to write: .csv, .xlsx, .jsonl or .parquet.")],
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave the prediction empty where the video isn't in the store.")
    ] = False,
    device: flags.Device = "auto",
) -> None:
    """Answer a table of questions, and write it with the predictions added."""
    from framesift import models

    rows = models.predict(run_dir, store, questions, out, skip_missing=skip_missing, device=device)
    print(printable(f"Wrote {len(rows):,} rows to {redact(out)}."))


def ask(
    run_dir: flags.RunArgument,
    video: Annotated[str, Argument(metavar="VIDEO", help="Any video file, or with --store its id.")],
    questions: Annotated[
        list[str] | None, Argument(metavar="[QUESTION...]", help="Each in quotes. A classifier takes none.")
    ] = None,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="Read the video's features from here.")
    ] = None,
    choices: Annotated[
        list[str] | None,
        Option(metavar="A|B|C", help="For a multiple-choice or aligned run. Separate with |, or repeat."),
    ] = None,
    top: Annotated[int, Option(help="How many answers to list.")] = 5,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the picked frames and the attention.")] = None,
    as_json: flags.AsJson = False,
    device: flags.Device = "auto",
    frame_folders: flags.FrameFolders = None,
) -> None:
    """Answer questions about a video file, or about a stored video."""
    questions, choices = questions or [""], choices or []
    if len(questions) > 1 and all(re.fullmatch(r"[\w',]+", each, re.ASCII) for each in questions[:-1]):
        raise BadParameter("put each question in quotes", param_hint="QUESTION")
    if plot and (store or len(questions) > 1):
        raise BadParameter("it draws one question about a video file, with no --store", param_hint="--plot")
    from framesift import models, pipeline
    from framesift.cli.commands.qa_text import describe_answers

    run, offered = models.open_run(run_dir), choices[0] if len(choices) == 1 else choices
    if not run.sees_video:
        if plot:
            raise BadParameter("a blind model looks at no frames", param_hint="--plot")
        messages.print("This run is blind, so the video makes no difference.")
    answers = pipeline.ask(
        run, video, questions, offered, store=store, top=top, device=device, frame_folders=frame_folders
    )
    if unknown := dict.fromkeys(word for answer in answers for word in answer.unknown_words):
        messages.print(f"No training question had these words: {', '.join(unknown)}")
    summaries = [{"question": answer.question} | answer.summary() for answer in answers]
    as_data = summaries if len(answers) > 1 else answers[0].summary()
    print(json.dumps(as_data, indent=2) if as_json else printable(describe_answers(answers)))
    if plot:
        from framesift.cli.plots.answer import plot_answer
        from framesift.pipeline.preview import pictures_at

        plot_answer(answers[0], pictures_at(video, answers[0].frame_index, frame_folders), plot)
