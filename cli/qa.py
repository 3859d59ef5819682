"""The commands of question answering: `questions import`, `train`, `evaluate`, `ask` and `compare`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from framesift.cli import qa_flags as flags
from framesift.cli.console import messages, printable
from framesift.cli.qa_compare import compare

app = typer.Typer()
questions_app = typer.Typer(help="Work with question tables.", no_args_is_help=True)
app.add_typer(questions_app, name="questions")


@questions_app.command("import")
def import_(
    files: Annotated[list[str], Argument(metavar="FILES...", help="A data set's files, or your own tables.")],
    out: Annotated[str, Argument(metavar="OUT.parquet", help="The table to write.")],
    format: Annotated[
        str | None, Option(help="msvd, msrvtt, tgif, nextqa or table. By default the columns decide.")
    ] = None,
) -> None:
    """Join question files into one table."""
    from framesift.schemas.questions import import_questions
    from framesift.schemas.questions.selection import task_name

    questions = import_questions(files, out, format)
    print(f"{len(questions):,} questions about {len({question.video for question in questions}):,} videos")
    for (task, split), count in sorted(Counter((task_name(q), q.split or "no split") for q in questions).items()):
        print(f"  {task:<12}{split:<10}{count:>9,}")


@app.command()
def train(
    store: flags.StoreArgument,
    questions: flags.QuestionsArgument,
    run_dir: flags.RunArgument,
    model: flags.Model = None,
    task: flags.Task = None,
    option: flags.Options = None,
    epochs: flags.Epochs = None,
    batch_size: flags.BatchSize = None,
    learning_rate: flags.LearningRate = None,
    halve_every: flags.HalveEvery = None,
    patience: flags.Patience = None,
    length_buckets: flags.LengthBuckets = None,
    max_answers: flags.MaxAnswers = None,
    word_vectors: flags.WordVectors = None,
    seed: Annotated[int | None, Option(help="For weights, order and dropout.", show_default="0")] = None,
    split_seed: flags.SplitSeed = None,
    skip_missing: flags.SkipMissing = False,
    features: flags.FeaturesPlace = "auto",
    precision: flags.Precision = "auto",
    device: flags.Device = "auto",
) -> None:
    """Fit a question-answering model. Run it again to resume."""
    options = flags.parse_pairs(option or [], "--option")
    from framesift import models
    from framesift.cli.qa_output import describe_run, training_progress

    with training_progress() as on_progress:
        run = models.train(
            store,
            questions,
            run_dir,
            model=model,
            task=task,
            options=options,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            halve_every=halve_every,
            patience=patience,
            length_buckets=length_buckets,
            max_answers=max_answers,
            word_vectors=word_vectors,
            seed=seed,
            split_seed=split_seed,
            skip_missing=skip_missing,
            features=features,
            precision=precision,
            device=device,
            on_progress=on_progress,
        )
    print(describe_run(run))


@app.command()
def evaluate(
    run_dir: flags.RunArgument,
    store: flags.StoreArgument,
    questions: flags.QuestionsArgument,
    split: Annotated[str, Option(help="train, val, test or all.")] = "test",
    predictions: Annotated[str | None, Option(metavar="FILE", help="Write each answer to a .csv or .jsonl.")] = None,
    skip_missing: flags.SkipMissing = False,
    as_json: flags.AsJson = False,
    device: flags.Device = "auto",
) -> None:
    """Score a run, by question type, beside a guess that never sees the video."""
    from framesift.cli.qa_output import caveats, describe_report
    from framesift.models.qa import evaluation

    if predictions:
        evaluation.check_predictions_file(predictions)
    report = evaluation.evaluate(run_dir, store, questions, split=split, skip_missing=skip_missing, device=device)
    if predictions:
        report.write_predictions(predictions)
    print(json.dumps(report.summary(), indent=2) if as_json else printable(describe_report(report)))
    for caveat in caveats(report) if as_json else ():
        messages.print(caveat)


@app.command()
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
) -> None:
    """Answer a question about a video file."""
    from framesift import models, pipeline
    from framesift.cli.qa_output import describe_answer

    run, choices = models.open_run(run_dir), choices or []
    answer = pipeline.ask(run, video, question, choices[0] if len(choices) == 1 else choices, top=top, device=device)
    if answer.unknown_words:
        messages.print(f"No training question had these words: {', '.join(answer.unknown_words)}")
    print(json.dumps(answer.summary(), indent=2) if as_json else printable(describe_answer(answer)))
    if plot:
        from framesift.cli.answer_plot import plot_answer

        plot_answer(answer, pipeline.sample_video(video, run.recipe.sampler).pictures, plot)


app.command()(compare)
