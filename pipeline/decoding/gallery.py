"""From the frames that samples need to each stream's pixels, a piece at a time."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from framesift.pipeline.decoding.passes.seeking import Numbered
from framesift.pipeline.decoding.pictures import Need, Orientation, Resizer
from framesift.pipeline.decoding.samplers import frames_across, frames_around

Pixels = dict[str, np.ndarray]  # for each need, upright RGB: (sample, frame, 3, y, x)


class Gallery:
    """Resizes each picked frame once for each need, however many clips it is in, and keeps it only until its last."""

    def __init__(
        self,
        points: np.ndarray,
        frames: int,
        needs: Mapping[str, Need],
        orientation: Orientation,
        pieces: Sequence[slice],
    ) -> None:
        """`pieces` are ranges of the points, each starting where the one before ends."""
        self.resizers = {name: Resizer(orientation, need) for name, need in needs.items()}
        self.pieces = [{name: _clips(points, frames, need, piece) for name, need in needs.items()} for piece in pieces]
        self.is_wanted = {name: np.zeros(frames, bool) for name in needs}
        for piece in self.pieces:
            for name, clips in piece.items():
                self.is_wanted[name][clips] = True
        self.numbers = np.flatnonzero(np.any(list(self.is_wanted.values()), 0))

    def fill(self, frames: Numbered) -> Iterator[Pixels]:
        """Takes the frames at `numbers`. The last piece comes only once they have ended without an error."""
        pictures: dict[str, dict[int, np.ndarray]] = {name: {} for name in self.resizers}
        firsts = [min(clips.min() for clips in piece.values()) for piece in self.pieces]
        number = -1
        for piece, earliest in zip(self.pieces, np.minimum.accumulate(firsts[::-1])[::-1], strict=True):
            pictures = {name: {n: held[n] for n in held if n >= earliest} for name, held in pictures.items()}
            last = max(clips.max() for clips in piece.values())
            while (number < last or piece is self.pieces[-1]) and (numbered := next(frames, None)):
                number, frame = numbered
                for name, resize in self.resizers.items():
                    if self.is_wanted[name][number]:
                        pictures[name][number] = resize(frame)
            yield {
                name: np.array([[pictures[name][n] for n in clip] for clip in clips.tolist()])
                for name, clips in piece.items()
            }


def _clips(points: np.ndarray, frames: int, need: Need, piece: slice) -> np.ndarray:
    """(sample, frame) numbers."""
    if not need.spread:
        return frames_around(points[piece], need.offsets, frames, need.framing).astype(np.int32)
    before = min(piece.start, 1)  # a share depends on the points beside it
    clips = frames_across(points[piece.start - before : piece.stop + 1], len(need.offsets), frames)
    return clips[before : before + piece.stop - piece.start].astype(np.int32)
