"""One video from file to features: fetch, decode, infer. Many threads do this at once, so the stages overlap."""

import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from msgspec.structs import replace

from framesift.models.recipes.resolver import resolve_recipe
from framesift.models.runtime.tuning import fastest_precision
from framesift.pipeline.decoding.corrections.versions import DECODING_VERSION, OutdatedError
from framesift.pipeline.decoding.passes.seeking import MisledError
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET, PIECES_AT_ONCE, Reading
from framesift.pipeline.inputs.clips import SharedFiles
from framesift.pipeline.inputs.files import NO_FILE, storable
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.inputs.sources import at_rate
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.lanes import Inference, coarsest
from framesift.pipeline.worker.pieces import Piecework, piece_size
from framesift.pipeline.worker.reuse import EarlierStore, Reused
from framesift.pipeline.worker.share import Share, whole_machine
from framesift.schemas import Recipe, Record, VideoFeatures, open_store
from framesift.schemas.errors import BadVideoError, DecoderError, FramesiftError, WrongPlaceError
from framesift.schemas.features import LazyFeatures
from framesift.schemas.io import Location, absolute, explain, is_passing, retried
from framesift.schemas.store.header import Precision
from framesift.schemas.store.writing.writer import Outcome

DECODER_BYTES = 300 * 2**20  # the least that is worth starting one for
MAX_FAILURES_IN_A_ROW = 50


