"""Where a store's files are, for all who write or check them."""

import numpy as np

from framesift.schemas.io import Folder
from framesift.schemas.store import arrays
from framesift.schemas.store.header import Header
from framesift.schemas.store.index import Index
from framesift.schemas.store.records import Record


class StoreFiles:
    def __init__(self, folder: Folder, header: Header) -> None:
        self.folder, self.header, self.shard_size = folder, header, header.shard_size
        self.layouts, self.numeric_names = arrays.layouts(header), arrays.numeric_names(header)
        self.has_timelines = header.recipe.sampler.is_timeline

    def key(self, name: str, shard: int, part: int = 0) -> str:
        return f"{name}/{self.layouts[name].key(shard, part)}"

    def read(self, name: str, shard: int, part: int = 0) -> bytes | None:
        return self.folder.read_if_present(self.key(name, shard, part))

    def parts_present(self, name: str, shard: int) -> set[int]:
        """Only a timeline goes on in further files."""
        return self.numbers_in(f"{name}/c/{shard}") if self.layouts[name].chunk_samples else {0}

    def numbers_in(self, subfolder: str) -> set[int]:
        return {int(name) for name in self.folder.names(subfolder) if name.isdigit()}

    def shards_of(self, rows: np.ndarray) -> set[int]:
        return set(np.unique(rows // self.shard_size).tolist())

    def shards_in_use(self, index: Index) -> set[int]:
        return self.shards_of(index.numbers("row", "stored", "damaged"))

    def checksum(self, name: str, video: Record) -> int:
        return (video.checksums or [])[self.numeric_names.index(name)]
