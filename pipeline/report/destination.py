"""Keeps a slip of the hand from overwriting something that is not a report."""

from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import Location, absolute, locate, redact

MARK = b'<meta name="generator" content="framesift report">'
MARK_WITHIN = 512  # bytes of the start


def check_destination(store: Location, out: Location) -> None:
    name = redact(absolute(out))
    if not _is_page(out):
        if _is_page(store):
            raise UsageError("The store comes first and the page last: framesift report STORE OUT.html")
        raise UsageError(f"The page's name must end in .html, and {name} doesn't: framesift report STORE OUT.html")
    filesystem, path = locate(out)
    try:
        found = filesystem.info(path)
    except FileNotFoundError:
        return
    if found["type"] != "file" or (found["size"] and MARK not in filesystem.cat_file(path, start=0, end=MARK_WITHIN)):
        raise FramesiftError(f"{name} exists, and is not a framesift report. Choose another name.")


def _is_page(location: Location) -> bool:
    return redact(absolute(location)).lower().endswith((".html", ".htm"))
