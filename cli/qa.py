"""The commands of question answering: `questions import`, `train`, `evaluate` and `ask`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from framesift.cli.console import messages, printable

app = typer.Typer()
questions_app = typer.Typer(help="Work with question tables.", no_args_is_help=True)
app.add_typer(questions_app, name="questions")

StoreArgument = Annotated[str, Argument(metavar="STORE", help="A feature store: a path or a URL.")]
QuestionsArgument = Annotated[str, Argument(metavar="QUESTIONS", help="A table as CSV, JSON Lines or Parquet.")]
RunArgument = Annotated[str, Argument(metavar="RUN_DIR", help="The folder of a training run.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Leave out questions whose video isn't in the store.")]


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
    store: StoreArgument,
    questions: QuestionsArgument,
    run_dir: RunArgument,
    model: Annotated[str | None, Option(help="The model.", show_default="mstr")] = None,
    task: Annotated[
        str | None, Option(help="open, choice, count, action, transition or frameqa, if the table has several.")
    ] = None,
    option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A size or ablation of the model, such as slc=false.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Epochs in all.", show_default="the model's")] = None,
    batch_size: Annotated[int | None, Option(help="Questions a step.", show_default="the model's")] = None,
    learning_rate: Annotated[float | None, Option(help="Adam's, at first.", show_default="the model's")] = None,
    halve_every: Annotated[
        int | None, Option(help="Epochs between halvings of that rate; 0 for none.", show_default="the model's")
    ] = None,
    patience: Annotated[
        int | None, Option(help="Stop after this many epochs with no gain; 0 for never.", show_default="the model's")
    ] = None,
    length_buckets: Annotated[
        int | None, Option(help="Ranges of question length that batches keep to.", show_default="the model's")
    ] = None,
    max_answers: Annotated[int | None, Option(help="Size of the answer vocabulary.", show_default="4000")] = None,
    word_vectors: Annotated[
        str | None,
        Option(metavar="FILE|none", help="A GloVe or word2vec file; none learns them.", show_default="download GloVe"),
    ] = None,
    seed: Annotated[int | None, Option(help="For weights, order and dropout.", show_default="0")] = None,
    split_seed: Annotated[int | None, Option(help="For splits that the table lacks.", show_default="0")] = None,
    skip_missing: SkipMissing = False,
    features: Annotated[str, Option(help="Where features are kept: auto, device, memory or stream.")] = "auto",
    precision: Annotated[str, Option(help="auto (bfloat16 where the hardware has it) or fp32.")] = "auto",
    device: Device = "auto",
) -> None:
    """Fit a question-answering model. Run it again to resume."""
    options = _parse_options(option or [])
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
    run_dir: RunArgument,
    store: StoreArgument,
    questions: QuestionsArgument,
    split: Annotated[str, Option(help="train, val, test or all.")] = "test",
    predictions: Annotated[str | None, Option(metavar="FILE", help="Write each answer to a .csv or .jsonl.")] = None,
    skip_missing: SkipMissing = False,
    as_json: AsJson = False,
    device: Device = "auto",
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
    run_dir: RunArgument,
    video: Annotated[str, Argument(metavar="VIDEO", help="Any video file.")],
    question: Annotated[str, Argument(metavar="QUESTION", help="In quotes.")],
    choices: Annotated[
        list[str] | None, Option(metavar="A|B|C", help="For a multiple-choice run. Separate with |, or repeat.")
    ] = None,
    top: Annotated[int, Option(help="How many answers to list.")] = 5,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the picked frames and the attention.")] = None,
    as_json: AsJson = False,
    device: Device = "auto",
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


def _parse_options(pairs: list[str]) -> dict[str, str]:
    options = {}
    for pair in pairs:
        name, equals, value = pair.lower().partition("=")
        if not equals:
            raise typer.BadParameter(f"write NAME=VALUE, such as slc=false, not {pair!r}", param_hint="--option")
        options[name.strip().replace("-", "_")] = value.strip()
    return options
