"""The options of an extraction. This is their one list: `extract`, `ExtractToStore` and the command all take it."""

from typing import Annotated, Literal

from framesift.schemas.io.locations import Location
from framesift.schemas.recipe import Recipe, RecipeChanges


class FeatureOptions(RecipeChanges, total=False):
    """Those that mean something without a store. Each comes with its flag's help."""

    precision: Annotated[Literal["auto", "fp32"], "auto, the default, takes 16 bits where they are faster."]
    device: Annotated[str, "auto (the default), cpu, cuda (every GPU) or cuda:N."]


class ExtractOptions(FeatureOptions, total=False):
    recipe: Annotated[Recipe | Location | None, "mstr (the default), quick, tmcf, hcrn, or a file."]
    regenerate_from: Annotated[Location | None, "Regenerate this store; give no VIDEOS."]
    root: Annotated[Location | None, "Ids are paths below this folder."]
    shard_size: Annotated[int | None, "Videos in a shard of a new store.  [default: 64]"]
    retry_rejected: Annotated[bool, "Try unchanged rejected files again."]
    replace: Annotated[bool, "Let other files take over ids that are in use."]
    skip_missing: Annotated[bool, "With --from, do without deleted videos."]
