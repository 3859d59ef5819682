import json
import random

import numpy as np
import pytest

from framesift.pipeline.decoding.passes import spans
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, Sampler
from framesift.schemas.clips import Span
from tests.videos import CODEC_OPTIONS, KINDS, footage, write_video

FOOTAGE = footage(1, 72)
NEEDS = {"shown": Need((0,), None)}


def every_frame(path, count, span=None, **options):
    return read_video(Footage(str(path), span), Sampler("uniform", count), NEEDS, **options)


def assert_clips_are_parts_of_the_whole(path, tries):
    count = read_video(Footage(str(path)), Sampler(), {}).points.frames
    whole, rng = every_frame(path, count), random.Random(path.name)
    times = [*whole.points.timestamp, np.inf]
    for budget in [2**30, 0] * tries:
        first = rng.randrange(count)
        last = rng.randrange(first + 1, min(first + 30, count) + 1)
        clip = every_frame(path, last - first, Span(times[first], times[last]), budget=budget)
        assert clip.points.frames == last - first, (path.name, first, last)
        assert np.array_equal(clip.pixels["shown"], whole.pixels["shown"][first:last]), (path.name, first, last)
        assert clip.points.timestamp == pytest.approx(times[first:last], abs=1e-3), (path.name, first, last)


@pytest.mark.parametrize("name", KINDS)
def test_a_clip_of_any_kind_of_file_is_that_part_of_the_whole(name, tmp_path):
    assert_clips_are_parts_of_the_whole(write_video(tmp_path / name, FOOTAGE, *KINDS[name]), 2)


def test_clips_of_the_awkward_videos(awkward):
    for name, expected in json.loads((awkward / "expected.json").read_text()).items():
        if expected["outcome"] == "ok" and "resolution" not in name:  # whose clips come in their own first size
            assert_clips_are_parts_of_the_whole(awkward / name, 1)


@pytest.mark.parametrize("name", ["open.mp4", "open.avi", "open.ts"])
def test_clips_of_open_groups_of_pictures(name, tmp_path, monkeypatch):
    monkeypatch.setitem(CODEC_OPTIONS, "libx264", {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"})
    assert_clips_are_parts_of_the_whole(write_video(tmp_path / name, FOOTAGE, gop=14), 6)


@pytest.mark.parametrize(
    "name",
    "packed_b_frames.avi open_gop_cut.mp4 open_gop_cut.mkv starts_between_keys.avi interlaced_wide.ts "
    "clean_aperture.mov".split(),
)
def test_clips_of_the_reported_videos(reported, name):
    assert_clips_are_parts_of_the_whole(reported / name, 2)


def test_a_clip_counts_only_the_damage_that_it_shows(reported):
    path = reported / "last_block.mpg"  # in frame 25 of 75, a key frame
    counts = [
        every_frame(path, 4, Span(*span)).points.patched_frames for span in ((0, 0.9), (0.5, 2), (1.2, 2), (2.2, 3))
    ]
    assert counts == [0, 1, 1, 0]
    assert every_frame(reported / "lost_frames.avi", 4, Span(1, 2)).points.patched_frames > 0


def test_clips_of_joined_recordings(tmp_path):
    parts = [write_video(tmp_path / f"{seed}.ts", footage(seed, 40, 48, 32)).read_bytes() for seed in range(2)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert_clips_are_parts_of_the_whole(tmp_path / "joined.ts", 3)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.avi", "h264.ts", "mpeg1.mpg", "h264.flv", "live.webm"])
def test_only_the_part_that_a_clip_needs_is_decoded(name, tmp_path, monkeypatch):
    path, decoded, checked_frames = write_video(tmp_path / name, FOOTAGE * 6, *KINDS[name]), [], spans.checked_frames
    monkeypatch.setattr(spans, "checked_frames", lambda *call: (decoded.append(f) or f for f in checked_frames(*call)))
    assert every_frame(path, 10, Span(15, 15.4)).points.frames == 10
    assert len(decoded) < len(FOOTAGE) * 2


def test_the_ends_of_a_clip(tmp_path):
    path = write_video(tmp_path / "four seconds.mp4", footage(0, 100))
    assert every_frame(path, 1, Span(3, 99)).points.frames == every_frame(path, 1, Span(3)).points.frames == 25
    assert every_frame(path, 2, Span(0.5, 0.6)).points.timestamp == pytest.approx([0.52, 0.56])
    assert every_frame(path, 1, Span(1.01, 1.02)).points.timestamp == pytest.approx([1])
    with pytest.raises(BadVideoError, match="starts at 4 s, but the video ends at 4 s"):
        every_frame(path, 1, Span(4, 5))


def test_only_the_files_end_makes_a_clip_shorter_than_its_range(awkward):
    """Questions go by that to tell whether a later end means the same frames."""
    path = awkward / "variable_rate.mp4"  # its first frames last 0.2 s each
    assert every_frame(path, 1, Span(0, 0.39)).points.duration == pytest.approx(0.39)
    assert every_frame(path, 1, Span(4, 60)).points.duration < 2
