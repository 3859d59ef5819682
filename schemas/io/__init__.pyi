from .files import details_of, exists, fetch, kind_of, locate, sha256_of
from .folder import Folder, read_if_present, write_file
from .locations import Location, absolute, redact
from .retries import explain, is_expected, is_passing, retried
from .scratch import scratch_folder
from .shelves import Shelf, hashes_of, in_order
from .text import printable
from .threads import ahead, in_batches, in_parallel

__all__ = [
    "Folder",
    "Location",
    "Shelf",
    "absolute",
    "ahead",
    "details_of",
    "exists",
    "explain",
    "fetch",
    "hashes_of",
    "in_batches",
    "in_order",
    "in_parallel",
    "is_expected",
    "is_passing",
    "kind_of",
    "locate",
    "printable",
    "read_if_present",
    "redact",
    "retried",
    "scratch_folder",
    "sha256_of",
    "write_file",
]  # fmt: skip