class Extractor:
    """Use it in a `with` block, whose end frees its decoders and networks."""

    def __init__(
        self,
        settings: WorkerSettings,
        on_outcome: Callable[[Record], None] = lambda record: None,
        share: Share | None = None,
    ) -> None:
        self.recipe, self.frame_folders, self.on_outcome = settings.recipe, settings.frame_folders, on_outcome
        self.needs = {name: Need.of(stream) for name, stream in self.recipe.streams.items()}
        self.earlier = None
        if settings.earlier_store:
            self.earlier = EarlierStore(open_store(settings.earlier_store), self.recipe, settings.reuse_only_float32)
        self.seconds: dict[str, float] = defaultdict(float)
        self.reported: Counter[str] = Counter()
        self.failures_in_a_row = 0
        self.counting, self.files = threading.Lock(), SharedFiles()

        share = share or whole_machine()
        devices, memory = share.devices(settings.device), share.memory // 2
        decoders = max(min(share.cores, memory // DECODER_BYTES), 1)
        self.decoders = DecoderPool(decoders, min(FRAME_BUDGET, memory // decoders - DECODER_BYTES // 2))
        precision = settings.precision or fastest_precision(devices[0])
        self.inference = Inference(self.recipe.streams, devices, precision, decoders, settings.tune)
        # Each thread holds one video's pixels, or a few pieces of a timeline's, so their number bounds memory.
        sample_bytes = self.recipe.sample_bytes
        self.piece = piece_size(sample_bytes) if self.recipe.sampler.is_timeline else 0
        pixels = sample_bytes * (PIECES_AT_ONCE * self.piece or self.recipe.sampler.samples)
        useful = 2 * decoders + 8 * sum(device.type == "cuda" for device in devices)
        self.concurrency = max(min(useful, memory // (4 * pixels)), 1)
        self.threads = ThreadPoolExecutor(self.concurrency, "framesift")
        self.piecework = Piecework(self.decoders, self.inference, self.concurrency, self.spent)

    def load_networks(self) -> Precision:
        """Loads those that every video will need, and returns the precision that they run in."""
        names = [name for name in self.recipe.streams if not (self.earlier and name in self.earlier.streams)]
        return self.inference.load(names, self.inference.precision) if names else self.inference.precision

    def submit(self, video: Record, url: str) -> Future[Outcome]:
        return self.threads.submit(self.extract, video, url)

    def submit_file(self, video: Location) -> Future[Outcome]:
        """For a video that no plan knows."""
        url = at_rate(absolute(video), self.frame_folders)
        return self.submit(Record(storable(os.fspath(video)), "pending", storable(url), 0, ""), url)

    def extract(self, video: Record, url: str) -> Outcome:
        """The video comes back stored, rejected, or still pending when the fault was not its own."""
        if self.earlier and video.version == NO_FILE:
            self.on_outcome((outcome := self.earlier.take_whole(video)).record)
            return outcome
        try:
            video, reading, reused = self._read(video, url)
        except Exception as error:
            if isinstance(error, FramesiftError) and not isinstance(error, DecoderError):
                raise
            outcome = Outcome(replace(video, reason=self._failure(error)))
        else:
            self.failures_in_a_row = 0
            outcome = self._infer(video, reading, reused) if reading else Outcome(video)
        self.on_outcome(outcome.record)
        return outcome

    def spent(self, stage: str, seconds: float) -> None:
        with self.counting:
            self.seconds[stage] += seconds

    def unreported_milliseconds(self) -> Counter[str]:
        """The time spent in each stage since the last call."""
        with self.counting:
            totals = Counter({stage: round(1000 * seconds) for stage, seconds in self.seconds.items()})
            news, self.reported = totals - self.reported, totals
        return news

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        self.piecework.close()
        self.decoders.close()
        self.inference.close()
        self.files.close()

    @retried
    def _read(self, video: Record, url: str) -> tuple[Record, Reading | None, Reused]:
        start = time.perf_counter()
        with self.files.fetched(url, video.version) as (footage, content):
            video = replace(video, **content._asdict())
            reused = self.earlier.reuse(video) if self.earlier else Reused()
            self.spent("fetching", time.perf_counter() - start)
            try:
                return video, *self._decode(footage, reused)
            except BadVideoError as error:
                return replace(video, status="rejected", reason=str(error)), None, reused

    def _decode(self, footage: Footage, reused: Reused, is_thorough: bool = False) -> tuple[Reading, Reused]:
        """A long timeline is inferred here too, while its file is at hand, and comes back among the ready streams."""
        needs = {name: need for name, need in self.needs.items() if name not in reused.streams}
        if reused.points and reused.points.decoding_version == DECODING_VERSION and not needs:
            return Reading(reused.points, {}), reused
        try:
            where = reused.points or self.recipe.sampler
            reading, seconds = self.decoders.read(footage, where, needs, self.piece, is_thorough)
            self.spent("decoding", seconds)
            if not reading.stretches:
                return reading, reused
            streams, precision = self.piecework.run(reading.stretches)
        except OutdatedError:
            return self._decode(footage, Reused())
        except MisledError:
            return self._decode(footage, reused, is_thorough=True)
        return reading, Reused(reading.points, {**reused.streams, **streams}, coarsest([precision, reused.precision]))

    def _infer(self, video: Record, reading: Reading, reused: Reused) -> Outcome:
        inferred, points = self.inference.run(reading.pixels), reading.points
        self.spent("networks", inferred.seconds)
        precision = coarsest([inferred.precision, reused.precision])
        record = replace(video, status="stored", frames=points.frames, duration=points.duration, precision=precision)
        record = replace(record, patched_frames=points.patched_frames, decoding_version=DECODING_VERSION)
        features = LazyFeatures(video.id, {**inferred.streams, **reused.streams}, points.frame_index, points.timestamp)
        return Outcome(record, features if self.piece else features.load())

    def _failure(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return "the file is not there"
        reason = storable(explain(error))
        self.failures_in_a_row += is_passing(error) or isinstance(error, DecoderError)
        if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise FramesiftError(f"Stopped, because {MAX_FAILURES_IN_A_ROW} videos in a row failed: {reason}") from None
        return reason


def extract_video(
    video: Location,
    recipe: Recipe | Location,
    device: str = "auto",
    *,
    frame_folders: float | None = None,
    tune: bool = True,
) -> VideoFeatures:
    """One video's features, with no store. In float32, since finding out how far to round costs more than it saves.

    Without `tune`, the plain networks run. They start sooner, and a value may differ from a store's in its last digit.
    """
    recipe = recipe if isinstance(recipe, Recipe) else resolve_recipe(recipe, {})
    with Extractor(WorkerSettings(recipe, device, "float32", frame_folders=frame_folders, tune=tune)) as extractor:
        submitted = extractor.submit_file(video)
        extractor.load_networks()  # while it is decoded
        outcome = submitted.result()
    if outcome.features is None:
        error = BadVideoError if outcome.record.status == "rejected" else WrongPlaceError
        raise error(f"Can't use {outcome.record.source}: {outcome.record.reason}.")
    return outcome.features.load()
