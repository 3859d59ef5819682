"""Archives and frame folders, beside plain files of the same pictures. Small networks let our own overhead show."""

import tarfile
from fractions import Fraction

import av
import pytest

from benchmarks.cases.extraction import SMALL
from benchmarks.harness import FRAMESIFT, Row, run
from benchmarks.videos import RATE, clips_in, linked
from tests.servers import cloud_storage

COUNT, SHARD, TARGET = 100, 20, "0.85×"


def collections(data, scratch):
    (recipe := scratch / "small.toml").write_text(SMALL)
    clips, stores = clips_in(data / "videos/fight")[:COUNT], (scratch / f"store{number}" for number in range(99))

    def extract(videos, *flags):
        return run(*FRAMESIFT, "extract", videos, next(stores), "--recipe", recipe, *flags)

    def row(case, ours, reference, theirs):
        return Row(case, ours.rate, "videos/s", reference, theirs.rate, TARGET, ours.peak_gb)

    files = linked(clips, COUNT, scratch / "files")
    plain, small = extract(files), extract(tar_of(files.iterdir(), scratch / "small.tar"))
    yield row(f"`extract`, small networks, {COUNT} clips in a tar", small, "loose files", plain)
    large = extract(tar_of(linked(clips, 10 * COUNT, scratch / "many").iterdir(), scratch / "large.tar"))
    yield Row("memory with a tar ten times as large", large.peak_gb, "GB", "the small tar", small.peak_gb, "1×")

    with pytest.MonkeyPatch.context() as monkeypatch, cloud_storage("s3", monkeypatch) as cloud:
        cloud.filesystem.pipe({f"bucket/files/{clip.name}": clip.read_bytes() for clip in clips})
        # This server copies a whole object to answer for any part of it, which S3 doesn't, so the tars are small.
        for start in range(0, COUNT, SHARD):
            shard = tar_of(clips[start : start + SHARD], scratch / "shard.tar")
            cloud.filesystem.pipe_file(f"bucket/tars/{start}.tar", shard.read_bytes())
        plain, ours = extract("s3://bucket/files"), extract("s3://bucket/tars")
    yield row(f"{COUNT} clips in tars, S3 server on the same cores", ours, "loose files there", plain)

    for clip in clips:
        as_jpegs(clip, scratch / "frames" / clip.stem, scratch / "mjpeg" / f"{clip.stem}.mov")
    plain, ours = extract(scratch / "mjpeg"), extract(scratch / "frames", "--frame-folders", RATE)
    yield row(f"{COUNT} folders of JPEG frames", ours, "the same JPEGs in video files", plain)


def tar_of(files, path):
    with tarfile.open(path, "w", dereference=True) as tar:
        for file in sorted(files):
            tar.add(file, file.name)
    return path


def as_jpegs(clip, folder, video):
    """Each frame is encoded once, and goes into both."""
    folder.mkdir(parents=True)
    video.parent.mkdir(exist_ok=True)
    with av.open(clip) as source, av.open(video, "w") as out:
        stream = out.add_stream("mjpeg", RATE, options={"qmin": "3", "qmax": "3"}, pix_fmt="yuvj420p")
        stream.width, stream.height = source.streams.video[0].width, source.streams.video[0].height
        stream.thread_count = 1
        for number, frame in enumerate(source.decode(video=0)):
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            for packet in stream.encode(frame):
                (folder / f"img_{packet.pts:05}.jpg").write_bytes(bytes(packet))
                out.mux(packet)
