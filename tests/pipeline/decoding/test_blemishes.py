"""Whole files with a little damage, and those that only look damaged."""

import random

import av
import numpy as np
import pytest
from PIL import Image

from framesift.pipeline.decoding.damage import blame
from framesift.pipeline.decoding.damage.h264 import GapFinder
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, Sampler
from tests.pipeline.decoding.test_any_video import error, read, shown
from tests.pipeline.decoding.test_corrections import assert_every_way_agrees
from tests.reported_inputs import steady, write
from tests.videos import footage

PANNING = footage(3, 40)
CODECS = {
    "libx264": ("yuv420p", {"crf": "16", "g": "10", "bf": "2", "sc_threshold": "0"}),
    "mpeg2video": ("yuv420p", {"qmin": "2", "qmax": "2", "g": "10"}),
    "mpeg4": ("yuv420p", {"qmin": "2", "qmax": "2", "g": "10"}),
    "mjpeg": ("yuvj420p", {"qmin": "2", "qmax": "2"}),
    "png": ("rgb24", {}),
}


def halved(path, codec, numbers, pictures=PANNING):
    """A whole file, in which some packets lack their second half."""
    write(path, pictures, codec, *CODECS[codec], lambda n, data: data[: len(data) // 2] if n in numbers else data)
    return path


def points_of(path, sampler):
    return read_video(Footage(str(path)), sampler, {}).points.frame_index


@pytest.mark.parametrize(
    ("name", "shows", "patched"),
    [
        ("last_block.mpg", range(75), [25]),
        ("bad_first_packet.avi", range(75), [0]),
        ("webcam_short_frame.avi", range(75), [40]),
        ("lost_frames.avi", [*range(30), *range(36, 75)], [30]),
        ("lost_key_frame.avi", [*range(48), *range(56, 75)], [48]),
        ("starts_between_keys.avi", range(25, 75), []),
        ("webcam_stub.avi", range(75), []),
        ("packed_b_frames.avi", range(75), []),
        ("open_gop_whole.mp4", range(100), []),
        ("open_gop_cut.mp4", range(22, 100), []),
        ("open_gop_cut.mkv", range(22, 100), []),
    ],
)
def test_the_reported_videos(reported, name, shows, patched):
    reading, scene = read(reported / name), steady(shows[-1] + 1)
    points = reading.points.frame_index
    assert (reading.points.frames, reading.points.patched_frames) == (len(shows), len(patched))
    assert not set(points) & set(patched)
    assert np.diff(points).min() >= 4  # the square moves steadily, so points that crowd together were drawn there
    for picture, point in zip(shown(reading), points, strict=True):
        inherits_a_lost_frame = name.startswith("lost") and point > patched[0]
        assert error([picture], [scene[shows[point]]]) < (8 if inherits_a_lost_frame else 4), point
    assert_every_way_agrees(reported / name)


@pytest.mark.parametrize("name", ["no_end_code.gif", "no_trailer.gif"])
def test_a_gif_that_lacks_only_a_mark_is_whole(reported, name):
    reading = read(reported / name)
    assert (reading.points.frames, reading.points.patched_frames) == (10, 0)
    for picture, point in zip(shown(reading), reading.points.frame_index, strict=True):
        with Image.open(reported / "no_trailer.gif") as gif:
            gif.seek(point)
            assert np.array_equal(picture, gif.convert("RGB"))


def test_a_gif_that_ends_anywhere_else_is_cut(reported, tmp_path):
    whole = (reported / "no_trailer.gif").read_bytes()
    last = whole.rindex(b"!\xf9\x04")
    for size in (*range(last + 1, last + 24), len(whole) - 2, len(whole) - 1):
        (tmp_path / "cut.gif").write_bytes(whole[:size])
        with pytest.raises(BadVideoError, match="cut short"):
            read(tmp_path / "cut.gif", {})


@pytest.mark.parametrize("codec", CODECS)
def test_a_blemish_draws_no_point_from_an_event(codec, tmp_path):
    scene = [PANNING[max(number - 25, 0)] for number in range(40)]
    clean, blemished = (halved(tmp_path / f"{len(bad)}.mov", codec, bad, scene) for bad in ((), (10,)))
    reading = read(blemished)
    assert 1 <= reading.points.patched_frames <= 2
    lost = 40 - reading.points.frames
    assert np.abs(reading.points.frame_index + lost - read(clean).points.frame_index).max() <= 2
    assert error(shown(reading), [scene[point + lost] for point in reading.points.frame_index]) < 3


def test_even_points_step_aside_but_those_of_hcrn_stay(tmp_path):
    path = halved(tmp_path / "a.avi", "mjpeg", (12, 13))
    assert points_of(path, Sampler("uniform")).tolist() == [2, 7, 11, 18, 23, 28, 32, 37]
    assert points_of(path, Sampler("hcrn")).tolist() == [4, 8, 13, 17, 22, 26, 31, 35]


@pytest.mark.parametrize("codec", ["mjpeg", "png"])  # the one's frames are patched, the other's are lost
@pytest.mark.parametrize(("frames", "most"), [(44, range(40, 44)), (12, range(4, 7))])
def test_a_tenth_of_the_frames_or_three_may_be_damaged(codec, frames, most, tmp_path):
    scene = footage(0, frames, 32, 32)
    assert read(halved(tmp_path / "a.mov", codec, most, scene)).points.patched_frames == len(most)
    with pytest.raises(BadVideoError, match="over a tenth"):
        read(halved(tmp_path / "b.mov", codec, (1, *most), scene))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "mpeg2video"), ("a.mp4", "libx264"), ("a.avi", "mjpeg"), ("a.m2v", "mpeg2video")]
)
def test_a_large_hole_is_no_blemish_though_only_its_edge_is_patched(name, codec, tmp_path):
    with av.open(path := halved(tmp_path / name, codec, ())) as file:
        packets = list(file.demux())
    start, end = packets[10].pos + packets[10].size // 2, packets[30].pos - 8
    path.write_bytes((whole := path.read_bytes())[:start].ljust(end, b"\0") + whole[end:])
    with pytest.raises(BadVideoError, match="damage"):
        read(path)


