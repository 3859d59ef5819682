"""What is stored: recipes, the store and its reader. Needs neither Beam nor torch."""

from typing import TYPE_CHECKING

from framesift.schemas.lazy import lazy_exports

if TYPE_CHECKING:
    from framesift.schemas.errors import BadVideoError, DamagedStoreError, FramesiftError, UnknownVideoError, UsageError
    from framesift.schemas.features import VideoFeatures
    from framesift.schemas.recipe import Recipe, Sampler, Stream
    from framesift.schemas.records import Record
    from framesift.schemas.store import Store, open_store
    from framesift.schemas.verifying import verify

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "errors": ["BadVideoError", "DamagedStoreError", "FramesiftError", "UnknownVideoError", "UsageError"],
        "features": ["VideoFeatures"],
        "recipe": ["Recipe", "Sampler", "Stream"],
        "records": ["Record"],
        "store": ["Store", "open_store"],
        "verifying": ["verify"],
    },
)
