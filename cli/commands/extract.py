"""`framesift extract`, and `backbones`, which lists its networks."""

import json
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from framesift.cli.commands.flags import SamplerKind, Samples
from framesift.cli.console import extraction_progress, messages
from framesift.schemas.errors import UsageError
from framesift.schemas.io.text import printable

if TYPE_CHECKING:
    from framesift.pipeline import Report

app = typer.Typer()

SOME_REJECTED = 3
REJECTS_SHOWN = 20
WEIGHTS_HELP = "A path, a URL, or `random` for seeded weights."


@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def extract(
    context: typer.Context,
    arguments: Annotated[list[str], Argument(metavar="VIDEOS... STORE", show_default=False)],
    old: Annotated[str | None, Option("--from", metavar="OLD", help="Regenerate this store; give no VIDEOS.")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME|FILE", help="mstr (default), quick, tmcf, hcrn.")] = None,
    samples: Samples = None,
    sampler: SamplerKind = None,
    grid: Annotated[int | None, Option(help="Appearance cells a side: 1, 2, 4 or 7.  [default: 4]")] = None,
    appearance: Annotated[str | None, Option(help="See `framesift backbones`; timm:NAME; or none.")] = None,
    motion: Annotated[str | None, Option(help="The same, or torchvision:NAME.")] = None,
    appearance_weights: Annotated[str | None, Option(help=WEIGHTS_HELP)] = None,
    motion_weights: Annotated[str | None, Option(help=WEIGHTS_HELP)] = None,
    precision: Annotated[Literal["auto", "fp32"], Option(help="auto takes 16 bits where they are faster.")] = "auto",
    device: Annotated[str, Option(help="auto, cpu, cuda (every GPU) or cuda:N.")] = "auto",
    gpu: Annotated[str | None, Option(help="With Dataflow, the workers' GPU: l4, t4 or a100.")] = None,
    root: Annotated[str | None, Option(help="Ids are paths below this folder.")] = None,
    shard_size: Annotated[int | None, Option(help="Videos in a shard of a new store.  [default: 64]")] = None,
    retry_rejected: Annotated[bool, Option("--retry-rejected", help="Try unchanged rejected files again.")] = False,
    replace: Annotated[bool, Option("--replace", help="Let other files take over ids that are in use.")] = False,
    skip_missing: Annotated[bool, Option("--skip-missing", help="With --from, do without deleted videos.")] = False,
) -> None:
    """Extract features from videos into a store.

    VIDEOS are files, folders, globs, or lists of paths, local or in the cloud. Running it again resumes or adds.
    Beam's options pass through. The exit status is 3 when some videos were rejected.
    """
    if "-h" in arguments:  # as an option, it would be found inside any unknown word that has an h
        print(context.get_help())
        return
    beam_args, (*videos, store) = _split_arguments(context, arguments)
    if bool(videos) == bool(old):
        raise UsageError("Give VIDEOS... STORE, or --from OLD NEW.")
    from framesift import pipeline

    with extraction_progress() as on_progress:
        report = pipeline.extract(
            videos or None, store, regenerate_from=old, recipe=recipe, samples=samples, sampler=sampler, grid=grid,
            appearance=appearance, motion=motion, appearance_weights=appearance_weights, motion_weights=motion_weights,
            precision=precision, device=device, root=root, shard_size=shard_size, retry_rejected=retry_rejected,
            replace=replace, skip_missing=skip_missing, gpu=gpu, beam_args=beam_args, on_progress=on_progress,
        )  # fmt: skip
    print_report(report)
    raise typer.Exit(SOME_REJECTED if report.rejected else 0)


@app.command()
def backbones() -> None:
    """List the built-in networks, and the recipes that use them."""
    from framesift.models.backbones.registry import BUILT_IN
    from framesift.models.recipes.resolver import DEFAULT_GRID, RECIPES

    print(f"{'network':22} {'takes':11} {'gives':9} {'in recipe':10} weights")
    for name, backbone in BUILT_IN.items():
        takes = f"{len(backbone.offsets)}×{backbone.size}×{backbone.size}"
        gives = "×".join(map(str, (DEFAULT_GRID,) * 2 * backbone.has_grid + backbone.shape))
        users = [key for key, recipe in RECIPES.items() if {"network": name} in recipe["streams"].values()]
        print(f"{name:22} {takes:11} {gives:9} {', '.join(users):10} {backbone.checkpoint.url}")
    print("\ntimm:NAME takes any of timm's image models, and torchvision:NAME any of torchvision's video models.")


def print_report(report: "Report") -> None:
    from framesift.pipeline.inputs.collection import describe_skipped

    if report.dry_run is not None:
        print(json.dumps(report.dry_run, indent=2, default=str))
        return
    for video_id, reason in list(report.rejected.items())[:REJECTS_SHOWN]:
        messages.print(printable(f"Rejected {video_id}: {reason}"), style="yellow")
    if len(report.rejected) > REJECTS_SHOWN:
        messages.print(f"and {len(report.rejected) - REJECTS_SHOWN} more, which `framesift info --json` lists")
    if report.skipped:
        messages.print(printable(f"Of the files, {describe_skipped(report.skipped)}"))
    if report.stage_seconds:
        stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in report.stage_seconds.items())
        messages.print(f"Time, summed over workers: {stages}")
    if report.submitted:
        print(f"{report.submitted} submitted, {report.already_stored} already stored; `framesift info` shows progress")
        return
    working = report.seconds - report.stage_seconds.get("starting", 0)
    rate = f" ({report.extracted / working:.3g} videos/s once started)" if report.stage_seconds else ""
    print(
        f"{report.extracted} extracted, {report.already_stored} already stored, {len(report.rejected)} rejected, "
        f"in {report.seconds:.1f} s{rate}"
    )


def _split_arguments(context: typer.Context, arguments: list[str]) -> tuple[list[str], list[str]]:
    """Beam's options and the paths. Only Beam knows which of its options take the next word."""
    if not any(word.startswith("-") for word in arguments):
        return [], arguments
    from framesift.pipeline.beam.options import split_beam_arguments

    own = [name for parameter in context.command.params for name in parameter.opts]
    beam_args, paths = split_beam_arguments(arguments, own)
    if not paths:
        raise UsageError("Give VIDEOS... STORE, or --from OLD NEW.")
    return beam_args, paths
