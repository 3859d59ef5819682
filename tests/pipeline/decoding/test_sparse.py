"""Decoding only what the samples need gives what decoding everything does."""

import json
import random
from dataclasses import asdict, replace
from fractions import Fraction

import av
import numpy as np
import pytest

from framesift.pipeline.decoding import frames
from framesift.pipeline.decoding.corrections.versions import OutdatedError
from framesift.pipeline.decoding.passes import listing, scanning
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_stretch, read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, Sampler
from framesift.schemas.clips import Span
from tests import awkward_videos
from tests.pipeline.decoding.test_blemishes import halved
from tests.reported_inputs import write
from tests.videos import CODEC_OPTIONS, KINDS, footage, write_video

NEEDS = {"frame": Need((0,), 24), "clip": Need((-2, 0, 1), 16)}
FRAME = {"frame": NEEDS["frame"]}
UNIFORM, TWO_A_SECOND = Sampler("uniform", 3), Sampler("fps", fps=2)
FOOTAGE = footage(1, 72, 64, 48)
LISTED = (
    "h264.mp4 faststart.mp4 fragmented.mp4 dash.mp4 hevc.mov prores.mov mpeg4.3gp h264.mkv live.webm mjpeg.avi bgr.avi "
    "yuyv.avi h264.flv h264.ts h264.m2ts hevc.ts mpeg4.nut"
).split()


@pytest.fixture(autouse=True)
def _list_short_videos_too(monkeypatch):
    monkeypatch.setattr(listing, "FEWEST_FRAMES", 0)
    monkeypatch.setattr(listing, "PROOF", 6)


@pytest.fixture
def decoded(monkeypatch):
    """The frames that come out of decoders."""
    found, real = [], frames._decoded
    monkeypatch.setattr(frames, "_decoded", lambda *call: found.extend((some := real(*call)) or ()) or some)
    return found


def outcome(path, where, span=None, needs=NEEDS, **options):
    try:
        return read_video(Footage(str(path), span), where, needs, **options)
    except BadVideoError as error:
        return str(error)


def assert_same(ours, full, *why):
    if isinstance(ours, str) or isinstance(full, str):
        assert ours == full, why
    else:
        # Damage that no picture shows is counted only by a full pass.
        found = [(asdict(replace(each.points, patched_frames=0)), each.pixels) for each in (ours, full)]
        np.testing.assert_equal(*found, str(why))


def is_sparse_and_right(path, sampler, span=None, needs=NEEDS):
    full, sparse = (outcome(path, sampler, span, needs, is_thorough=thorough) for thorough in (True, False))
    assert_same(sparse, full, path.name, sampler, span)
    return not isinstance(sparse, str) and not len(sparse.fit)


@pytest.mark.parametrize("name", KINDS)
def test_any_kind_of_file_whole_and_in_part_and_cut(name, tmp_path):
    path, rng = write_video(tmp_path / name, FOOTAGE, *KINDS[name]), random.Random(name)
    assert is_sparse_and_right(path, TWO_A_SECOND) == (name in LISTED)
    is_sparse_and_right(path, UNIFORM, Span(start := rng.uniform(0, 1), start + rng.uniform(1, 2.5)))
    whole = path.read_bytes()
    for size in rng.sample(range(len(whole) // 2, len(whole)), 2) if name in LISTED else ():
        for filling in (b"", bytes(len(whole) - size)):
            path.write_bytes(whole[:size] + filling)
            is_sparse_and_right(path, Sampler("uniform", 1), needs=FRAME)


def test_the_awkward_videos(awkward):
    names = json.loads((awkward / "expected.json").read_text())
    sparse = {name for name in names if is_sparse_and_right(awkward / name, TWO_A_SECOND)}
    assert sparse >= {"h265_10bit.mp4", "vp9.webm", "variable_rate.mp4", "late_start.ts"}


def test_the_reported_videos(reported):
    paths = [path for path in (reported / "slides.mp4").parent.glob("*.*") if path.suffix[1:] not in "csv json txt"]
    assert sum(is_sparse_and_right(path, Sampler("fps", fps=3)) for path in paths) >= 12


def test_real_files(real_data):
    paths = [path for path in (real_data / "formats").glob("*/*") if path.stat().st_size < 2**20]
    paths += sorted((real_data / "videos/fight").glob("*.mp4"))[:3]
    assert sum(is_sparse_and_right(path, UNIFORM) for path in paths) >= 5


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        ("a.mp4", "libx264", "open-gop=1:bframes=3:b-adapt=0:scenecut=0"),
        ("a.ts", "libx264", "open-gop=1:bframes=3:b-adapt=0:scenecut=0"),
        ("a.mkv", "libx264", "bframes=16:b-adapt=0:ref=8"),
        ("a.mp4", "libx265", "open-gop=1:bframes=4:b-adapt=0"),
        ("a.mp4", "libx265", "temporal-layers=3:bframes=3:b-adapt=0"),
    ],
)
def test_any_frame_of_an_intricate_stream(name, codec, settings, tmp_path, monkeypatch):
    quiet = ":log-level=none:pools=none:frame-threads=1" * (codec == "libx265")
    monkeypatch.setitem(CODEC_OPTIONS, codec, {f"{codec[3:]}-params": settings + quiet})
    path = write_video(tmp_path / name, FOOTAGE, codec, gop=22)
    assert all(is_sparse_and_right(path, Sampler("stride", stride=stride), needs=FRAME) for stride in (1, 7, 21, 43))


