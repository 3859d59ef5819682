"""Running a Python file that defines a backbone, and deciding whether it may run.

Whoever writes a store chooses both the path and the checksum in its recipe, so a match proves only that the file is
the one meant. It runs if this user has named that very file, or if it comes with a job that they submitted.
"""

import hashlib
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from framesift.models.failures import first_line, is_out_of_memory
from framesift.schemas import FramesiftError, Recipe, UsageError
from framesift.schemas.io import absolute, redact

NAME = re.compile(r"(.+\.py)(?::([^:/]+))?", re.DOTALL)  # FILE.py, or FILE.py:NAME where it registers several
MAX_BYTES = 2**24


class UserFile(NamedTuple):
    path: str
    checksum: str


allowed: set[UserFile] = set()


def split(name: str) -> tuple[str, str | None] | None:
    """The absolute path, and the name after it. None if this names no Python file."""
    if not (match := NAME.fullmatch(name)):
        return None
    if "://" in (path := absolute(match[1])):
        raise UsageError(f"framesift runs no code from a URL. Download {redact(path)}, read it, and name the copy.")
    return path, match[2]


def allow(path: str) -> UserFile:
    """Remembered for this user, whose later commands then needn't name the file while it stays the same."""
    file = UserFile(path, hashlib.sha256(_read(path)).hexdigest())
    allowed.add(file)
    with suppress(OSError):  # with no home to write to, each command names it
        _note(file).parent.mkdir(parents=True, exist_ok=True)
        _note(file).touch()
    return file


def pinned(path: str, definition: str | None) -> UserFile:
    return UserFile(path, (definition or "").partition(":")[0])


def allowed_in(recipe: Recipe) -> set[UserFile]:
    """What a job passes on to its workers."""
    named = ((split(stream.network), stream.definition) for stream in recipe.streams.values() if stream.definition)
    return set(filter(_is_allowed, (pinned(parts[0], definition) for parts, definition in named if parts)))


def run(file: UserFile) -> None:
    import torch

    if not _is_allowed(file):
        raise FramesiftError(
            f"The recipe's network is the Python file {file.path}, and framesift runs only files that you have named. "
            "If you trust it, allow it with `framesift backbones FILE`, and run this again."
        )
    source = _read(file.path)  # once, so that what runs is what was checked
    if hashlib.sha256(source).hexdigest() != file.checksum:
        raise FramesiftError(
            f"{file.path} has changed since the recipe was made, so it was not run. "
            "Put the earlier version back, or name it to `extract` for a new store."
        )
    module = ModuleType(f"framesift_backbone_{file.checksum[:16]}")
    module.__file__, sys.modules[module.__name__] = file.path, module
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # layers that it leaves untrained are then alike in every process
            exec(compile(source, file.path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        if isinstance(error, FramesiftError) or is_out_of_memory(error):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file.path]
        hint = " It can import only installed packages." if isinstance(error, ModuleNotFoundError) else ""
        place = f" at line {lines[-1]}" if lines else ""
        raise FramesiftError(f"{file.path} fails{place} ({first_line(error)}).{hint}") from error


def _read(path: str) -> bytes:
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
        raise FramesiftError(f"There is no Python file {path}. Every worker needs it at that same path.")
    return Path(path).read_bytes()


def _is_allowed(file: UserFile) -> bool:
    return file in allowed or os.path.exists(_note(file))


def _note(file: UserFile) -> Path:
    """Not in a cache, which teams share and copy."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "framesift/allowed", hashlib.sha256(repr(tuple(file)).encode()).hexdigest())
