"""A long timeline through every decoder and lane, with only a few pieces of it in memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from framesift.pipeline.decoding.gallery import Pixels
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import Stretch
from framesift.pipeline.worker.lanes import Inference, coarsest
from framesift.schemas.features import Spool
from framesift.schemas.store.header import Precision

PIECE_BYTES, PIECE_SAMPLES = 24 * 2**20, 32  # at most


def piece_size(sample_bytes: int) -> int:
    """A power of two, so that it fills whole batches."""
    return min(1 << max((PIECE_BYTES // sample_bytes).bit_length() - 1, 0), PIECE_SAMPLES)


class Piecework:
    """Its threads are shared by all videos, and each holds one piece's pixels."""

    def __init__(
        self, decoders: DecoderPool, inference: Inference, threads: int, spent: Callable[[str, float], None]
    ) -> None:
        self.decoders, self.inference, self.spent = decoders, inference, spent
        self.threads = ThreadPoolExecutor(threads, "framesift-pieces")

    def run(self, stretches: Sequence[Stretch]) -> tuple[dict[str, Spool], Precision]:
        """One video's features. The first failure stops the rest, and is raised once none is reading the file."""
        spools = {name: Spool(self.inference.streams[name].shape) for name in stretches[0].needs}
        precisions: set[Precision] = set()
        failures: list[Exception] = []

        def infer(piece: slice, pixels: Pixels) -> None:
            if failures:
                raise CancelledError
            inferred = self.inference.run(pixels)
            self.spent("networks", inferred.seconds)
            precisions.add(inferred.precision)
            for name, values in inferred.streams.items():
                spools[name].put(piece.start, values)

        def read(stretch: Stretch) -> None:
            try:
                if not failures:
                    self.spent("decoding", self.decoders.read_stretch(stretch, infer))
            except Exception as error:
                failures.append(error)

        list(self.threads.map(read, stretches))
        if failures:
            raise failures[0]
        return spools, coarsest(precisions)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
