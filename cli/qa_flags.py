"""The arguments and flags that several question-answering commands share."""

from collections.abc import Iterable
from typing import Annotated

from typer import Argument, BadParameter, Option

BY_MODEL = "the model's"

StoreArgument = Annotated[str, Argument(metavar="STORE", help="A feature store: a path or a URL.")]
QuestionsArgument = Annotated[str, Argument(metavar="QUESTIONS", help="A table as CSV, JSON Lines or Parquet.")]
RunArgument = Annotated[str, Argument(metavar="RUN_DIR", help="The folder of a training run.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Leave out questions whose video isn't in the store.")]
Model = Annotated[str | None, Option(help="mstr or tmcf.", show_default="mstr")]
Task = Annotated[
    str | None, Option(help="open, choice, count, action, transition or frameqa, if the table has several.")
]
Options = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="A size or ablation of the model, such as slc=false.")
]
Epochs = Annotated[int | None, Option(help="Epochs in all.", show_default=BY_MODEL)]
BatchSize = Annotated[int | None, Option(help="Questions a step.", show_default=BY_MODEL)]
LearningRate = Annotated[float | None, Option(help="Adam's, at first.", show_default=BY_MODEL)]
HalveEvery = Annotated[
    int | None, Option(help="Epochs between halvings of that rate; 0 for none.", show_default=BY_MODEL)
]
Patience = Annotated[
    int | None, Option(help="Stop after this many epochs with no gain; 0 for never.", show_default=BY_MODEL)
]
LengthBuckets = Annotated[
    int | None, Option(help="Ranges of question length that batches keep to.", show_default=BY_MODEL)
]
MaxAnswers = Annotated[int | None, Option(help="Size of the answer vocabulary.", show_default="4000")]
WordVectors = Annotated[
    str | None,
    Option(metavar="FILE|none", help="A GloVe or word2vec file; none learns them.", show_default="download GloVe"),
]
SplitSeed = Annotated[int | None, Option(help="For splits that the table lacks.", show_default="0")]
FeaturesPlace = Annotated[str, Option(help="Where features are kept: auto, device, memory or stream.")]
Precision = Annotated[str, Option(help="auto (bfloat16 where the hardware has it) or fp32.")]


def parse_pairs(pairs: Iterable[str], flag: str) -> dict[str, str]:
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadParameter(f"write NAME=VALUE, such as slc=false, not {pair!r}", param_hint=flag)
        values[name.strip().lower().replace("-", "_")] = value.strip()
    return values
