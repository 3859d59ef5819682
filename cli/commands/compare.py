"""`framesift compare`: variants of a model, trained side by side."""

import json
import re
import shlex
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from framesift.cli.commands import flags
from framesift.cli.commands.keywords import parse_pairs, with_flags
from framesift.cli.console import messages
from framesift.models.qa.settings import MODELS, TrainingOptions
from framesift.schemas.io import printable

VARIANT_HELP = (
    "Each is a name and what it changes, in quotes: 'no SLC: slc=false', 'small grid: store=grid2.zarr', "
    "'AMU: model=tmcf fusion=amu samb=false epochs=10'. A variant that is named after a model is that model."
)


@with_flags(TrainingOptions, without="seed")  # a comparison has several
def compare(
    store: flags.StoreArgument,
    questions: flags.QuestionsArgument,
    out_dir: Annotated[str, Argument(metavar="OUT_DIR", help="The folder for all the runs.")],
    variants: Annotated[list[str], Argument(metavar="VARIANT...", help=VARIANT_HELP)],
    seeds: Annotated[int, Option(help="How many runs of each variant, with the seeds 0, 1, ...")] = 3,
    as_json: flags.AsJson = False,
    **training: Any,
) -> None:
    """Train variants over several seeds, and print their test figures. Finished runs are not repeated."""
    changes = _parse_variants(variants)
    from framesift import models
    from framesift.cli.commands.qa_text import comparison_notes, training_progress

    with training_progress() as show:
        comparison = models.compare(
            store, questions, out_dir, changes, seeds=seeds, on_progress=lambda name, now: show(now, name), **training
        )
    notes = comparison_notes(comparison)
    if as_json:
        print(json.dumps(comparison.summary(), indent=2))
        messages.print(notes)
    else:
        print(printable(comparison.table()), notes, sep="\n\n")


def _parse_variants(texts: list[str]) -> dict[str, dict[str, str]]:
    variants = {}
    for text in texts:
        name, changes = _name_and_changes(text.strip())
        if name in variants:
            raise BadParameter(f"two variants are called {name!r}", param_hint="VARIANT")
        try:
            variants[name] = parse_pairs(shlex.split(changes), "VARIANT")
        except ValueError as error:
            raise BadParameter(f"{text!r} has an open quote or ends in a backslash", param_hint="VARIANT") from error
    return variants


def _name_and_changes(text: str) -> tuple[str, str]:
    name, *changes = re.split(r":(?:\s|$)", text, maxsplit=1)  # the colon of a URL has no space after it
    if changes:
        return name, changes[0]
    if "=" in name:
        return name, name
    if name.isidentifier() and name.lower() not in MODELS:
        messages.print(f"{name!r} is not a model, so that variant changes nothing.")
    return name, ""
