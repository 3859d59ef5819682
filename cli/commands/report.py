"""The command's arguments."""

from typing import Annotated, Literal

from typer import Argument, Option

from framesift.cli.console import printable
from framesift.schemas.errors import UsageError

Split = Literal["train", "val", "test", "all"]


def report(
    store: Annotated[str, Argument(metavar="STORE", help="A feature store.")],
    out: Annotated[str, Argument(metavar="OUT.html", help="The page to write, local or in the cloud.")],
    run: Annotated[str | None, Option(metavar="RUN_DIR", help="Add this run's curves, scores and answers.")] = None,
    questions: Annotated[str | None, Option(metavar="FILE", help="Score these, not the run's own.")] = None,
    split: Annotated[Split | None, Option(help="The questions to score.  [default: test]")] = None,
    videos: Annotated[int, Option(min=0, max=200, help="Videos to show. With 0, no video file is read.")] = 8,
    root: Annotated[str | None, Option(metavar="DIR", help="Where the videos are now, if they have moved.")] = None,
    device: Annotated[str, Option(help="For scoring: auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Write one self-contained web page about a store, and about a run trained on it."""
    if (questions or split) and not run:
        raise UsageError("--questions and --split need a run to score. Add --run RUN_DIR.")
    from framesift.pipeline.report.page import write_report
    from framesift.schemas.io.locations import redact

    write_report(store, out, run, questions, split=split or "test", videos=videos, root=root, device=device)
    print(printable(redact(out)))
