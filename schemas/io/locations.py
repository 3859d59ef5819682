"""Paths and URLs as text: in full, and without their credentials."""

import os
import re

from framesift.schemas.errors import UsageError

Location = str | os.PathLike[str]


def redact(text: str) -> str:
    """Drops the user name, password and query of a URL, since any of them may be a credential.

    A query may hold anything, so in a message the rest of its line goes too.
    """
    if "://" not in text:
        return text
    if clip := re.search(r"#t=[\d:.,]+\Z", text):  # it follows the query, but is ours and no secret
        return redact(text[: clip.start()]) + clip[0]
    text = re.sub(r"(?<=://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@", "", text)  # a secret key may have a / in it
    return re.sub(r"(https?://[^\n?]*)\?\S.*|(://[^\n?]*)\?[\w.-]+=.*", r"\1\2", text)


def absolute(location: Location) -> str:
    """A URL or absolute path that means the same from any working directory."""
    text = os.fspath(location).removeprefix("file://")
    if "\0" in text:
        raise UsageError(f"{redact(text)!r} can't be a path, because it has a NUL character in it.")
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))
