import csv
import json
import random
import socket
import struct

import av
import numpy as np
import pytest
from PIL import Image

from framesift.pipeline.decoding import frames
from framesift.pipeline.decoding.passes import scanning, seeking
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, Sampler
from tests import awkward_videos
from tests.videos import CODEC_OPTIONS, KINDS, footage, write_video

SHOWN = {"shown": Need((0,), None)}
PAPER = {"appearance": Need((0,), 48), "motion": Need(tuple(range(-8, 8)), 32)}
FOOTAGE = footage(1, 60, 160, 96)


def read(path, needs=SHOWN, **options):
    return read_video(Footage(str(path)), Sampler(), needs, **options)


def shown(reading):
    return reading.pixels["shown"][:, 0].transpose(0, 2, 3, 1)


def error(pictures, originals):
    size = originals[0].shape[1::-1]
    resized = [np.array(Image.fromarray(picture).resize(size), float) for picture in pictures]
    return np.abs(np.array(resized) - np.array(originals)).mean()


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("kind") / request.param, FOOTAGE, *KINDS[request.param])


def test_the_awkward_videos(awkward):
    reference = read(awkward / "reference.mkv").points.frame_index
    assert reference.tolist() == [25, 31, 34, 37, 40, 43, 46, 52]
    for name, expected in json.loads((awkward / "expected.json").read_text()).items():
        if expected["outcome"] == "reject":
            with pytest.raises(BadVideoError):
                read(awkward / name)
            continue
        reading = read(awkward / name)
        assert reading.points.frames == expected["frames"], name
        if expected["same_scene"]:
            points, pictures = reading.points.frame_index, shown(reading)
            assert np.abs(points - reference).max() <= (5 if "resolution" in name else 3), name
            assert pictures.shape[2] / pictures.shape[1] == pytest.approx(4 / 3, abs=0.01), name
            assert error(pictures, [awkward_videos.scene(point) for point in points]) < 4.5, (
                name
            )  # a range error gives 9


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("empty.mp4", "empty"),
        ("html_page.mp4", "web page"),
        ("lfs_pointer.mp4", "git lfs pull"),
        ("audio_with_cover.mp4", "no video stream"),
        ("no_moov.mp4", "never finished"),
        ("half.mkv", "cut short"),
        ("playlist.mp4", "playlist"),
    ],
)
def test_a_reason_says_what_to_do(awkward, name, words):
    with pytest.raises(BadVideoError, match=words):
        read(awkward / name)


def test_times_count_from_the_first_frame(awkward):
    for name in ("late_start.ts", "raw.h264", "edit_list.mp4", "variable_rate.mp4"):
        points = read(awkward / name).points
        ticks = points.frame_index + 4 * np.minimum(points.frame_index, 16) * (name == "variable_rate.mp4")
        assert points.timestamp == pytest.approx(ticks / 25), name


def test_transparent_pixels_are_white(awkward):
    assert (shown(read(awkward / "transparent.gif"))[:, 0, -1] == 255).all()


