"""The arguments and flags that several commands share."""

from typing import Annotated

from typer import Argument, Option

StoreArgument = Annotated[str, Argument(metavar="STORE", help="A feature store: a path or a URL.")]
QuestionsArgument = Annotated[str, Argument(metavar="QUESTIONS", help="A table as CSV, Excel, JSON or Parquet.")]
RunArgument = Annotated[str, Argument(metavar="RUN_DIR", help="The folder of a training run.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
FrameFolders = Annotated[
    float | None, Option(metavar="RATE", help="VIDEO may be a folder of numbered pictures, at RATE frames a second.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Leave out questions whose video isn't in the store.")]
