"""`framesift demo`: the whole story on a small generated collection."""

from pathlib import Path
from typing import Annotated, Any

import typer

from framesift import models, pipeline
from framesift.cli.console import extraction_progress, messages
from framesift.schemas import FramesiftError

# Half the paper's samples, a quarter of its width and a higher learning rate, so that two cores finish in minutes.
VIDEOS = 160
EXTRACTION: dict[str, Any] = {"recipe": "quick", "samples": 4}
TRAINING: dict[str, Any] = {"options": {"size": 128}, "learning_rate": 1e-3, "batch_size": 16, "epochs": 12}
MARKER = ".framesift_demo"


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put everything.")] = Path("framesift-demo"),
) -> None:
    """Make a small labelled collection, extract, train, evaluate, ask, plot and report."""
    from framesift.cli.commands.qa_text import describe_report, training_progress
    from framesift.cli.demo.scenes import Scene, write_collection, write_video
    from framesift.cli.plots.answer import plot_answer
    from framesift.cli.plots.sampling import plot_sampling
    from framesift.models.qa.run_files import CURVES
    from framesift.schemas.questions import write_questions

    folder = folder.expanduser()
    videos, table, store, run_dir = (folder / name for name in ("videos", "questions.parquet", "store.zarr", "run"))
    _claim(folder)

    messages.print(f"1/5 Generating {VIDEOS} videos of a rolling ball, and questions about them", style="bold")
    write_questions(write_collection(videos, VIDEOS), table)

    messages.print("2/5 Extracting features with the quick recipe", style="bold")
    with extraction_progress() as on_extracted:
        pipeline.extract(videos, store, on_progress=on_extracted, **EXTRACTION)

    messages.print("3/5 Training MSTR", style="bold")
    with training_progress() as on_trained:
        run = models.train(store, table, run_dir, task="open", word_vectors="none", on_progress=on_trained, **TRAINING)

    messages.print("4/5 Evaluating on held-out videos", style="bold")
    print(describe_report(models.evaluate(run, store, table)))

    messages.print("5/5 Asking about a new video, and writing a report", style="bold")
    scene, video = Scene("blue", "top right", "down", squares=2, seed=1), folder / "new.mp4"
    write_video(video, scene.frames())
    features = pipeline.extract_video(video, run.recipe)
    asked = [question for question in scene.questions(video.name) if question.task == "open"]
    answers = [models.answer(run, features, question.question) for question in asked]

    sampling = pipeline.sample_video(video, run.recipe.sampler)
    plot_sampling(sampling, folder / "sampling.png")
    plot_answer(answers[0], sampling.pictures, folder / "answer.png")
    pipeline.write_report(store, folder / "report.html", run=run, videos=4)
    print(f"\nOpen {folder / 'report.html'} for the store and the run on one page.")
    print(f"Pictures: {folder / 'answer.png'}, {folder / 'sampling.png'} and {run_dir / CURVES}")
    print(f"\nAbout {video}, which is not in the store:")
    for question, answer in zip(asked, answers, strict=True):
        verdict = "correct" if question.is_answered_by(answer.answer) else f"wrong, it is {question.answer}"
        print(f"  {question.question} {answer.answer} ({answer.top[0][1]:.0%}): {verdict}")


def _claim(folder: Path) -> None:
    """The demo's file names are common ones, so it keeps out of a folder where they could be the user's own."""
    from framesift.schemas.io import Folder

    place = Folder(folder)
    if not place.is_free() and not place.has(MARKER):
        raise FramesiftError(f"{folder} exists and is not the demo's. Name a new or empty folder.")
    place.write(MARKER, b"")
