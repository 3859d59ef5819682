"""The group attributes that make a Zarr group a framesift store."""

import json
from typing import Any, Literal

import msgspec

from framesift.schemas.errors import DamagedStoreError, FramesiftError, WrongPlaceError
from framesift.schemas.io import Folder
from framesift.schemas.recipe import Recipe

FORMAT_VERSION = 2  # the newest; a store is written in the oldest that can hold it
METADATA = "zarr.json"
SUMMARIES = "search-summaries"  # holds all that is derived from features, and is safe to delete whole
SHARD_SIZE, MAX_SHARD_SIZE = 64, 4096

Precision = Literal["float32", "float16", "bfloat16"]
PRECISIONS: tuple[Precision, ...] = ("float32", "float16", "bfloat16")  # finest first


class Header(msgspec.Struct, frozen=True):
    recipe: Recipe
    precision: Precision = "float32"
    shard_size: int = SHARD_SIZE

    def group_metadata(self, has_removals: bool = False) -> dict[str, Any]:
        oldest = max(self.recipe.oldest_format, 2 if has_removals else 1)  # 0.2.0 would extract a removed video again
        attributes = {"framesift_format": oldest, "fingerprint": self.recipe.fingerprint}
        return {"zarr_format": 3, "node_type": "group", "attributes": attributes | msgspec.to_builtins(self)}


def read_header(folder: Folder) -> Header:
    header = find_header(folder)
    if header is None:
        raise WrongPlaceError(f"There is no store at {folder}. `framesift extract VIDEOS STORE` makes one.")
    return header


def find_header(folder: Folder) -> Header | None:
    """None when the place is free for a new store. Raises when it holds anything else."""
    data = folder.read_if_present(METADATA)
    if data is None:
        if folder.is_free():
            return None
        data = folder.read_if_present(METADATA) or b"{}"  # another job may have just made the store
    try:
        attributes = json.loads(data).get("attributes", {})
        if "framesift_format" not in attributes:
            raise WrongPlaceError(f"{folder} exists and is not a framesift store.")
        if attributes["framesift_format"] > FORMAT_VERSION:
            raise FramesiftError(
                f"{folder} has store format {attributes['framesift_format']}, which is newer than this "
                f"framesift's {FORMAT_VERSION}. Upgrade framesift to use it."
            )
        header = msgspec.convert(attributes, Header)
        if header.recipe.fingerprint != attributes.get("fingerprint"):
            raise ValueError("the recipe doesn't match its fingerprint")
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedStoreError(f"{folder}/{METADATA} is damaged: {error}. Restore it from a copy.") from error
    return header


def create_header(folder: Folder, header: Header) -> Header:
    """Starts a store. When another job got there first, returns that job's header."""
    folder.check_creates_are_exclusive()
    folder.create(METADATA, json.dumps(header.group_metadata(), indent=2).encode())
    return read_header(folder)
