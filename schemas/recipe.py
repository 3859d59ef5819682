"""A recipe: everything that decides a stored number."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypedDict, get_args

import msgspec
from msgspec import Meta, Struct

from framesift.schemas.errors import UsageError
from framesift.schemas.flags import Flag
from framesift.schemas.io import Location

MAX_SAMPLES = 256
RANDOM_WEIGHTS = "random"
IMPORTED = "imported"  # stands for the network of features that other code made

# How frames become a network's pictures. "hcrn" resizes as that code does, and copies its slip on very short videos.
Framing = Literal["standard", "hcrn"]
SamplerKind = Literal["events", "saliency", "uniform", "hcrn"]


class Sampler(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a video's sample points go. `window` is the paper's s, half the width of `saliency`'s smoothing."""

    kind: SamplerKind = "saliency"  # as in programs and recipe files from before `events`, whose stores must still grow
    samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] = 8
    window: Annotated[int, Meta(ge=1, le=1024)] = 16

    def changed(self, changes: "SamplerChanges") -> "Sampler":
        fields = {"kind": changes.get("sampler", self.kind), "samples": changes.get("samples", self.samples)}
        try:
            return msgspec.convert(msgspec.to_builtins(self) | fields, Sampler, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"Give 1 to {MAX_SAMPLES} --samples, and a --sampler of {', '.join(get_args(SamplerKind))}."
            ) from error


DEFAULT_SAMPLER = Sampler("events")


class Stream(Struct, frozen=True, forbid_unknown_fields=True):
    """One network: what it needs at a sample point, and what it gives for it."""

    network: str
    weights: str  # where they came from, or "random"; only `checksum` says which they are
    checksum: str
    offsets: tuple[int, ...]  # frames, counted from the sample point
    size: int  # each frame is resized to this square
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    grid: int | None = None
    framing: Framing = "standard"

    def identity(self) -> dict[str, Any]:
        """The fields that decide this stream's numbers."""
        left_out = ("weights", "framing") if self.framing == "standard" else ("weights",)
        return {key: value for key, value in msgspec.to_builtins(self).items() if key not in left_out}


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    sampler: Sampler
    streams: dict[str, Stream]

    def identity(self) -> dict[str, Any]:
        sampler = msgspec.to_builtins(self.sampler)
        if self.sampler.kind != "saliency":
            del sampler["window"]
        return {"sampler": sampler, "streams": {name: stream.identity() for name, stream in self.streams.items()}}

    def shape_of(self, stream: str) -> tuple[int, ...]:
        """Of one video's features. Decoding and inference take the number of samples from the sampler's points."""
        return (self.sampler.samples, *self.streams[stream].shape)

    @property
    def oldest_format(self) -> int:
        """That a store or a run with this recipe can have. Readers of format 1 would take `events` for damage."""
        return 2 if self.sampler.kind == "events" else 1

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.identity(), order="sorted")).hexdigest()[:16]

    def differences(self, other: "Recipe") -> list[str]:
        """A line "setting: ours → theirs" for each that differs. Empty when both give the same numbers."""
        return list(_differences(self.identity(), other.identity(), ()))

    def streams_shared_with(self, other: "Recipe") -> list[str]:
        """The streams whose numbers are the same under both recipes."""
        if not self.samples_like(other):
            return []
        theirs = other.identity()["streams"]
        return [name for name, stream in self.streams.items() if stream.identity() == theirs.get(name)]

    def samples_like(self, other: "Recipe") -> bool:
        return self.identity()["sampler"] == other.identity()["sampler"]


class SamplerChanges(TypedDict, total=False):
    samples: Annotated[int | None, Flag("Sample points for each video, up to 256.", shown="8")]
    sampler: Annotated[SamplerKind | None, Flag("How to place them.", shown="events")]


class RecipeChanges(SamplerChanges, total=False):
    """The recipe flags. None leaves a setting as it is."""

    grid: Annotated[int | None, Flag("Appearance cells a side: 1, 2, 4 or 7.", shown="4")]
    appearance: Annotated[str | None, Flag("See `framesift backbones`; timm:NAME; or none.")]
    motion: Annotated[str | None, Flag("The same, or torchvision:NAME.")]
    appearance_weights: Annotated[Location | None, Flag("A path, a URL, or `random` for seeded weights.")]
    motion_weights: Annotated[Location | None, Flag("The same.")]


def _differences(ours: Any, theirs: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), (*path, key))
    elif ours != theirs:
        before, after = (value["network"] if isinstance(value, dict) else value for value in (ours, theirs))
        if path[-1] == "checksum":
            before, after = before[:12], after[:12]
        yield f"{'.'.join(path)}: {before or 'none'} → {after or 'none'}"
