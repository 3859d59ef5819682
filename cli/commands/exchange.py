"""The commands that trade features with other code: export and import."""

from typing import Annotated, Literal

from typer import Argument, Option

from framesift import pipeline
from framesift.cli.commands.flags import StoreArgument
from framesift.cli.commands.stores import describe_store
from framesift.cli.console import progress_bar
from framesift.schemas.io import printable

QuestionsFile = Annotated[str | None, Option(metavar="FILE", help="A question table that numbers the videos.")]


def export(
    store: StoreArgument,
    out: Annotated[str, Argument(metavar="OUT", help="The folder to write the files in.")],
    format: Annotated[
        Literal["hcrn", "npy", "npz", "pth"], Option(help="Two HDF5 files, NumPy files for each video, or torch dicts.")
    ] = "hcrn",
    questions: QuestionsFile = None,
    ids: Annotated[
        Literal["names", "rows"] | None, Option(help="For hcrn: number videos by their files' names, or from 0.")
    ] = None,
    cells: Annotated[
        bool | None, Option(help="Keep a grid's cells, or average them. Kept for hcrn, and npy except timelines.")
    ] = None,
    name: Annotated[str, Option(help="Start the HDF5 files' names with this, such as msvd-qa.")] = "",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files of another export.")] = False,
) -> None:
    """Write a store's features as files that other code reads. Run it again to finish a stopped export."""
    with progress_bar("Exporting") as update:
        count = pipeline.export_features(
            store, out, format, questions=questions, ids=ids, cells=cells, name=name, overwrite=overwrite,
            on_progress=update,
        )  # fmt: skip
    print(f"{count} videos exported")


def import_(
    files: Annotated[list[str], Argument(metavar="FILES...", help="HCRN's two files, AMU's one, or their folder.")],
    store: Annotated[str, Argument(metavar="STORE", help="The store to make.")],
    questions: QuestionsFile = None,
    first_number: Annotated[int | None, Option(help="The first row's video number, for a file with no ids.")] = None,
) -> None:
    """Make a store from HDF5 features, to train without the videos."""
    with progress_bar("Importing") as update:
        new = pipeline.import_features(files, store, questions=questions, first_number=first_number, on_progress=update)
    print(printable("\n".join(describe_store(new.info()))))
