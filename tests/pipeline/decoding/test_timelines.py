"""Where a timeline's samples fall. The reference for `fps` is FFmpeg's filter itself."""

import random
from contextlib import suppress

import av
import numpy as np
import pytest
from hypothesis import given, strategies as st

from framesift.pipeline.decoding import samplers
from framesift.pipeline.decoding.passes import scanning
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import BadVideoError, Sampler
from framesift.schemas.clips import Span
from tests.awkward_videos import encode
from tests.videos import footage

RATES = (1, 0.5, 2, 0.3, 1 / 3, 7.5, 12.5, 25, 29.97, 60)
WINDOW = Need(tuple(range(-8, 8)), 8)


def numbered(path, count, **options):
    """Frame n is the grey n."""
    encode(path, [np.full((16, 16, 3), n, np.uint8) for n in range(count)], "ffv1", "bgr0", **options)
    return path


def by_ffmpeg(path, fps):
    """As `ffmpeg -i PATH -vf fps=F`, which starts a file's clock at 0."""
    with av.open(path) as file:
        graph, frames = av.filter.Graph(), list(file.decode(video=0))
        source = graph.add_buffer(template=file.streams.video[0])
        graph.link_nodes(source, graph.add("fps", f"fps={fps}"), graph.add("buffersink")).configure()
        origin = round(file.start_time / av.time_base / file.streams.video[0].time_base)
        for frame in frames:
            frame.pts -= origin
            graph.push(frame)
        graph.push(None)
        picked = []
        with suppress(av.EOFError):
            while True:
                picked.append(graph.pull().to_ndarray(format="rgb24").tobytes())
    return picked, [frame.to_ndarray(format="rgb24").tobytes() for frame in frames]


def points_of(path, sampler, needs=None, span=None):
    return read_video(Footage(str(path), span), sampler, needs or {}).points


def assert_as_ffmpeg(path, rates=RATES):
    for fps in rates:
        picked, every = by_ffmpeg(path, fps)
        ours = points_of(path, Sampler("fps", fps=fps)).frame_index
        assert [every[number] for number in ours] == (picked or every[-1:]), (path.name, fps)


@pytest.mark.parametrize("count", [1, 2, 12, 13, 37, 38, 150])
@pytest.mark.parametrize("container", ["mkv", "avi"])
def test_fps_at_a_steady_rate(container, count, tmp_path):
    assert_as_ffmpeg(numbered(tmp_path / f"a.{container}", count))


@pytest.mark.parametrize("seed", range(4))
def test_fps_at_a_variable_rate_and_from_a_late_start(seed, tmp_path):
    rng = random.Random(seed)
    stamps = rng.choice([0, 7, 263]) + np.cumsum(rng.choices([1, 1, 1, 2, 5, 60], k=rng.choice([20, 140])))
    pictures = [rng.randbytes(16 * 16 * 3) for _ in stamps]
    pictures = [np.frombuffer(data, np.uint8).reshape(16, 16, 3) for data in pictures]
    encode(path := tmp_path / f"a.{['mp4', 'mkv'][seed % 2]}", pictures, pts=stamps.tolist())
    assert_as_ffmpeg(path, RATES[:6])


@pytest.mark.parametrize("first", [3, 34])
def test_fps_goes_by_the_files_clock_where_the_sound_begins_earlier(first, tmp_path):
    encode(path := tmp_path / "a.mov", footage(0, 60, 16, 16), pts=range(first, first + 60), audio=True)
    assert_as_ffmpeg(path, RATES[:6])
    assert points_of(path, Sampler("fps", fps=1)).frame_index[0] == (12 - first) % 25


def test_fps_on_awkward_videos(awkward):
    for name in ("variable_rate.mp4", "late_start.ts", "edit_list.mp4", "transparent.gif", "live.webm"):
        assert_as_ffmpeg(awkward / name, (1, 2.5, 30))


