"""`framesift compare`."""

import json
import re
import shlex
from typing import Annotated

from typer import Argument, BadParameter, Option

from framesift.cli import qa_flags as flags
from framesift.cli.console import messages, printable

VARIANT_HELP = (
    "Each is a name and what it changes, in quotes: 'no SLC: slc=false', 'small grid: store=grid2.zarr', "
    "'AMU: model=tmcf fusion=amu samb=false epochs=10'. A name alone changes nothing, unless it is a model's."
)


def compare(
    store: flags.StoreArgument,
    questions: flags.QuestionsArgument,
    out_dir: Annotated[str, Argument(metavar="OUT_DIR", help="The folder for all the runs.")],
    variants: Annotated[list[str], Argument(metavar="VARIANT...", help=VARIANT_HELP)],
    seeds: Annotated[int, Option(help="How many runs of each variant, with the seeds 0, 1, ...")] = 3,
    as_json: flags.AsJson = False,
    model: flags.Model = None,
    task: flags.Task = None,
    option: flags.Options = None,
    epochs: flags.Epochs = None,
    batch_size: flags.BatchSize = None,
    learning_rate: flags.LearningRate = None,
    halve_every: flags.HalveEvery = None,
    patience: flags.Patience = None,
    length_buckets: flags.LengthBuckets = None,
    max_answers: flags.MaxAnswers = None,
    word_vectors: flags.WordVectors = None,
    split_seed: flags.SplitSeed = None,
    skip_missing: flags.SkipMissing = False,
    features: flags.FeaturesPlace = "auto",
    precision: flags.Precision = "auto",
    device: flags.Device = "auto",
) -> None:
    """Train variants over several seeds, and print their test figures. Finished runs are not repeated."""
    options, changes = flags.parse_pairs(option or [], "--option"), _parse_variants(variants)
    from framesift import models
    from framesift.cli.qa_output import comparison_notes, comparison_progress

    with comparison_progress() as on_progress:
        comparison = models.compare(
            store,
            questions,
            out_dir,
            changes,
            seeds=seeds,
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
            split_seed=split_seed,
            skip_missing=skip_missing,
            features=features,
            precision=precision,
            device=device,
            on_progress=on_progress,
        )
    notes = comparison_notes(comparison)
    if as_json:
        print(json.dumps(comparison.summary(), indent=2))
        messages.print(notes)
    else:
        print(printable(comparison.table()), notes, sep="\n\n")


def _parse_variants(texts: list[str]) -> dict[str, dict[str, str]]:
    from framesift.models.qa.settings import MODELS

    variants = {}
    for text in texts:
        name, *rest = re.split(r":(?:\s|$)", text.strip(), maxsplit=1)  # the colon of a URL has no space after it
        if not rest:
            rest = [name if "=" in name else f"model={name.lower()}" if name.lower() in MODELS else ""]
        if name in variants:
            raise BadParameter(f"two variants are called {name!r}", param_hint="VARIANT")
        try:
            variants[name] = flags.parse_pairs(shlex.split(rest[0]), "VARIANT")
        except ValueError as error:
            raise BadParameter(f"{text!r} has an open quote or ends in a backslash", param_hint="VARIANT") from error
    return variants