def test_other_decoders_test_files(real_data):
    with (real_data / "formats/PROBE.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            path = real_data / "formats" / row["file"]
            if not row["frames_decoded"]:
                with pytest.raises(BadVideoError, match="no video stream"):
                    read(path)
                continue
            reading, size = read(path), (int(row["height"]), int(row["width"]))
            assert reading.points.frames == int(row["frames_decoded"]), path
            assert shown(reading).shape[1:3] == (size[::-1] if int(row["rotation"]) % 180 else size), path
            assert (np.diff(reading.points.timestamp) >= 0).all(), path


def test_a_whole_file_of_any_kind_is_read(kind):
    reading = read(kind)
    assert reading.points.frames == 60
    assert reading.points.timestamp == pytest.approx(reading.points.frame_index / 25)
    tolerance = 20 if kind.suffix == ".gif" else 3  # its palette has 3 bits a colour
    assert error(shown(reading), [FOOTAGE[point] for point in reading.points.frame_index]) < tolerance


def test_a_cut_file_of_any_kind_is_rejected(kind):
    whole, cut = kind.read_bytes(), kind.with_name(f"cut{kind.suffix}")
    missed = 0
    for size in random.Random(0).sample(range(1, len(whole) - 16), 12):
        cut.write_bytes(whole[:size])
        try:
            read(cut, {})
            missed += 1
        except BadVideoError:
            pass
    # These have no lengths to check, so a cut at the very end of a frame leaves a valid, shorter video.
    assert missed <= (2 if kind.stem == "raw" or kind.suffix in (".rm", ".nut") else 0)


@pytest.mark.parametrize("name", ["faststart.mp4", "h264.mkv", "h264.avi", "h264.flv", "vp8.ogv", "mpeg2.mxf"])
def test_a_cut_exactly_between_packets_is_rejected(name, tmp_path):
    path = write_video(tmp_path / name, FOOTAGE, *KINDS[name])
    with av.open(path) as container:
        packet = [packet for packet in container.demux() if packet.pos][-20]
    path.write_bytes(path.read_bytes()[: packet.pos])
    with pytest.raises(BadVideoError, match="cut short"):
        read(path)


def test_an_unfinished_download_of_full_size_is_rejected(kind):
    whole, unfinished = kind.read_bytes(), kind.with_name(f"unfinished{kind.suffix}")
    for share in (0.5, 0.8):
        unfinished.write_bytes(whole[: int(len(whole) * share)].ljust(len(whole), b"\0"))
        with pytest.raises(BadVideoError):
            read(unfinished, {})


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.avi", "palette.gif", "wmv2.wmv", "h264.flv"])
@pytest.mark.parametrize("tail", [bytes(300), b"a phone's own trailer, with its own format SEFT"])
def test_data_after_a_whole_file_does_no_harm(name, tail, tmp_path):
    path = write_video(tmp_path / name, FOOTAGE, *KINDS[name])
    path.write_bytes(path.read_bytes() + tail)
    assert read(path).points.frames == 60


@pytest.mark.parametrize("name", ["h264.ts", "fragmented.mp4"])
def test_a_newline_after_a_stream_is_not_a_cut(name, tmp_path):
    path = write_video(tmp_path / name, FOOTAGE, *KINDS[name])
    path.write_bytes(path.read_bytes() + b"\n")
    assert read(path).points.frames == 60


@pytest.mark.parametrize("matrix", ["ycgco", "bt2020c", "ictcp"])
def test_a_rare_colour_matrix_is_no_reason_to_fail(matrix, tmp_path, monkeypatch):
    monkeypatch.setitem(CODEC_OPTIONS, "libx264", {"colorspace": matrix})
    assert read(write_video(tmp_path / "a.mkv", FOOTAGE), PAPER).points.frames == 60


def test_joined_transport_streams_are_whole_and_their_time_runs_on(tmp_path):
    path = write_video(tmp_path / "joined.ts", FOOTAGE)
    path.write_bytes(path.read_bytes() * 2)
    points = read(path).points
    assert points.frames == 120
    assert points.timestamp == pytest.approx(points.frame_index / 25)


def test_a_capture_that_starts_between_key_frames_is_read_from_the_next(tmp_path):
    path = write_video(tmp_path / "capture.ts", FOOTAGE)
    path.write_bytes(path.read_bytes()[188 * 12 :])
    assert read(path).points.frames == 48


def test_a_patched_up_picture_is_counted_and_not_picked(tmp_path):
    path = write_video(tmp_path / "damaged.mp4", FOOTAGE)
    with av.open(path) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][2]
    data = bytearray(path.read_bytes())
    data[key.pos + 100 : key.pos + 400] = random.Random(0).randbytes(300)
    path.write_bytes(data)
    reading = read(path)
    assert reading.points.patched_frames == 1
    assert error(shown(reading), [FOOTAGE[point] for point in reading.points.frame_index]) < 3


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("angle", [0, 90, 180, 270])
@pytest.mark.parametrize("container", ["mov", "mkv"])
def test_all_eight_orientations(container, angle, mirror, tmp_path):
    upright = awkward_videos.scene(0)
    stored = np.rot90(upright[:, ::-1] if mirror else upright, -angle // 90)
    awkward_videos.encode(tmp_path / f"a.{container}", [stored] * 2, rotation=angle, mirror=mirror)
    assert error(shown(read(tmp_path / f"a.{container}")), [upright] * 8) < 4


def test_two_passes_give_what_one_does(kind, monkeypatch):
    one_pass = read(kind, PAPER)
    if kind.name not in ("raw.h264", "raw.hevc"):  # which can't seek
        monkeypatch.delattr(seeking, "open_frames")
    monkeypatch.setattr(scanning, "claimed_frames", lambda stream: 0)  # so that it starts out keeping them
    two_passes = read(kind, PAPER, budget=300_000)
    monkeypatch.undo()
    given_points = read_video(Footage(str(kind)), one_pass.points, PAPER)
    for other in (two_passes, given_points):
        assert np.array_equal(other.points.timestamp, one_pass.points.timestamp)
        assert all(np.array_equal(other.pixels[name], one_pass.pixels[name]) for name in PAPER)


def test_two_passes_agree_on_the_awkward_videos(awkward):
    for name, expected in json.loads((awkward / "expected.json").read_text()).items():
        if expected["outcome"] == "ok":
            one, two = (read(awkward / name, PAPER, budget=budget).pixels for budget in (2**30, 0))
            assert all(np.array_equal(one[stream], two[stream]) for stream in PAPER), name


def test_a_long_video_is_not_held_and_its_second_pass_is_short(tmp_path):
    path = Footage(str(write_video(tmp_path / "long.mp4", footage(0, 1500, 48, 32))))
    scan, decoded = scanning.scan_video(path, 100_000, lambda: None), []
    assert scan.kept is None
    picked = list(seeking.chosen_frames(path, scan.outline, [5, 700, 701, 1499], lambda: decoded.append(1)))
    assert [round(frame.time * 25) for _, frame in picked] == [5, 700, 701, 1499]
    assert len(decoded) < 50


def test_huge_pictures_are_refused_from_the_header(tmp_path):
    path = write_video(tmp_path / "huge.gif", FOOTAGE[:2], "gif", "rgb8")
    data = bytearray(path.read_bytes())
    struct.pack_into("<HH", data, 6, 9000, 9000)
    path.write_bytes(data)
    with pytest.raises(BadVideoError, match="9000×9000, above the limit"):
        read(path)


def test_the_limit_on_length_goes_by_real_frames(awkward, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAMES", 100)
    assert read(awkward / "count_too_high.avi").points.frames == 64
    monkeypatch.setattr(frames, "MAX_FRAMES", 50)
    with pytest.raises(BadVideoError, match="split it"):
        read(awkward / "live.webm")
    monkeypatch.delattr(scanning, "begin_outline")  # where the header tells, nothing is decoded
    with pytest.raises(BadVideoError, match="split it"):
        read(awkward / "h264_bframes.mp4")


def test_a_file_never_makes_the_decoder_open_anything_else(tmp_path):
    write_video(tmp_path / "neighbour.ts", FOOTAGE)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("neighbour.ts", f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\n{target}\n#EXT-X-ENDLIST\n"
            for name, text in {"a.mp4": f"ffconcat version 1.0\nfile {target}\n", "b.m3u8": hls, "c.avi": hls}.items():
                (tmp_path / name).write_text(text)
                with pytest.raises(BadVideoError, match="playlist"):
                    read(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()
