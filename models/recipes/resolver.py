"""From a recipe's name or file, and the user's changes, to a full recipe."""

from typing import Any

import msgspec
import numpy as np

from framesift.models.backbones.checkpoints import fetch_weights
from framesift.models.backbones.hf import backbone as hf
from framesift.models.backbones.registry import look_up, named_by_user
from framesift.models.backbones.spec import Backbone
from framesift.models.downloads import HUB
from framesift.models.recipes.drafts import RecipeDraft, StreamDraft, as_draft, is_recipe_file, read_draft
from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, redact
from framesift.schemas.recipe import IMPORTED, RANDOM_WEIGHTS, Recipe, RecipeChanges, Stream

DEFAULT_RECIPE = "mstr"
DEFAULT_GRID = 4
RECIPES: dict[str, dict[str, Any]] = {
    "mstr": {
        "sampler": {"kind": "events"},
        "streams": {"appearance": {"network": "resnet101"}, "motion": {"network": "resnext101"}},
    },
    "quick": {
        "sampler": {"kind": "events"},
        "streams": {"appearance": {"network": "resnet50"}, "motion": {"network": "resnet50-differences"}},
    },
    "siglip": {"sampler": {"kind": "uniform"}, "streams": {"appearance": {"network": hf.SIGLIP}}},
    "tmcf": {
        "sampler": {"kind": "uniform", "samples": 20},
        "streams": {"appearance": {"network": "vgg16"}, "motion": {"network": "c3d"}},
    },
    "hcrn": {
        "sampler": {"kind": "hcrn"},
        "streams": {"appearance": {"network": "resnet101-hcrn"}, "motion": {"network": "resnext101-hcrn"}},
    },
}
RESERVED_NAMES = set("frame_index timestamp video_id valid log claims id streams arrays video sample".split())
RESERVED_IN_TIMELINES = RESERVED_NAMES | {"sample_count", "mask"}  # which earlier stores of a fixed count may have


def resolve_recipe(
    base: Recipe | Location | None, changes: RecipeChanges, known: Recipe | None = None, offline: bool = False
) -> Recipe:
    """`known` is a store's recipe: the default base, and a way to know checksums without fetching weights.

    `offline` is for a dry run: it fetches no weights, and so leaves their checksums open.
    """
    draft = _draft(base or known or DEFAULT_RECIPE, known)
    draft.sampler = draft.sampler.changed(changes)
    settings = msgspec.to_builtins(draft)
    _apply({key: value for key, value in changes.items() if value is not None}, settings["streams"])
    try:
        draft = as_draft(settings)
    except ValueError as error:
        raise UsageError(f"Bad recipe setting: {error}") from error
    if not draft.streams:
        raise UsageError("A recipe needs at least one network, but all are none.")
    if taken := (RESERVED_IN_TIMELINES if draft.sampler.is_timeline else RESERVED_NAMES) & draft.streams.keys():
        raise UsageError(f"A stream can't be called {taken.pop()}, because the store uses that name.")
    known_streams = (known.streams if known else {}) | (base.streams if isinstance(base, Recipe) else {})
    streams = {
        name: _complete(name, stream, known_streams.get(name), offline)
        for name, stream in sorted(draft.streams.items())
    }
    if changes.get("grid") and not any(stream.grid for stream in streams.values()):
        raise UsageError("--grid has no effect, because none of the recipe's networks keeps a grid.")
    if changes.get("spacing") and all(len(stream.offsets) == 1 or stream.spread for stream in streams.values()):
        raise UsageError("--spacing has no effect, because none of the recipe's networks takes clips at a fixed pace.")
    return Recipe(draft.sampler, streams)


def _draft(base: Recipe | Location, known: Recipe | None) -> RecipeDraft:
    if isinstance(base, Recipe):
        if base.is_imported:
            look_up(IMPORTED)  # says why there is nothing to run
        return msgspec.convert(base, RecipeDraft, from_attributes=True)
    if str(base) in RECIPES:
        draft = msgspec.convert(RECIPES[str(base)], RecipeDraft)
        # These names once meant saliency, and the command that made a store must go on working on it.
        if draft.sampler.kind == "events" and known and known.sampler.kind == "saliency":
            draft.sampler = draft.sampler.changed({"sampler": "saliency"})
        return draft
    if not is_recipe_file(base):
        raise UsageError(
            f"Unknown recipe {redact(str(base))!r}. Use {', '.join(RECIPES)}, "
            "or the path of a .toml, .yaml or .json file."
        )
    draft = read_draft(base)
    for stream in draft.streams.values():
        # A pinned stream was copied from some store, and a file at a URL is somebody else's word.
        if not stream.definition and "://" not in absolute(base):
            stream.network, stream.definition = named_by_user(stream.network)
    return draft


