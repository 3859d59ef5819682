"""The commands that look at a store: info and verify."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.filesize import decimal
from typer import Option

from framesift import schemas
from framesift.cli.commands.flags import AsJson
from framesift.cli.console import messages, progress_bar
from framesift.cli.run_text import describe_run_info
from framesift.models.qa.run_files import is_run, run_info
from framesift.schemas.errors import WrongPlaceError
from framesift.schemas.io import printable

VIDEOS_SHOWN = 20


def info(store: Annotated[str, typer.Argument(metavar="STORE|RUN_DIR")], as_json: AsJson = False) -> None:
    """Show what a store holds and the recipe that made it, or how a run was trained."""
    try:
        facts, describe = schemas.open_store(store).info(), describe_store
    except WrongPlaceError:
        if not is_run(store):
            raise
        facts, describe = run_info(store), describe_run_info
    print(json.dumps(facts) if as_json else printable("\n".join(describe(facts))))


def verify(
    store: str,
    repair: Annotated[
        bool, Option("--repair", help="Set damage aside, and mark its videos for the next extract.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read a whole store, and name each damaged or missing video."""
    with progress_bar("Verifying") as update:
        found = schemas.verify(store, repair, update)
    if as_json:
        print(json.dumps(asdict(found)))
    else:
        lines = [f"{video_id}: {problem}" for video_id, problem in found.damaged.items()]
        lines += [f"{file} {'was rebuilt' if repair else 'is damaged or missing'}" for file in found.damaged_files]
        lines += [f"{video_id} reads well, and is stored again" for video_id in found.restored]
        print(*map(printable, lines), f"{found.checked} videos checked, {len(found.damaged)} damaged", sep="\n")
    if repair and found.damaged:
        messages.print("They are marked. Run `framesift extract` on their videos again to mend the store.")
    elif not repair and not found.is_sound:
        messages.print("To mend it, run `framesift verify --repair`, then `framesift extract` again.")
        raise typer.Exit(1)


def describe_store(facts: dict[str, Any]) -> list[str]:
    sampler, rejected = facts["recipe"]["sampler"], facts["rejected"]
    is_timeline = sampler["kind"] in sampler  # `fps` and `stride` come with a number of their name
    rows = {
        "videos": f"{facts['videos']} stored, {len(rejected)} rejected, {facts['pending']} pending",
        "size": decimal(facts["bytes"]),
        "precision": ", ".join(f"{count} in {name}" for name, count in facts["precision"].items()) or "none yet",
        "recipe": facts["fingerprint"],
        "sampler": f"{sampler['kind']}, {sampler['samples']} samples",
    }
    if is_timeline:
        rows["sampler"] = f"{sampler['kind']} {sampler[sampler['kind']]:.10g}, {facts['samples']:,} samples in all"
    lines = [f"{label:11} {text}" for label, text in rows.items()]
    for name, stream in facts["recipe"]["streams"].items():
        shape = "×".join(map(str, ["T" if is_timeline else sampler["samples"], *stream["shape"]]))
        weights = (
            "random weights" if stream["checksum"] == "random" else f"{stream['weights']} ({stream['checksum'][:8]})"
        )
        lines.append(f"{name:11} {shape}, {stream['network']}, {weights}")
    lines += _listed(
        "patched", [f"{video['id']}: {video['patched_frames']} of its frames" for video in facts["patched"]]
    )
    return lines + _listed("rejected", [f"{video['id']}: {video['reason']}" for video in rejected])


def _listed(label: str, videos: list[str]) -> list[str]:
    lines = [f"{label:11} {video}" for video in videos[:VIDEOS_SHOWN]]
    if len(videos) > VIDEOS_SHOWN:
        lines.append(f"{'':11} and {len(videos) - VIDEOS_SHOWN} more, which --json lists")
    return lines
