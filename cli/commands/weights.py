"""`framesift weights`: a recipe's downloads, ahead of time."""

from typing import Annotated, Any

from typer import Option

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