def test_an_edit_list_that_starts_between_key_frames(tmp_path, monkeypatch):
    monkeypatch.setitem(awkward_videos.CODEC_OPTIONS, "libx264", {"g": "24"})
    awkward_videos.encode(path := tmp_path / "a.mp4", FOOTAGE, pts=range(-10, 62))
    assert is_sparse_and_right(path, Sampler("fps", fps=5))


def test_a_stream_that_is_refreshed_bit_by_bit_has_no_place_to_start(tmp_path, monkeypatch):
    monkeypatch.setitem(CODEC_OPTIONS, "libx264", {"x264-params": "intra-refresh=1"})
    assert not is_sparse_and_right(write_video(tmp_path / "a.mp4", FOOTAGE), UNIFORM)


def test_stamps_that_only_count_reordered_packets_are_not_believed(tmp_path):
    with av.open(write_video(tmp_path / "a.mp4", FOOTAGE)) as old, av.open(tmp_path / "b.mp4", "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for number, packet in enumerate(packet for packet in old.demux() if packet.size):
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 25), number, number
            new.mux(packet)
    assert not is_sparse_and_right(tmp_path / "b.mp4", UNIFORM)


def test_a_steady_mp4_is_listed_without_reading_all_of_it(tmp_path, monkeypatch):
    path, read, real = write_video(tmp_path / "a.mp4", FOOTAGE * 4), [], listing.packets_of
    monkeypatch.setattr(listing, "packets_of", lambda stream: (read.append(1) or packet for packet in real(stream)))
    assert is_sparse_and_right(path, TWO_A_SECOND)
    assert len(read) < 100


def test_little_is_decoded_for_a_sampler_or_for_given_points(tmp_path, decoded):
    write(path := tmp_path / "a.mp4", FOOTAGE * 8, options={"x264-params": "keyint=48:bframes=3:b-adapt=0:scenecut=0"})
    full = outcome(path, sampler := Sampler("uniform", 4), needs=FRAME, is_thorough=True)
    for where in (sampler, full.points):
        decoded.clear()
        assert_same(outcome(path, where, needs=FRAME), full)
        assert len(decoded) < 4 * 24 * 0.7  # each point is 24 frames from its key frame, so seeking alone won't do
    assert is_sparse_and_right(path, TWO_A_SECOND, Span(9.3, 17.1))


@pytest.mark.parametrize("codec", ["libx264", "mpeg4", "mjpeg"])
def test_damage_is_counted_unless_it_leaves_the_pictures_untouched(codec, tmp_path):
    clean = outcome(halved(tmp_path / "clean.mov", codec, ()), Sampler("hcrn", 2), needs=FRAME)
    counted = 0
    for packet in range(10, 17):
        path = halved(tmp_path / f"{packet}.mov", codec, [packet])
        for where in (Sampler("hcrn", 2), clean.points):
            try:
                reading = outcome(path, where, needs=FRAME)
            except OutdatedError:  # a frame is lost, so the points must be placed again
                continue
            counted += reading.points.patched_frames > 0
            assert reading.points.patched_frames or np.array_equal(reading.pixels["frame"], clean.pixels["frame"])
    assert 0 < counted < 14


@pytest.mark.parametrize("name", ["h264.mp4", "h264.avi", "h264.ts", "vp8.webm", "raw.h264", "palette.gif"])
def test_pieces_make_up_the_whole_and_little_is_decoded_twice(name, tmp_path, decoded):
    path, sampler = write_video(tmp_path / name, FOOTAGE * 3, *KINDS[name], gop=36), Sampler("stride", stride=2)
    needs = NEEDS | {"spread": Need((0, 1, 2), 8, spread=True)}
    whole = outcome(path, sampler, needs=needs, is_thorough=True)
    for where in (sampler, whole.points):
        decoded.clear()
        stretches = outcome(path, where, needs=needs, piece=4).stretches
        pieces = [pixels for stretch in stretches for pixels in read_stretch(stretch)]
        np.testing.assert_equal({name: np.concatenate([each[name] for each in pieces]) for name in needs}, whole.pixels)
        assert max(len(each["clip"]) for each in pieces) == 4
        assert len(decoded) < 216 * (1.4 if name in LISTED else 2.4)
        assert len(stretches) > 4 or name in ("raw.h264", "palette.gif") or (where != sampler and name not in LISTED)


def test_a_long_timeline_of_unknown_length_does_not_fill_the_budget(tmp_path, monkeypatch):
    path, held, drop = write_video(tmp_path / "raw.h264", FOOTAGE * 3), [], scanning.Scan.drop_frames
    monkeypatch.setattr(scanning, "BURST_BYTES", 0)
    monkeypatch.setattr(scanning.Scan, "drop_frames", lambda scan: held.append(len(scan.kept or ())) or drop(scan))
    assert outcome(path, Sampler("fps", fps=5), piece=2).stretches
    assert 0 < max(held) < 50
