"""The command's arguments."""

from typing import Annotated, Literal

from typer import Argument, Option

from framesift.cli.console import printable
from framesift.schemas.errors import UsageError

Split = Literal["train", "val", "test", "all"]


def report(
    store: Annotated[str, Argument(metavar="STORE", help="A feature store.")],
    out: Annotated[str, Argument(metavar="OUT.html", help="The page to write, local or in the cloud.")],
    run: Annotated[str | None, Option(metavar="RUN_DIR", help="Add this run's training curves.")] = None,
    questions: Annotated[str | None, Option(metavar="FILE", help="Add the run's scores and answers on these.")] = None,
    split: Annotated[Split | None, Option(help="The questions to score.  [default: test]")] = None,
    videos: Annotated[int, Option(min=0, max=200, help="Videos to show. With 0, no video file is read.")] = 8,
    root: Annotated[str | None, Option(metavar="DIR", help="Where the videos are now, if they have moved.")] = None,
    device: Annotated[str, Option(help="For scoring: auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Write one self-contained web page about a store, and about a run trained on it."""
    if questions and not run:
        raise UsageError("--questions needs a run to answer them. Add --run RUN_DIR.")
    if split and not questions:
        raise UsageError("--split picks among questions. Add --run RUN_DIR and --questions FILE.")
    from framesift.cli.report.page import write_report
    from framesift.schemas.storage import redact

    write_report(store, out, run, questions, split=split or "test", videos=videos, root=root, device=device)
    print(printable(redact(out)))