@pytest.mark.parametrize(("first", "last"), [(0, 63), (7, 70), (30, 200), (111, 113), (40, 250)])
def test_a_clips_timeline_is_that_of_a_file_of_its_frames(first, last, tmp_path):
    whole, part = numbered(tmp_path / "whole.mkv", 250), numbered(tmp_path / "part.mkv", last - first)
    for sampler in (Sampler("fps", fps=1), Sampler("fps", fps=3.3), Sampler("stride", stride=9)):
        clip = points_of(whole, sampler, {"": WINDOW}, Span(max(first - 0.5, 0) / 25, (last - 0.5) / 25))
        assert clip.frame_index.tolist() == points_of(part, sampler, {"": WINDOW}).frame_index.tolist()
        assert clip.timestamp == pytest.approx((first + clip.frame_index) / 25)


def greys(path, sampler, **needs):
    pixels = read_video(Footage(str(path)), sampler, needs).pixels
    return {name: values[:, :, 0, 0, 0].tolist() for name, values in pixels.items()}


def test_stride_steps_whole_windows_from_the_first_frame(tmp_path):
    path, sampler = numbered(tmp_path / "a.mkv", 43), Sampler("stride", stride=4)
    starts = range(0, 43 - 15, 4)
    assert greys(path, sampler, clip=WINDOW, frame=Need((0,), 8)) == {
        "clip": [list(range(start, start + 16)) for start in starts],
        "frame": [[start + 8] for start in starts],
    }
    assert greys(path, sampler, frame=Need((0,), 8))["frame"] == [[number] for number in range(0, 43, 4)]
    spaced = greys(path, sampler, clip=Need(tuple(range(-16, 16, 2)), 8))["clip"]
    assert spaced == [list(range(start, start + 31, 2)) for start in (0, 4, 8, 12)]


@pytest.mark.parametrize("count", [1, 9, 15, 16])
def test_a_video_no_longer_than_a_window_has_one_sample_with_all_its_frames(count, tmp_path):
    (clip,) = greys(numbered(tmp_path / "a.mkv", count), Sampler("stride", stride=4), clip=WINDOW)["clip"]
    assert set(clip) == set(range(count))


def test_spread_clips_cover_their_share(tmp_path):
    path, spread = numbered(tmp_path / "a.mkv", 48), Need((0, 1, 2, 3), 8, spread=True)
    assert greys(path, Sampler("uniform", 1), clip=spread)["clip"] == [[6, 18, 30, 42]]
    for sampler in (Sampler("uniform", 3), Sampler("stride", stride=16)):
        assert greys(path, sampler, clip=spread)["clip"] == np.arange(2, 48, 4).reshape(3, 4).tolist()


@given(st.lists(st.integers(0, 99), min_size=1, max_size=20).map(sorted).map(np.array), st.integers(1, 9))
def test_spread_frames_run_forward_inside_the_video(points, count):
    clips = samplers.frames_across(points, count, 100)
    assert clips.shape == (len(points), count) and clips.min() >= 0 and clips.max() < 100
    assert (np.diff(clips.ravel()) >= 0).all()


def test_too_many_samples_are_refused_before_they_are_made(tmp_path, monkeypatch):
    years_apart = numbered(tmp_path / "a.mkv", 2, pts=[0, 10**10])
    with pytest.raises(BadVideoError, match="more than 1,000,000 samples"):
        points_of(years_apart, Sampler("fps", fps=1000))
    monkeypatch.setattr(samplers, "MAX_TIMELINE", 40)
    path = numbered(tmp_path / "b.mkv", 100)
    assert len(points_of(path, Sampler("fps", fps=10)).frame_index) == 40
    with pytest.raises(BadVideoError, match="take fewer"):
        points_of(path, Sampler("stride", stride=2))
    monkeypatch.delattr(scanning, "begin_outline")  # where the header tells, nothing is decoded
    with pytest.raises(BadVideoError, match="take fewer"):
        points_of(path, Sampler("fps", fps=11))
