"""A recipe: everything that decides a stored number."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Protocol, TypedDict, get_args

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
Resample = Literal["bilinear", "bicubic"]
CountedKind = Literal["events", "saliency", "uniform", "hcrn"]
SamplerKind = Literal[CountedKind, "fps", "stride"]


def _always_written(default: Any) -> Any:
    """Format 1's readers refuse fields that they don't know, so only later fields are left out at their default."""
    return msgspec.field(default_factory=lambda: default)


class Clip(Protocol):
    @property
    def offsets(self) -> tuple[int, ...]: ...

    @property
    def spread(self) -> bool: ...


class Sampler(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where a video's sample points go. `window` is the paper's s, half the width of `saliency`'s smoothing.

    The kinds `fps` and `stride` make a timeline: as many samples as the video is long, whatever `samples` says.
    """

    kind: SamplerKind = _always_written("saliency")  # as before `events`, since those recipes' stores must still grow
    samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] = _always_written(8)
    window: Annotated[int, Meta(ge=1, le=1024)] = _always_written(16)
    fps: Annotated[float, Meta(ge=0.001, le=1000)] | None = None
    stride: Annotated[int, Meta(ge=1, le=10**6)] | None = None

    def __post_init__(self) -> None:
        for kind in ("fps", "stride"):
            if (self.kind == kind) == (getattr(self, kind) is None):
                raise ValueError(f'kind = "{kind}" and a number for {kind} go together')
        if self.fps is not None:  # 1 would be read back as 1.0, which has another fingerprint
            msgspec.structs.force_setattr(self, "fps", float(self.fps))

    @property
    def is_timeline(self) -> bool:
        return self.kind in ("fps", "stride")

    def window_of(self, clips: Iterable["Clip"]) -> range:
        """The frames around a point that `stride` keeps inside the video: every stream's. A spread clip's is a step."""
        if self.stride is None:
            return range(1)
        step = (-(self.stride // 2), (self.stride - 1) // 2)
        ends = [0, *(offset for clip in clips for offset in (step if clip.spread else clip.offsets))]
        return range(min(ends), max(ends) + 1)

    def changed(self, changes: "SamplerChanges") -> "Sampler":
        given = {name: value for name, value in changes.items() if name in SAMPLER_LIMITS and value is not None}
        kind = next((name for name in ("fps", "stride") if name in given), None)
        if kind and len(given) > 1:
            other = min(given.keys() - {kind})
            raise UsageError(f"--{kind} and --{other} each decide where the samples go. Give only one of them.")
        if not given:
            return self
        # A timeline has no count to keep, and a count needs a sampler that takes one.
        kept = msgspec.to_builtins(DEFAULT_SAMPLER if kind or self.is_timeline else self)
        kept["kind"] = kind or given.pop("sampler", kept["kind"])
        try:
            return msgspec.convert(kept | given, Sampler, strict=False)
        except msgspec.ValidationError as error:
            flag = next((name for name in given if f"$.{name}" in str(error)), "sampler")
            raise UsageError(f"--{flag} must be {SAMPLER_LIMITS[flag]}.") from error


SAMPLER_LIMITS = {
    "sampler": f"one of {', '.join(get_args(CountedKind))}",
    "samples": f"from 1 to {MAX_SAMPLES}",
    "fps": "from 0.001 to 1000",
    "stride": "from 1 to 1,000,000",
}
DEFAULT_SAMPLER = Sampler("events")


class Stream(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One network: what it needs at a sample point, and what it gives for it."""

    network: str
    weights: str  # where they came from, or "random"; only `checksum` says which they are
    checksum: str
    offsets: tuple[int, ...]  # frames, counted from the sample point
    size: int  # each frame is resized to this square
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    grid: int | None = _always_written(None)
    framing: Framing = _always_written("standard")
    crop: Literal["center"] | None = None  # scale the short side and crop; otherwise the whole frame is squeezed
    resample: Resample | None = None  # one of Pillow's filters, for a network that was trained on it
    spread: bool = False  # a clip's frames cover the sample's whole share of the video; `offsets` only counts them
    # Where a name doesn't decide the network: a Hugging Face model's configuration, or the checksum of a user's file.
    definition: str | None = None

    def identity(self) -> dict[str, Any]:
        """The fields that decide this stream's numbers. Where files were found doesn't."""
        left_out = {"weights": True, "framing": self.framing == "standard", "network": self.definition is not None}
        return {key: value for key, value in msgspec.to_builtins(self).items() if not left_out.get(key)}


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    sampler: Sampler
    streams: dict[str, Stream]

    def identity(self) -> dict[str, Any]:
        sampler = msgspec.to_builtins(self.sampler)
        if self.sampler.kind != "saliency":
            del sampler["window"]
        if self.sampler.is_timeline:
            del sampler["samples"]
        return {"sampler": sampler, "streams": {name: stream.identity() for name, stream in self.streams.items()}}

    def shape_of(self, stream: str) -> tuple[int, ...]:
        """Of one video's features. Decoding and inference take the number of samples from the sampler's points."""
        return (self.sampler.samples, *self.streams[stream].shape)

    @property
    def sample_bytes(self) -> int:
        """Of the RGB pictures that the networks take at one sample point."""
        return sum(3 * len(stream.offsets) * stream.size**2 for stream in self.streams.values())

    @property
    def is_imported(self) -> bool:
        return any(stream.network == IMPORTED for stream in self.streams.values())

    @property
    def oldest_format(self) -> int:
        """That a store or a run with this recipe can have. Readers of format 1 would take the rest for damage."""
        is_plain = not any(one.crop or one.resample or one.spread or one.definition for one in self.streams.values())
        return 1 if is_plain and self.sampler.kind in ("saliency", "uniform", "hcrn") else 2

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.identity(), order="sorted")).hexdigest()[:16]

    def differences(self, other: "Recipe") -> list[str]:
        """A line "setting: ours → theirs" for each that differs. Empty when both give the same numbers."""
        ours, theirs = self.identity(), other.identity()
        shared = {name for name, stream in ours["streams"].items() if stream == theirs["streams"].get(name)}
        for recipe, settings in ((self, ours), (other, theirs)):
            for name in recipe.streams.keys() - shared:
                settings["streams"][name] = {"network": recipe.streams[name].network} | settings["streams"][name]
        return list(_differences(ours, theirs, ()))

    def streams_shared_with(self, other: "Recipe") -> list[str]:
        """The streams whose numbers are the same under both recipes."""
        if not self.samples_like(other):
            return []
        theirs = other.identity()["streams"]
        return [name for name, stream in self.streams.items() if stream.identity() == theirs.get(name)]

    def samples_like(self, other: "Recipe") -> bool:
        if self.identity()["sampler"] != other.identity()["sampler"]:
            return False
        return self.sampler.window_of(self.streams.values()) == other.sampler.window_of(other.streams.values())


class SamplerChanges(TypedDict, total=False):
    samples: Annotated[int | None, Flag("Sample points for each video, up to 256.", shown="8")]
    sampler: Annotated[CountedKind | None, Flag("How to place the sample points.", shown="events")]
    fps: Annotated[float | None, Flag("A timeline instead, with this many samples a second.")]
    stride: Annotated[int | None, Flag("A timeline instead, with a window every this many frames.")]


class RecipeChanges(SamplerChanges, total=False):
    """The recipe flags. None leaves a setting as it is."""

    grid: Annotated[int | None, Flag("Appearance cells a side: 1, 2, 4 or 7.", shown="4; none for hf:")]
    crop: Annotated[Literal["none", "center"] | None, Flag("Resize whole frames, or crop.", shown="the network's")]
    spacing: Annotated[int | None, Flag("Frames from one picture of a clip to the next.", shown="the network's")]
    appearance: Annotated[str | None, Flag("The network for frames: see `framesift backbones`. Or none.")]
    motion: Annotated[str | None, Flag("The network for clips, or none.")]
    appearance_weights: Annotated[Location | None, Flag("A path, a URL, or `random` for seeded weights.")]
    motion_weights: Annotated[Location | None, Flag("As for --appearance-weights.")]


def _differences(ours: Any, theirs: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), (*path, key))
    elif ours != theirs:
        before, after = (value["network"] if isinstance(value, dict) else value for value in (ours, theirs))
        if path[-1] == "checksum":
            before, after = before[:12], after[:12]
        if path[-1] == "definition":
            before, after = (text and hashlib.sha256(text.encode()).hexdigest()[:12] for text in (before, after))
        yield f"{'.'.join(path)}: {before or 'none'} → {after or 'none'}"
