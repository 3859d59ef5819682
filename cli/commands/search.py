"""The commands that find things in a store: search and duplicates."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from framesift import pipeline, schemas
from framesift.cli.commands.flags import AsJson, Device, FrameFolders, StoreArgument
from framesift.cli.console import messages, progress_bar
from framesift.schemas.io import printable, redact


def search(
    store: StoreArgument,
    text: Annotated[str | None, Argument(metavar="[TEXT]", help="What to find. Needs a store like siglip's.")] = None,
    like: Annotated[str | None, Option(metavar="VIDEO", help="Find what looks like this stored id or file.")] = None,
    top: Annotated[int, Option(metavar="K", help="How many videos to list.")] = 10,
    as_json: AsJson = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the best moment of the first 48 hits.")] = None,
    root: Annotated[str | None, Option(metavar="DIR", help="For --plot: where the videos are, if they moved.")] = None,
    device: Device = "auto",
    frame_folders: FrameFolders = None,
) -> None:
    """Find videos, and the moment in each, by a text or by an example."""
    if plot:
        from framesift.cli.plots.hits import plot_hits
        from framesift.cli.plots.saving import check_name

        check_name(plot)
    opened = schemas.open_store(store)
    hits = pipeline.search(opened, text, like=like, top=top, device=device, frame_folders=frame_folders)
    if as_json:
        print(json.dumps(list(map(asdict, hits))))
    elif hits:
        print(" score    seconds  id")
        for hit in hits:
            seconds = "" if hit.timestamp is None else f"{hit.timestamp:.2f}"
            print(f"{hit.score:6.3f} {seconds:>10} ", printable(hit.id, also="\n"))
    if not hits:
        messages.print("The store has no videos yet.")
    elif plot:
        plot_hits(opened, hits, ", ".join(filter(None, [text, like and f"like {redact(like)}"])), plot, root)


def duplicates(
    store: StoreArgument,
    other: Annotated[str | None, Argument(metavar="[OTHER]", help="Find STORE's videos in this store.")] = None,
    as_json: AsJson = False,
) -> None:
    """Group the videos that show the same footage: identical, re-encoded, resized or slightly trimmed."""
    with progress_bar("Reading") as update:
        groups = schemas.duplicates(store, other, on_progress=update)
    if as_json:
        print(json.dumps(groups))
        return
    for group in groups:
        print(*(printable(video, also="\n") for video in group), sep="\n  ")
    messages.print(f"Groups of copies: {len(groups):,}")
