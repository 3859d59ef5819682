"""The videos that the benchmarks run on."""

from fractions import Fraction
from itertools import cycle, islice

import av

RATE, PART_SECONDS = 25, 10


def speed_set(data):
    return [data / "videos/msvd" / name for name in (data / "videos/msvd-speed-set.txt").read_text().split()]


def clips_in(folder):
    return sorted(path for path in folder.iterdir() if path.suffix in (".avi", ".mp4", ".gif", ".mkv", ".webm"))


def linked(clips, count, folder):
    """A folder of `count` links that go round the clips."""
    folder.mkdir(parents=True)
    for number, clip in enumerate(islice(cycle(clips), count)):
        (folder / f"{number:07d}{clip.suffix}").symlink_to(clip.resolve())
    return folder


def made_from(clip, path, height, duration, **options):
    """Real footage at another size, in H.264: ten seconds are encoded, and then repeated."""
    part = path.with_suffix(".part.mp4")
    with av.open(clip) as source, av.open(part, "w") as out:
        stream = out.add_stream("libx264", RATE, options={"preset": "veryfast", "crf": "21"} | options)
        stream.width, stream.height = height * 16 // 9, height
        for number, frame in enumerate(islice(cycle(list(source.decode(video=0))), RATE * PART_SECONDS)):
            frame = frame.reformat(stream.width, height, interpolation="LANCZOS")
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, RATE), 0
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return repeated(part, path, PART_SECONDS, duration)


def joined(clips, path, duration):
    """Real footage, one clip after another, at 360p and with x264's default settings."""
    with av.open(path, "w") as out:
        stream = out.add_stream("libx264", RATE)
        stream.width, stream.height, stream.thread_type = 640, 360, "FRAME"
        for number, frame in enumerate(islice(_frames_of(cycle(clips)), RATE * duration)):
            frame = frame.reformat(640, 360, "yuv420p")
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, RATE), 0
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return path


def _frames_of(clips):
    for clip in clips:
        with av.open(clip) as source:
            yield from source.decode(video=0)


def repeated(part, path, part_seconds, duration):
    with av.open(path, "w") as out:
        for start in range(0, duration, part_seconds):
            with av.open(part) as source:
                stream = out.streams[0] if out.streams else out.add_stream_from_template(source.streams[0])
                for packet in source.demux():
                    if packet.size:
                        shift = int(start / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        out.mux(packet)
    return path
