"""`framesift report`: a store, and a run on it, as one page."""

from typing import Annotated, Literal

from typer import Argument, Option

from framesift import pipeline
from framesift.cli.commands.flags import StoreArgument
from framesift.cli.console import progress_bar
from framesift.schemas.io import printable, redact

Split = Literal["train", "val", "test", "all"]


def report(
    store: StoreArgument,
    out: Annotated[str, Argument(metavar="OUT.html", help="The page to write, local or in the cloud.")],
    run: Annotated[str | None, Option(metavar="RUN_DIR", help="Add this run's curves, scores and answers.")] = None,
    questions: Annotated[str | None, Option(metavar="FILE", help="Score these, not the run's own.")] = None,
    split: Annotated[Split | None, Option(help="The questions to score.  [default: test]")] = None,
    videos: Annotated[int, Option(help="Videos to show, up to 200. With 0, no video file is read.")] = 8,
    root: Annotated[str | None, Option(metavar="DIR", help="Where the videos are now, if they have moved.")] = None,
    device: Annotated[str, Option(help="For scoring: auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Write one self-contained web page about a store, and about a run trained on it."""
    with progress_bar("Decoding") as update:
        pipeline.write_report(
            store, out, run=run, questions=questions, split=split, videos=videos, root=root, device=device,
            on_progress=update,
        )  # fmt: skip
    print(printable(redact(out)))
