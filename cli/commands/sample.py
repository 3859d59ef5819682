"""`framesift sample`: where a video's sample points fall."""

import json
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from framesift import pipeline
from framesift.cli.commands.flags import FrameFolders
from framesift.cli.commands.keywords import with_flags
from framesift.schemas.recipe import DEFAULT_SAMPLER, SamplerChanges

TIMELINE_PICTURES = 24  # in a plot


@with_flags(SamplerChanges)
def sample(
    video: Annotated[str, Argument(metavar="VIDEO", help="A file, a URL, or a clip as PATH#t=START,END.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the sampler's curve as `saliency`.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the curve with its picked frames.")] = None,
    frames: Annotated[Path | None, Option(metavar="DIR", help="Save the picked frames as PNG.")] = None,
    frame_folders: FrameFolders = None,
    **options: Any,
) -> None:
    """Show where a video's sample points fall. Needs no networks."""
    sampler = DEFAULT_SAMPLER.changed(cast(SamplerChanges, options))
    pictures = bool(plot) and (TIMELINE_PICTURES if sampler.is_timeline else True)
    found = pipeline.sample_video(
        video, sampler, pictures=pictures, curve=bool(plot), frames=frames, frame_folders=frame_folders
    )
    if plot:
        from framesift.cli.plots.sampling import plot_sampling

        plot_sampling(found, plot)
    if as_json:
        lists = {key: getattr(found, key).tolist() for key in ("frame_index", "timestamp", "saliency")}
        print(json.dumps({"frames": found.frames, **lists}))
        return
    print(f"{found.frames} frames\nsample   frame   seconds")
    for number, (frame, seconds) in enumerate(zip(found.frame_index, found.timestamp, strict=True)):
        print(f"{number:6} {frame:7} {seconds:9.3f}")
