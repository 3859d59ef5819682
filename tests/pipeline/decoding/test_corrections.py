"""Pictures as a player shows them, judged against the scenes that the files were made from."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, Sampler
from tests import awkward_videos
from tests.pipeline.decoding.test_any_video import PAPER, error, read, shown
from tests.reported_inputs import backdrop, copy_from, describe, steady, with_square, write

HCRN = {"shown": Need((0,), 96, "hcrn")}
PQ, HLG = 16, 18
BT2020 = np.array([0.2627, 0.6780, 0.0593])
WIDEN = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
INTERLACED = {"flags": "+ildct+ilme", "qmin": "2", "qmax": "3", "g": "4"}


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    scene = nits / 1000 * (nits @ BT2020 / 1000)[..., None] ** (-0.2 / 1.2)
    return np.where(scene <= 1 / 12, (3 * scene) ** 0.5, 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


def nits_of(picture):
    return 203 * (picture / 255) ** 2.4 @ WIDEN.T


def ycbcr(rgb, shares=BT2020):
    luma = rgb @ shares
    return luma, (rgb[..., 2] - luma) / (2 - 2 * shares[2]), (rgb[..., 0] - luma) / (2 - 2 * shares[0])


def ycgco(picture):
    red, green, blue = picture.transpose(2, 0, 1) / 255
    return (red + 2 * green + blue) / 4, (2 * green - red - blue) / 4, (red - blue) / 2


def constant_luminance(picture):
    rgb = picture / 255
    light = np.where(rgb < 0.081, rgb / 4.5, ((rgb + 0.099) / 1.099) ** (1 / 0.45)) @ BT2020
    luma = np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    blue, red = rgb[..., 2] - luma, rgb[..., 0] - luma
    return luma, blue / np.where(blue <= 0, 1.9404, 1.5816), red / np.where(red <= 0, 1.7184, 0.9936)


def ictcp(picture):
    lms = pq(
        nits_of(picture) @ np.array([[0.4121, 0.5239, 0.064], [0.1667, 0.7205, 0.1128], [0.0242, 0.0754, 0.9004]]).T
    )
    return (lms @ np.array([[0.5, 0.5, 0], [1.6138, -3.3235, 1.7097], [4.3782, -4.2456, -0.1326]]).T).transpose(2, 0, 1)


def write_planes(path, planes, matrix, curve=1, primaries=9):
    """Two lossless 10-bit frames, from luma between 0 and 1 and two colour differences around 0."""
    codes = np.array([64 + 876 * planes[0], 512 + 896 * planes[1], 512 + 896 * planes[2]]).round().astype("<u2")
    frames = [av.VideoFrame(*codes.shape[:0:-1], "yuv444p10le") for _ in range(2)]
    for frame in frames:
        frame.colorspace, frame.color_range = matrix, 1
        for plane, values in zip(frame.planes, codes, strict=True):
            plane.update(np.pad(values, ((0, 0), (0, plane.line_size // 2 - plane.width))).tobytes())
    tags = {"colorspace": matrix, "color_trc": curve, "color_primaries": primaries, "color_range": 1}
    write(path, frames, pixels="yuv444p10le", options={"qp": "0", "preset": "ultrafast"}, **tags)
    return path


def woven(fields):
    frames = [top.copy() for top in fields[::2]]
    for frame, bottom in zip(frames, fields[1::2], strict=True):
        frame[1::2] = bottom[1::2]
    return frames


def assert_every_way_agrees(path):
    one_pass = read(path, PAPER)
    for other in (read(path, PAPER, budget=0), read_video(Footage(str(path)), one_pass.points, PAPER)):
        assert all(np.array_equal(other.pixels[name], one_pass.pixels[name]) for name in PAPER)


def test_a_phones_hdr_looks_like_the_same_scene_in_sdr(reported):
    hdr, sdr = (read(reported / name) for name in ("hdr_hlg.mov", "hdr_reference.mp4"))
    scene = [steady(20)[point] for point in hdr.points.frame_index]
    assert np.abs(hdr.points.frame_index - sdr.points.frame_index).max() <= 1
    assert error(shown(hdr), scene) < 2.5 and error(shown(read(reported / "hdr_hlg.mov", HCRN)), scene) < 3
    left = hdr.points.frame_index[0] * 136 // 20
    assert shown(hdr)[0, 56:68, left + 6 : left + 18].mean((0, 1)) == pytest.approx((230, 30, 30), abs=6)
    assert_every_way_agrees(reported / "hdr_hlg.mov")


@pytest.mark.parametrize(
    ("coded", "tags"),
    [
        pytest.param(lambda picture: ycbcr(pq(nits_of(picture))), (9, PQ), id="PQ"),
        pytest.param(lambda picture: ycbcr(hlg(nits_of(picture))), (9, HLG), id="HLG"),
        pytest.param(lambda picture: ycbcr(pq(203 * (picture / 255) ** 2.4)), (9, PQ, 1), id="PQ in BT.709"),
        pytest.param(ictcp, (14, PQ), id="ICtCp"),
        pytest.param(ycgco, (8, 1, 1), id="YCgCo"),
        pytest.param(constant_luminance, (10,), id="constant luminance"),
        pytest.param(lambda picture: ycbcr(picture / 255), (12,), id="from the primaries"),
    ],
)
def test_colours_come_back_however_they_were_coded(coded, tags, tmp_path):
    scene = with_square(backdrop(), 40)
    pictures = shown(read(write_planes(tmp_path / "a.mkv", coded(scene), *tags)))
    assert error(pictures, [scene]) < 1
    assert pictures[0, 60, 50] == pytest.approx((230, 30, 30), abs=4)


@pytest.mark.parametrize(("curve", "tag"), [(pq, PQ), (hlg, HLG)])
def test_highlights_keep_their_order_and_their_hue(curve, tag, tmp_path):
    greys = np.outer([100, 203, 300, 500, 1000], [1, 1, 1])
    patches = np.array([*greys, WIDEN @ (800, 300, 60)])[None].repeat(16, 0).repeat(16, 1)
    *greys, orange = shown(read(write_planes(tmp_path / "a.mkv", ycbcr(curve(patches)), 9, tag)))[0, 8, 8::16].tolist()
    assert np.ptp(greys, 1).max() <= 1 and (np.diff(greys, axis=0) > 0).all() and greys[1][0] > 235
    assert np.array(orange) / orange[0] == pytest.approx(np.array([1, 3 / 8, 0.075]) ** (1 / 2.4), abs=0.02)


def test_colours_that_cannot_be_converted_are_rejected_by_name(tmp_path):
    with pytest.raises(BadVideoError, match="Y'D'zD'x.*BT.709"):
        read(write_planes(tmp_path / "a.mkv", ycgco(backdrop()), 11), {})
    for profile, layer_below in ((8, 4), (5, 0)):
        write(path := tmp_path / f"{profile}.mov", steady(2))
        describe(path, b"dvcC", struct.pack(">BBHB19x", 1, 0, profile << 9 | 5, layer_below << 4))
    assert read(tmp_path / "8.mov").points.frames == 2
    with pytest.raises(BadVideoError, match="Dolby Vision"):
        read(tmp_path / "5.mov")


def test_wide_interlaced_video_keeps_its_frames_and_its_shape(reported):
    reading = read(reported / "interlaced_wide.ts")
    assert reading.points.frames == 11 and shown(reading).shape == (8, 128, 228, 3)
    for picture, point in zip(shown(reading), reading.points.frame_index, strict=True):
        assert error([picture], [with_square(backdrop(), 12 * point)]) < 3.5


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "mpeg2video"), ("a.mp4", "libx264")])
def test_a_moving_edge_is_not_combed(name, codec, tmp_path):
    fields = [np.full((288, 96, 3), 28, np.uint8) for _ in range(12)]
    for number, field in enumerate(fields):
        field[:, : 8 * number] = 226
    write(path := tmp_path / name, woven(fields), codec, options=INTERLACED)
    for need in (Need((0,), None), Need((0,), 112), Need((0,), 224, "hcrn")):
        reading = read(path, {"shown": need})
        assert reading.points.frames == 6
        assert np.abs(np.diff(shown(reading).astype(int), axis=1)).max() < 20  # combing gives 198
        edges = (shown(reading)[:, 0, :, 0] > 127).mean(1) * 96
        assert edges == pytest.approx(16 * reading.points.frame_index, abs=1)  # where the first field has it
    assert_every_way_agrees(path)


def test_only_the_interlaced_part_of_a_broadcast_loses_a_field(tmp_path):
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[::2] = 200
    write(tmp_path / "0.ts", [stripes] * 8, "mpeg2video", options=INTERLACED | {"flags": "0"})
    write(tmp_path / "1.ts", [stripes] * 8, "mpeg2video", options=INTERLACED)
    (path := tmp_path / "joined.ts").write_bytes(b"".join((tmp_path / f"{n}.ts").read_bytes() for n in (0, 1)))
    pictures = shown(read_video(Footage(str(path)), Sampler("uniform"), {"shown": Need((0,), None)}))
    assert error(pictures[:3], [stripes]) < 3 and error(pictures[5:], [np.full_like(stripes, 200)]) < 3


def test_the_clean_aperture_hides_the_padding(reported):
    reading = read(reported / "clean_aperture.mov")
    assert shown(reading).shape == (8, 96, 160, 3)
    assert error(shown(reading), [steady(20)[point][16:-16] for point in reading.points.frame_index]) < 3.5


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p10le"])
def test_a_crop_at_odd_pixels_keeps_the_colours_in_place(pixels, tmp_path):
    write(path := tmp_path / "a.mov", [np.pad(backdrop(), ((1, 3), (3, 5), (0, 0)), "edge")], pixels=pixels)
    describe(path, b"clap", struct.pack(">8i", 160, 1, 128, 1, -1, 1, -1, 1))
    assert error(shown(read(path)), [backdrop()]) < 2.5


@pytest.mark.parametrize(("container", "angle", "aspect"), [("mov", 90, 1), ("mkv", 0, 2), ("mkv", 270, 2)])
def test_what_is_cropped_is_neither_shown_nor_salient(container, angle, aspect, tmp_path):
    scene = [awkward_videos.scene(number) for number in range(24, 56)]
    stored = [np.rot90(picture, -angle // 90)[:, ::aspect] for picture in scene]
    height, width = stored[0].shape[:2]
    # The margins flash while the scene stands still.
    padded = [np.pad(p, ((4, 28), (22, 10), (0, 0)), constant_values=255 * (n in (1, 3))) for n, p in enumerate(stored)]
    for name, pictures in (("plain.mov", stored), ("padded.mov", padded)):
        awkward_videos.encode(tmp_path / name, pictures, rotation=angle, sar=Fraction(aspect))
    describe(tmp_path / "padded.mov", b"clap", struct.pack(">8i", width, 1, height, 1, 6, 1, -12, 1))
    copy_from(tmp_path / "padded.mov", path := tmp_path / f"cropped.{container}", lambda packets: 0)

    reading, plain = read(path), read(tmp_path / "plain.mov")
    points = reading.points.frame_index
    assert np.abs(points - plain.points.frame_index).max() <= 1
    assert shown(reading).shape == (8, 96, 128, 3)
    assert error(shown(reading), [scene[point] for point in points]) < 6
    assert error(shown(read(path, HCRN)), [scene[point] for point in points]) < 7
    assert_every_way_agrees(path)
