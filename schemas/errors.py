"""The errors that framesift raises on purpose. Each message names the cause and, where there is one, the fix."""


class FramesiftError(Exception):
    """Something that the user can put right. Commands print the message alone and exit with status 1."""


class UsageError(FramesiftError):
    """The arguments make no sense, whatever the data. Commands exit with status 2."""


class WrongPlaceError(FramesiftError):
    """A path holds something other than what was asked of it, as when two arguments are swapped."""


class DamagedStoreError(FramesiftError):
    """Committed data is missing, or is not what was written."""


class BadVideoError(FramesiftError):
    """The file's own bytes are at fault, so trying again won't help. The message is the reason for rejection."""


class DecoderError(FramesiftError):
    """Decoding failed through a fault of framesift or its libraries, so the video stays pending."""


class UnknownVideoError(FramesiftError, KeyError):
    """A store has no features under this name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class RemovedVideoError(DamagedStoreError):
    """A video was removed after its store was opened, so its features are missing on purpose."""
