"""`framesift extract`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal
from typer import Argument, Option

from framesift.cli.commands.keywords import with_flags
from framesift.cli.console import extraction_progress, messages
from framesift.pipeline.plan.options import ExtractOptions
from framesift.schemas import UsageError
from framesift.schemas.io import printable

if TYPE_CHECKING:
    from framesift.pipeline import Report

app = typer.Typer()

SOME_REJECTED = 3
REJECTS_SHOWN = 20
GIVE_PATHS = "Give VIDEOS... STORE, or --from OLD NEW."
TIME_UNITS = {"days": 86400, "h": 3600, "min": 60}


@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@with_flags(ExtractOptions)
def extract(
    context: typer.Context,
    arguments: Annotated[list[str], Argument(metavar="VIDEOS... STORE", show_default=False)],
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the size and time, and write nothing.")] = False,
    gpu: Annotated[str | None, Option(help="With Dataflow, the workers' GPU: l4, t4 or a100.")] = None,
    **options: Any,
) -> None:
    """Extract features from videos into a store.

    VIDEOS are files, folders, tars, zips, globs or lists, local or in the cloud. Running it again resumes or adds.
    Beam's options pass through. The exit status is 3 when some videos were rejected.
    """
    if "-h" in arguments:  # as an option, it would be found inside any unknown word that has an h
        print(context.get_help())
        return
    beam_args, (*videos, store) = _split_arguments(context, arguments)
    if bool(videos) == bool(options.get("regenerate_from")):
        raise UsageError(GIVE_PATHS)
    from framesift import pipeline

    with extraction_progress() as on_progress:
        report = pipeline.extract(
            videos or None, store, dry_run=dry_run, gpu=gpu, beam_args=beam_args, on_progress=on_progress, **options
        )
    _print_report(report)
    raise typer.Exit(SOME_REJECTED if report.rejected and not dry_run else 0)


def _print_report(report: "Report") -> None:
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
    print(_summary(report))


def _summary(report: "Report") -> str:
    stored, rejected = f"{report.already_stored} already stored", f"{len(report.rejected)} rejected"
    if cost := report.estimate:
        time = "" if cost.seconds is None else f", in about {_rough_time(cost.seconds)} on this machine"
        growth = f"\nThe store would grow by about {decimal(cost.bytes)}{time}" if cost.videos else ""
        return f"{cost.videos} to extract, {stored}, {rejected} before{growth}"
    if report.submitted:
        return f"{report.submitted} submitted, {stored}; `framesift info` shows progress"
    working = report.seconds - report.stage_seconds.get("starting", 0)
    rate = f" ({report.extracted / working:.3g} videos/s once started)" if report.stage_seconds else ""
    return f"{report.extracted} extracted, {stored}, {rejected}, in {report.seconds:.1f} s{rate}"


def _rough_time(seconds: float) -> str:
    name, unit = next(((name, unit) for name, unit in TIME_UNITS.items() if seconds >= 2 * unit), ("s", 1))
    return f"{float(f'{seconds / unit:.2g}'):g} {name}"


def _split_arguments(context: typer.Context, arguments: list[str]) -> tuple[list[str], list[str]]:
    """Beam's options and the paths. Only Beam knows which of its options take the next word."""
    if not any(word.startswith("-") for word in arguments):
        return [], arguments
    from framesift.pipeline.beam.options import split_beam_arguments

    own = [name for parameter in context.command.params for name in parameter.opts]
    beam_args, paths = split_beam_arguments(arguments, own)
    if not paths:
        raise UsageError(GIVE_PATHS)
    return beam_args, paths