def _apply(changes: dict[str, Any], streams: dict[str, Any]) -> None:
    for name in ("appearance", "motion"):
        network, old = changes.get(name), streams.get(name, {})
        if network == "none":
            streams.pop(name, None)
        elif network:
            streams[name] = _with_network(old, network)
        if weights := changes.get(f"{name}_weights"):
            if name not in streams:
                raise UsageError(f"--{name}-weights was given, but the recipe has no {name} network.")
            streams[name] |= {"weights": str(weights), "checksum": None}
    for name, stream in streams.items():
        stream |= {key: changes[key] for key in ("crop", "spacing") if key in changes}
        # The flag is for appearance, and mustn't turn the embedding of a clip beside it into patches.
        is_beside = name != "appearance" and "appearance" in streams and stream["network"].startswith(hf.PREFIX)
        if "grid" in changes and not is_beside:
            stream["grid"] = changes["grid"]


def _with_network(old: dict[str, Any], network: str) -> dict[str, Any]:
    """Naming the network that a stream has already changes nothing, except that files on this machine are read anew."""
    name, definition = named_by_user(network)
    is_hf = name.startswith(hf.PREFIX)
    name = name if is_hf or definition else look_up(name)[0]
    if name != old.get("network"):
        return {"network": name, "definition": definition, "grid": None if is_hf else old.get("grid")}
    if definition or hf.is_folder(name):
        return old | dict.fromkeys(["checksum", "size", "resample"]) | {"definition": definition}
    return old


def _complete(name: str, draft: StreamDraft, known: Stream | None, offline: bool) -> Stream:
    if known and known.network == draft.network and _is_from_hub(known) and not draft.definition:
        # A name on the Hub stands for what it first gave the store.
        draft = msgspec.structs.replace(draft, definition=known.definition, weights=draft.weights or known.weights)
    network, backbone = look_up(draft.network, draft.definition, draft.grid)
    offsets = _offsets(draft, backbone)
    is_written_out = draft.shape is not None  # a store's recipe, where no crop means none
    crop = "center" if draft.crop == "center" else None if draft.crop or is_written_out else backbone.crop
    own_size = backbone.size if crop else backbone.whole_size or backbone.size
    if offsets is None or draft.framing not in (None, backbone.framing):
        raise UsageError(f"{network} decides its own offsets and framing. Leave them out of the recipe.")
    if draft.size not in (None, backbone.size, backbone.whole_size) and not backbone.is_resizable:
        raise UsageError(f"{network} takes only pictures of {own_size}×{own_size}. Leave out its size.")
    weights = draft.weights or backbone.checkpoint.url
    if not weights:
        raise UsageError(f"{network} has no published weights. Give some with --{name}-weights.")
    weights = weights if weights == RANDOM_WEIGHTS else absolute(weights)
    if known and (known.weights, known.checksum) == (weights, draft.checksum):
        checksum = known.checksum  # loading checks it, if there is anything to load them for
    else:
        checksum = "unchecked" if offline else _checksum(name, weights, backbone, known, draft.checksum)
        if draft.checksum not in (None, checksum) and not offline:
            raise FramesiftError(f"The recipe's {name} checksum is not that of {redact(weights)}. Remove the checksum.")
    grid = (draft.grid or DEFAULT_GRID) if backbone.has_grid else None
    cells, cell_dims = ((grid, grid), ("y", "x")) if grid else ((), ())
    return Stream(
        network,
        redact(weights),
        checksum,
        offsets,
        size=draft.size if draft.size and backbone.is_resizable else own_size,
        shape=cells + backbone.shape,
        dims=cell_dims + backbone.dims,
        grid=grid,
        framing=backbone.framing,
        crop=crop,
        resample=draft.resample or backbone.resample,
        spread=backbone.is_spread,
        definition=backbone.definition,
    )


def _is_from_hub(stream: Stream) -> bool:
    return stream.weights.startswith(HUB) and stream.network.startswith(hf.PREFIX) and not hf.is_folder(stream.network)


def _offsets(draft: StreamDraft, backbone: Backbone) -> tuple[int, ...] | None:
    """The network's own, spaced as asked. A store's recipe has them spaced already. None if they fit no spacing."""
    own = np.array(backbone.offsets)
    steps = own // (np.gcd.reduce(own) or 1)
    if draft.spacing and not backbone.is_spread:
        return tuple((steps * draft.spacing).tolist())
    if draft.offsets is None:
        return backbone.offsets
    return draft.offsets if np.array_equal(steps * np.gcd.reduce(draft.offsets), draft.offsets) else None


def _checksum(name: str, weights: str, backbone: Backbone, known: Stream | None, claimed: str | None) -> str:
    if weights == RANDOM_WEIGHTS:
        return RANDOM_WEIGHTS
    if (earlier := backbone.checkpoint.weights_only) and earlier in (claimed, known and known.checksum):
        return earlier
    published = backbone.checkpoint.sha256 if weights == backbone.checkpoint.url else None
    if published and len(published) == 64:
        return published
    # An address stands for the weights that it first gave. A local file may have been overwritten, so it is read.
    if known and known.weights == weights and "://" in weights:
        return known.checksum
    return fetch_weights(name, weights, published or (claimed if "://" in weights else None))[1]
