"""What to tell a user whose search found less than they may have meant it to."""

import logging
from collections.abc import Mapping, Sequence

from framesift.pipeline.inputs.collection import describe_skipped
from framesift.pipeline.inputs.files import Source, storable
from framesift.pipeline.inputs.finding.sieve import Sieve
from framesift.pipeline.inputs.frame_folders.rates import USE_THE_FLAG
from framesift.pipeline.inputs.suffixes import PACKED_SUFFIXES, parent_of

log = logging.getLogger("framesift")

LIKELY_FRAMES = 8  # numbered pictures in a folder with no video, from which on the user hears of --frame-folders
ONLY_TAR_AND_ZIP = "Only plain .tar and .zip files are read in place: decompress a tar, and unpack other archives."
NAME_IT = "A video with an unusual extension is taken when it is named itself, or in a list."


def why_no_videos(inputs: Sequence[str], sieve: Sieve, bad_archives: Mapping[Source, str]) -> str:
    causes = [f"{storable(archive.url)} can't be read: {problem}." for archive, problem in bad_archives.items()][:5]
    if any(kind.lstrip(".") in PACKED_SUFFIXES for kind in sieve.skipped):
        causes.append(ONLY_TAR_AND_ZIP)
    if sieve.pictures and not sieve.rate:
        causes.append(USE_THE_FLAG)
    places = ", ".join(map(storable, inputs[:5])) or "the empty list"
    skipped = f" ({describe_skipped(sieve.skipped)})" if sieve.skipped else ""
    return f"Found no videos in {places}{skipped}. {' '.join(causes) or NAME_IT}"


def warn_of_frame_folders(sieve: Sieve) -> None:
    likely = {folder for folder, count in sieve.pictures.items() if count >= LIKELY_FRAMES}
    if likely and not sieve.rate and (unread := likely.difference(map(parent_of, sieve.videos.urls()))):
        log.warning("Skipped the pictures in folders such as %s. %s", storable(min(unread)), USE_THE_FLAG)
