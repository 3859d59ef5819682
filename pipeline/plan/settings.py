"""From a job's options, checked, to what every worker is told."""

from dataclasses import dataclass
from typing import Any, cast

from framesift.models.backbones import user_files
from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline.inputs.frame_folders.rates import check_rate
from framesift.pipeline.plan.options import ExtractOptions, FeatureOptions
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.flags import plain
from framesift.schemas.io import Folder
from framesift.schemas.recipe import Recipe, RecipeChanges
from framesift.schemas.store.header import MAX_SHARD_SIZE, Header, Precision, find_header, read_header
from framesift.schemas.store.reader import folder_of


@dataclass(frozen=True)
class WorkerSettings:
    recipe: Recipe
    device: str = "auto"
    precision: Precision | None = None  # None: the fastest that keeps the numbers
    earlier_store: str | None = None  # whose sample points and streams are reused where they still hold
    reuse_only_float32: bool = False
    frame_folders: float | None = None  # for videos that no plan knows; a planned one has its rate in its source
    tune: bool = True  # or run the plain float32 networks, which start sooner

    def __getstate__(self) -> tuple[dict[str, Any], set[Any]]:
        """Workers may run the Python files that the job's submitter may, and no others."""
        return vars(self), user_files.allowed_in(self.recipe)

    def __setstate__(self, state: tuple[dict[str, Any], set[Any]]) -> None:
        vars(self).update(state[0])
        user_files.allowed.update(state[1])


def checked(options: ExtractOptions, store: Folder) -> ExtractOptions:
    """With places in full, so that they mean the same to a worker."""
    check_names(options := plain(options), ExtractOptions)
    if (size := options.get("shard_size")) is not None and not 1 <= size <= MAX_SHARD_SIZE:
        raise UsageError(f"--shard-size must be from 1 to {MAX_SHARD_SIZE}.")
    if (earlier := options.get("regenerate_from")) is None:
        if options.get("skip_missing"):
            raise UsageError("--skip-missing is for --from. Take a missing video out of its folder or list instead.")
        return options
    if f"{store.url}/".startswith(f"{folder_of(earlier).url}/"):
        raise UsageError("A store is regenerated into a new one, outside itself. Name another place for it.")
    return options | {"regenerate_from": folder_of(earlier).url}


def check_names(options: FeatureOptions, kind: type) -> None:
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"Unknown option {', '.join(sorted(unknown))}")
    if options.get("precision", "auto") not in ("auto", "fp32"):
        raise UsageError(f"Unknown precision {options['precision']!r}. Use auto or fp32.")
    check_rate(options.get("frame_folders"))


def settings_for(store: Folder, options: ExtractOptions) -> WorkerSettings:
    """The store's own, where it exists; options that contradict them are refused."""
    header, earlier = find_header(store), options.get("regenerate_from")
    known = header or (read_header(Folder(earlier)) if earlier else None)
    settings = settings_from(options, known.recipe if known else None, header)
    if header and (differences := header.recipe.differences(settings.recipe)):
        lines = "".join(f"\n  {line}" for line in differences)
        raise FramesiftError(
            f"{store} was made with another recipe:{lines}\nLeave out the recipe flags to add to it, "
            f"or regenerate it with `framesift extract --from {store} NEW_STORE` and these flags."
        )
    if header and options.get("shard_size") not in (None, header.shard_size):
        raise FramesiftError(f"{store} has shards of {header.shard_size}. Leave out --shard-size.")
    return settings


def settings_from(
    options: ExtractOptions, known: Recipe | None = None, header: Header | None = None, offline: bool = False
) -> WorkerSettings:
    changes = {name: value for name, value in plain(options).items() if name in RecipeChanges.__annotations__}
    base = options.get("recipe")
    is_as_stored = base is None and all(value is None for value in changes.values())
    if header and is_as_stored and not header.recipe.is_imported:
        recipe = header.recipe  # resolving it would build a network of timm's or the user's, even with nothing to do
    else:
        recipe = resolve_recipe(base, cast(RecipeChanges, changes), known, offline)
    is_exact = options.get("precision") == "fp32"
    return WorkerSettings(
        recipe=recipe,
        device=options.get("device", "auto"),
        precision="float32" if is_exact else header.precision if header else None,
        earlier_store=cast(str | None, options.get("regenerate_from")),
        reuse_only_float32=is_exact,
        frame_folders=options.get("frame_folders"),
    )
