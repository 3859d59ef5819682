"""What is stored: recipes, the store and its reader. Needs neither Beam nor torch."""

from framesift.schemas.errors import BadVideoError, DamagedStoreError, FramesiftError, UnknownVideoError, UsageError
from framesift.schemas.features import VideoFeatures
from framesift.schemas.recipe import Recipe, Sampler, Stream
from framesift.schemas.records import Record
from framesift.schemas.store import Store, open_store

__all__ = [
    "BadVideoError",
    "DamagedStoreError",
    "FramesiftError",
    "Recipe",
    "Record",
    "Sampler",
    "Store",
    "Stream",
    "UnknownVideoError",
    "UsageError",
    "VideoFeatures",
    "open_store",
]