def test_a_patch_is_the_same_however_its_frame_is_reached(tmp_path):
    def spoil(number, data):
        return data[:-400] + random.Random(0).randbytes(400) if number == 20 else data

    write(path := tmp_path / "a.mov", PANNING, "prores", "yuv422p10le", {}, spoil)
    assert read(path).points.patched_frames == 1
    assert_every_way_agrees(path)


def test_a_damaged_last_frame_is_a_cut_where_the_file_does_not_state_its_end(tmp_path):
    assert read(halved(tmp_path / "a.mkv", "mpeg2video", [39])).points.patched_frames == 1
    with pytest.raises(BadVideoError, match="cut short"):
        read(halved(tmp_path / "a.ts", "mpeg2video", [39]))


@pytest.mark.parametrize("codec", ["libx264", "png"])
def test_a_blemish_is_not_believed_while_memory_is_short(codec, tmp_path, monkeypatch):
    path = halved(tmp_path / "a.mov", codec, [10])
    monkeypatch.setattr(blame, "SPARE_BYTES", 2**60)
    with pytest.raises(MemoryError):
        read(path)


@pytest.mark.parametrize("container", ["mp4", "ts"])
@pytest.mark.parametrize(
    "settings",
    [
        "bframes=0",
        "b-pyramid=normal:open-gop=1",
        "interlaced=1:slices=2",
        "intra-refresh=1",
        "cqm4=" + ",".join(map(str, range(8, 24))),
    ],
)
def test_h264_has_a_gap_exactly_where_a_reference_frame_is_lost(container, settings, tmp_path):
    write(path := tmp_path / f"a.{container}", PANNING, options={"x264-params": f"keyint=30:{settings}"})
    with av.open(path) as file:
        stream = file.streams.video[0]
        packets = list(file.demux())

        def gaps(packets):
            finder = GapFinder(stream)
            return [number for number, packet in enumerate(packets) if finder.is_after_gap(packet)]

        assert not any(gaps(packets[start:]) for start in range(len(packets)))
        assert gaps(packets[:8] + packets[16:]) == [8]
        gaps([av.Packet(bytes(packet)[:5] + random.Random(0).randbytes(9)) for packet in packets])  # and doesn't raise
