"""What a decoder is handed. It has a file of its own so that decoders start without the storage clients."""

from typing import NamedTuple

from framesift.schemas.clips import Span

MAX_PIXELS = 8192 * 8192  # twice an 8K picture


class Footage(NamedTuple):
    """A source on this machine. Only `decoding.frames.open_video` looks inside it."""

    path: str
    span: Span | None = None  # the part that is wanted, which `decoding.spans` cuts out
    refusal: str = ""  # why it is no good, where that showed before there was a file to decode
