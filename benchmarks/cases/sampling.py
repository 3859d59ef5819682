"""Sampling alone: from a file to the paper's frames and clips, on one core, beside bare decoding."""

import sys
from fractions import Fraction
from itertools import cycle, islice

import av

from benchmarks.bare_decode import decode
from benchmarks.cases.extraction import speed_set
from benchmarks.harness import FRAMESIFT, Row, clips_in, run, seconds
from framesift.models.features.backbone import CLIP
from framesift.pipeline.decoding.pool import DecoderPool
from framesift.pipeline.decoding.reading import FRAME_BUDGET, Need
from framesift.schemas import Sampler

NEEDS = {"appearance": Need((0,), 224), "motion": Need(CLIP, 112)}
RATE, PART_SECONDS = 25, 10


def made_from(clip, path, height, duration):
    """Real footage at another size, in H.264: ten seconds are encoded, and then repeated."""
    part = path.with_suffix(".part.mp4")
    with av.open(clip) as source, av.open(part, "w") as out:
        stream = out.add_stream("libx264", RATE, options={"preset": "veryfast", "crf": "21"})
        stream.width, stream.height = height * 16 // 9, height
        for number, frame in enumerate(islice(cycle(list(source.decode(video=0))), RATE * PART_SECONDS)):
            frame = frame.reformat(stream.width, height, interpolation="LANCZOS")
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, RATE), 0
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    with av.open(path, "w") as out:
        for start in range(0, duration, PART_SECONDS):
            with av.open(part) as source:
                stream = out.streams[0] if out.streams else out.add_stream_from_template(source.streams[0])
                for packet in source.demux():
                    if packet.size:
                        shift = int(start / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        out.mux(packet)
    return path


def sampling(data, scratch):
    clip = speed_set(data)[1]
    cases = {
        "27 MSVD clips": (speed_set(data), "0.8×"),
        "8 GIFs": (clips_in(data / "videos/tgif") * 3, "0.8×"),
        "clips of 2 s": (clips_in(data / "videos/fight"), "0.8×"),
        "360p, 10 s": ([made_from(clip, scratch / "360.mp4", 360, 10)] * 10, "0.8×"),
        "1080p, 10 s": ([made_from(clip, scratch / "1080.mp4", 1080, 10)] * 2, "0.8×"),
        "360p, 10 minutes": ([made_from(clip, scratch / "long.mp4", 360, 600)], "0.71×"),
    }
    pool = DecoderPool(1, FRAME_BUDGET)
    for case, (paths, target) in cases.items():
        pool.read(str(clip), Sampler(), NEEDS)  # starts the process
        ours = sum(pool.read(str(path), Sampler(), NEEDS)[1] for path in paths)
        bare = seconds(lambda paths=paths: list(map(decode, paths)))
        yield Row(
            f"sampling, {case}",
            1000 * ours / len(paths),
            "ms a video",
            "bare decoding",
            1000 * bare / len(paths),
            target,
        )
    pool.close()


def long_video(data, scratch):
    (scratch / "videos").mkdir()
    path = made_from(speed_set(data)[1], scratch / "hour.mp4", 720, 3600).rename(scratch / "videos/hour.mp4")
    ours = run(*FRAMESIFT, "sample", path, "--frames", scratch / "frames")
    bare = run(sys.executable, "-m", "benchmarks.bare_decode", scratch / "videos")
    yield Row(
        "`sample`, an hour of 720p", ours.seconds, "s", "bare decoding", bare.seconds, "0.71×, 1.5 GB", ours.peak_gb
    )
