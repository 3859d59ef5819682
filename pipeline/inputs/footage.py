"""What a decoder is handed. It has a file of its own so that decoders start without the storage clients."""

from typing import NamedTuple


class Footage(NamedTuple):
    """A source on this machine. Only `decoding.frames.open_video` looks inside it."""

    path: str
