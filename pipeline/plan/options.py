"""The options of an extraction. This is their one list: `extract`, `ExtractToStore` and the command all take it."""

from typing import Annotated, Literal

from framesift.schemas.flags import Flag
from framesift.schemas.io import Location
from framesift.schemas.recipe import Recipe, RecipeChanges


class FeatureOptions(RecipeChanges, total=False):
    """Those that mean something without a store."""

    precision: Annotated[Literal["auto", "fp32"], Flag("auto takes 16 bits where they are faster.", shown="auto")]
    device: Annotated[str, Flag("auto, cpu, cuda (every GPU) or cuda:N.", shown="auto")]
    frame_folders: Annotated[
        float | None, Flag("Read folders of numbered pictures, at RATE frames a second.", metavar="RATE")
    ]


class ExtractOptions(FeatureOptions, total=False):
    recipe: Annotated[
        Location | Recipe | None, Flag("mstr, quick, siglip, tmcf, hcrn, or a file.", shown="mstr", metavar="NAME|FILE")
    ]
    regenerate_from: Annotated[
        Location | None, Flag("Regenerate this store; give no VIDEOS.", metavar="OLD", name="--from")
    ]
    root: Annotated[Location | None, Flag("Ids are paths below this folder.")]
    shard_size: Annotated[int | None, Flag("Videos in a shard of a new store.", shown="64")]
    retry_rejected: Annotated[bool, Flag("Try unchanged rejected files again.")]
    replace: Annotated[bool, Flag("Let other files take over ids that are in use.")]
    restore: Annotated[bool, Flag("Extract videos again that were removed.")]
    skip_missing: Annotated[bool, Flag("With --from, do without deleted videos.")]
