"""`framesift demo`: the whole story on a small generated collection."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from framesift import models, pipeline
from framesift.cli.console import extraction_progress, messages
from framesift.schemas import FramesiftError

if TYPE_CHECKING:
    from framesift.models import Evaluation, Run

# Half the paper's samples, a quarter of its width and a higher learning rate, so that two cores finish in minutes.
VIDEOS = 160  # the cut one included
EXTRACTION: dict[str, Any] = {"recipe": "quick", "samples": 4}
TRAINING: dict[str, Any] = {"options": {"size": 128}, "learning_rate": 1e-3, "batch_size": 16, "epochs": 12}
NEW_FRAMES, EVENT = 120, range(84, 96)  # the new video's length, and the frames that have the ball
MISTAKES_SHOWN = 3
MARKER = ".framesift_demo"


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put everything.")] = Path("framesift-demo"),
) -> None:
    """Make a small labelled collection, extract, train, evaluate, ask, plot and report."""
    from framesift.cli.commands.qa_text import describe_report, training_progress
    from framesift.cli.demo.scenes import write_collection
    from framesift.models.qa.run_files import CURVES
    from framesift.schemas.questions import write_questions

    folder = folder.expanduser()
    videos, table, store, run_dir = (folder / name for name in ("videos", "questions.parquet", "store.zarr", "run"))
    _claim(folder)

    messages.print(f"1/5 Generating {VIDEOS} videos of a rolling ball, one of them cut short", style="bold")
    questions = write_collection(videos, VIDEOS - 1)
    write_questions(questions, table)
    whole = (videos / questions[0].video).read_bytes()
    (videos / "cut-short.mp4").write_bytes(whole[: len(whole) // 2])

    messages.print("2/5 Extracting features with the quick recipe", style="bold")
    with extraction_progress() as on_extracted:
        rejected = pipeline.extract(videos, store, on_progress=on_extracted, **EXTRACTION).rejected
    for video, reason in rejected.items():
        print(f"Rejected {video}: {reason}.\nThe store records that, and the job went on with the other videos.\n")

    messages.print("3/5 Training MSTR to answer questions about the ball", style="bold")
    with training_progress() as on_trained:
        run = models.train(store, table, run_dir, task="open", word_vectors="none", on_progress=on_trained, **TRAINING)

    messages.print("4/5 Evaluating on held-out videos", style="bold")
    scores = models.evaluate(run, store, table)
    print(describe_report(scores), describe_mistakes(scores), sep="\n\n")

    messages.print("5/5 Asking about a brief event in a new video, and writing a report", style="bold")
    _ask_about_a_brief_event(run, folder)
    pipeline.write_report(store, folder / "report.html", run=run, videos=4)
    print(f"\nOpen {folder / 'report.html'} for the store and the run on one page.")
    print(f"Pictures: {folder / 'sampling.png'}, {folder / 'answer.png'} and {run_dir / CURVES}")


def describe_mistakes(scores: "Evaluation") -> str:
    wrong = sorted((one for one in scores.predictions if not one.correct), key=lambda one: -(one.probability or 0))
    if not wrong:
        return f"The model got all {scores.questions} test questions right, so there is no wrong answer to show."
    lines = [f"The model got {len(wrong)} of {scores.questions} test questions wrong. The most confident come first:"]
    for one in wrong[:MISTAKES_SHOWN]:
        lines.append(f"  {one.video}: {one.question} {one.prediction} ({one.probability:.0%}), but it is {one.answer}")
    return "\n".join(lines)


def _ask_about_a_brief_event(run: "Run", folder: Path) -> None:
    from framesift.cli.demo.scenes import Scene, write_video
    from framesift.cli.plots.answer import plot_answer
    from framesift.cli.plots.sampling import plot_sampling

    scene, video = Scene("blue", "top right", "down", squares=2, seed=1), folder / "brief.mp4"
    write_video(video, scene.frames(NEW_FRAMES, EVENT))
    sampler = run.recipe.sampler
    sampling = pipeline.sample_video(video, sampler)
    even = pipeline.sample_video(video, sampler.changed({"sampler": "uniform"}), pictures=False)
    print(f"\nIn {video}, which is not in the store, the ball is in frames {EVENT[0]} to {EVENT[-1]} of {NEW_FRAMES}.")
    for name, found in ((f"The {sampler.kind} sampler picks", sampling), ("Even spacing would pick", even)):
        frames = found.frame_index.tolist()
        print(f"  {name} frames {', '.join(map(str, frames))}: {sum(f in EVENT for f in frames)} with the ball")

    features = pipeline.extract_video(video, run.recipe)
    asked = [question for question in scene.questions(video.name) if question.task == "open"]
    answers = [models.answer(run, features, question.question) for question in asked]
    for question, answer in zip(asked, answers, strict=True):
        verdict = "correct" if question.is_answered_by(answer.answer) else f"wrong, it is {question.answer}"
        print(f"  {question.question} {answer.answer} ({answer.top[0][1]:.0%}): {verdict}")
    plot_sampling(sampling, folder / "sampling.png")
    plot_answer(answers[0], sampling.pictures, folder / "answer.png")


def _claim(folder: Path) -> None:
    """The demo's file names are common ones, so it keeps out of a folder where they could be the user's own."""
    from framesift.schemas.io import Folder

    place = Folder(folder)
    if not place.is_free() and not place.has(MARKER):
        raise FramesiftError(f"{folder} exists and is not the demo's. Name a new or empty folder.")
    place.write(MARKER, b"")
