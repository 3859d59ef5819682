"""The commands that look after a store: info, ls, copy, remove and verify."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Annotated, Any, Literal

import typer
from rich.filesize import decimal
from typer import Option

from framesift import schemas
from framesift.cli.commands.flags import AsJson, StoreArgument
from framesift.cli.console import messages, progress_bar
from framesift.cli.run_text import describe_run_info
from framesift.schemas.errors import FramesiftError, WrongPlaceError
from framesift.schemas.io import absolute, in_batches, printable, redact

VIDEOS_SHOWN = 20


def info(store: Annotated[str, typer.Argument(metavar="STORE|RUN_DIR")], as_json: AsJson = False) -> None:
    """Show what a store holds and the recipe that made it, or how a run was trained."""
    try:
        facts, describe = schemas.open_store(store).info(), describe_store
    except WrongPlaceError:
        from framesift.models.qa.run_files import is_run, run_info  # `--help` does without the storage clients

        if not is_run(store):
            raise
        facts, describe = run_info(store), describe_run_info
    print(json.dumps(facts) if as_json else printable("\n".join(describe(facts))))


def ls(
    store: StoreArgument,
    status: Annotated[
        Literal["stored", "rejected", "pending", "damaged", "removed"] | None, Option(help="Only these.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List a store's entries: id, status, frames, seconds and source, with tabs between them."""
    entries = schemas.ls(store, status)
    try:
        sys.stdout.writelines(_as_json(entries) if as_json else map(_as_line, entries))
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def copy(
    stores: Annotated[list[str], typer.Argument(metavar="STORE... NEW", show_default=False)],
    only: Annotated[str | None, Option(metavar="LIST", help="A file of ids, one a line, or a table.")] = None,
) -> None:
    """Merge stores, take a subset, or compact one. It needs no videos. Run it again to finish a stopped copy."""
    *sources, new = stores
    with progress_bar("Copying") as update:
        made = schemas.copy(sources, new, only=only, on_progress=update)
    print(printable("\n".join(describe_store(made.info()))))


def remove(
    store: StoreArgument,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", show_default=False)],
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask, even at a terminal.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Erase videos' features from every file of a store, for good. Run it again to finish a stopped removal."""

    def announce(plan: "schemas.Removal") -> None:
        lines = _listed("remove", plan.ids) + _listed("was removed", plan.already_removed)
        lines += _listed("keep", [f"{video}, whose file had the same bytes" for video in plan.same_content])
        if plan.ids:
            videos = "1 video" if len(plan.ids) == 1 else f"{len(plan.ids):,} videos"
            lines.append(f"This erases the features of {videos} from {redact(absolute(store))}, and can't be undone.")
        messages.print(printable("\n".join(lines)))
        is_asked = plan.ids and not (yes or dry_run) and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
        if is_asked and not _agrees():
            raise FramesiftError("Nothing was removed.")

    done = schemas.remove(store, ids, dry_run=dry_run, on_plan=announce)
    print(f"{len(done.ids)} {'to remove' if dry_run else 'removed'}, {len(done.already_removed)} already removed")


def verify(
    store: StoreArgument,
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
        lines += [f"{video} {'is now' if repair else 'is not yet'} wholly removed" for video in found.half_removed]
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
    if facts["removed"]:
        rows["videos"] += f", {facts['removed']} removed"
    if is_timeline:
        rows["sampler"] = f"{sampler['kind']} {sampler[sampler['kind']]:.10g}, {facts['samples']:,} samples in all"
    lines = [f"{label:11} {text}" for label, text in rows.items()]
    for name, stream in facts["recipe"]["streams"].items():
        shape = "×".join(map(str, ["T" if is_timeline else sampler["samples"], *stream["shape"]]))
        weights = (
            "random weights" if stream["checksum"] == "random" else f"{stream['weights']} ({stream['checksum'][:8]})"
        )
        lines.append(f"{name:11} {shape}, {stream['network']}, {weights}")
    patched = [f"{video['id']}: {video['patched_frames']} of its frames" for video in facts["patched"]]
    reasons, note = [f"{video['id']}: {video['reason']}" for video in rejected], ", which --json lists"
    return lines + _listed("patched", patched, note) + _listed("rejected", reasons, note)


def _listed(label: str, videos: list[str], note: str = "") -> list[str]:
    lines = [f"{label:11} {video}" for video in videos[:VIDEOS_SHOWN]]
    if len(videos) > VIDEOS_SHOWN:
        lines.append(f"{'':11} and {len(videos) - VIDEOS_SHOWN} more{note}")
    return lines


def _agrees() -> bool:
    messages.print("Go on? [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _as_line(entry: "schemas.Entry") -> str:
    seconds = "" if entry.duration is None else f"{entry.duration:.3f}"
    video, source = (text if text.isprintable() else printable(text, r"\n") for text in (entry.id, entry.source))
    return f"{video}\t{entry.status}\t{entry.frames or ''}\t{seconds}\t{source}\n"


def _as_json(entries: Iterable["schemas.Entry"]) -> Iterator[str]:
    """One list, which is never whole in memory."""
    yield "["
    for number, some in enumerate(in_batches(entries, 4096)):
        yield ", " * bool(number) + json.dumps([entry._asdict() for entry in some])[1:-1]
    yield "]\n"
