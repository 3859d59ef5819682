"""`framesift backbones`, which lists the networks, and `weights`, which downloads a recipe's ahead of time."""

from typing import Annotated, Any

from typer import Argument, Option

from framesift import models
from framesift.cli.commands.keywords import with_flags
from framesift.cli.console import messages
from framesift.schemas.io import printable
from framesift.schemas.recipe import RecipeChanges

CARRYING = """\
For a machine with no network, copy these with `rsync -a` or `tar`, which keep the links in them:
  what is in {hub} goes in its Hugging Face cache, $HF_HOME/hub
  what is in {torch} goes in its torch cache, $TORCH_HOME/hub/checkpoints
  anything else goes at the same path
There, set HF_HUB_OFFLINE=1, and run this command again to check the copy."""


def backbones(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME...]", help="Networks to describe instead. A FILE.py is run.")
    ] = None,
) -> None:
    """List the built-in networks, and the recipes that use them."""
    from framesift.models.backbones.registry import BUILT_IN, find_backbone
    from framesift.models.recipes.resolver import DEFAULT_GRID, RECIPES

    listed = {name: find_backbone(name) for name in names} if names else BUILT_IN
    width = max(map(len, ["network", *listed]))
    print(f"{'network':{width}} {'takes':11} {'gives':9} {'in recipe':10} weights")
    for name, backbone in listed.items():
        takes = f"{len(backbone.offsets)}×{backbone.size}×{backbone.size}"
        gives = "×".join(map(str, (DEFAULT_GRID,) * 2 * backbone.has_grid + backbone.shape))
        users = [key for key, recipe in RECIPES.items() if {"network": name} in recipe["streams"].values()]
        print(f"{name:{width}} {takes:11} {gives:9} {', '.join(users):10} {backbone.checkpoint.url}")
    if not names:
        print(
            "\nhf:OWNER/NAME or hf:FOLDER  a transformers model, such as SigLIP, CLIP, DINOv2, X-CLIP or VideoMAE"
            "\ntimm:NAME                   any of timm's image models"
            "\ntorchvision:NAME            any of torchvision's video models"
            "\nFILE.py or FILE.py:NAME     your own, from a file that calls framesift.models.register_backbone"
        )


@with_flags(RecipeChanges)
def weights(
    recipe: Annotated[str | None, Option(metavar="NAME|FILE", help="As for `extract`.  [default: mstr]")] = None,
    **options: Any,
) -> None:
    """Download and check what a recipe needs, for a machine with no network.

    It prints the path of each file or folder to copy there.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    from framesift.models.downloads import cache_folder

    found = models.weights(recipe, **options)
    for one in found:
        state = f"is here and sound ({one.checksum[:12]})" if one.paths else "needs no files"
        messages.print(printable(f"{one.stream}: {one.network} {state}"))
    if paths := dict.fromkeys(path for one in found for path in one.paths):
        print(*paths, sep="\n", flush=True)
        messages.print(CARRYING.format(hub=HF_HUB_CACHE, torch=cache_folder()))
