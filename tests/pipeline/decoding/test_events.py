"""The `events` sampler, on videos where it is known what happens and when."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from framesift.pipeline import sample_video
from framesift.pipeline.decoding.events import event_differences
from framesift.pipeline.decoding.passes import scanning
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.decoding.samplers import sample_points
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import Sampler
from tests.videos import CODEC_OPTIONS, footage, write_video

EVENTS, FRAMES, EVENT = Sampler("events"), 240, range(120, 151)
EVEN = np.arange(15, FRAMES, 30)
SCENES = np.array([footage(seed, frames=1)[0][..., 1] for seed in range(9)], np.float32)
TIME = np.arange(FRAMES)[:, None, None]
LAMP = np.exp(-((np.mgrid[:64, :96] - 30) ** 2).sum(0) / 700)


def with_square(video, moves=True):
    video = np.broadcast_to(video, (FRAMES, 64, 96)).copy()
    for number, frame in enumerate(video):
        left = 8 + 2 * moves * (np.clip(number, EVENT[0], EVENT[-1]) - EVENT[0])
        frame[20:32, left : left + 12] = 20
    return video


def points(video, sampler=EVENTS):
    return sample_points(event_differences(np.clip(video, 0, 255).astype(np.uint8)), sampler)


def on_event(picked, event=EVENT):
    return sum(event[0] - 2 <= frame <= event[-1] + 2 for frame in picked)


def ends(frames):
    return np.clip(np.minimum(TIME, FRAMES - 1 - TIME) / frames, 0, 1)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


LIGHTING = {
    "black frames at both ends": lambda video: video * ((TIME > 14) & (TIME < FRAMES - 1)),
    "fades": lambda video: video * ends(10),
    "slow fades to white": lambda video: 255 - (255 - video) * ends(50),
    "fades between bars": lambda video: np.pad(255 - (255 - video) * ends(8), ((0, 0), (24, 24), (8, 8))),
    "white flashes": lambda video: video + 255 * (TIME % 23 == 5),
    "flashes that die away": lambda video: video * (1 + 3 * 0.6 ** (TIME % 55)),
    "flashes on one side": lambda video: video + 200 * LAMP * np.isin(TIME, (20, 28, 36, 200)),
    "a strobe that clips": lambda video: video * (1 + (TIME < 80) * (TIME % 4 == 0)),
    "exposure that clips": lambda video: video * (1 + np.clip((TIME - 30) / 20, 0, 1)),
    "a drifting tone curve": lambda video: 255 * (video / 255) ** (1 + np.sin(TIME / 6) / 2),
    "flicker": lambda video: video * (1 + noise(FRAMES, 1, 1) / 20),
    "grain": lambda video: video + 4 * noise(FRAMES, 64, 96),
    "repeated frames": lambda video: video[::5].repeat(5, 0),
}


@pytest.mark.parametrize("spoil", LIGHTING.values(), ids=LIGHTING)
def test_light_and_noise_draw_no_points(spoil):
    assert on_event(points(spoil(with_square(SCENES[0])))) >= 5
    assert np.abs(points(spoil(with_square(SCENES[0], moves=False))) - EVEN).max() < 15


EDITS = {
    "one cut": SCENES[(TIME.ravel() > 30).astype(int)],
    "eight cuts": SCENES[TIME.ravel() // 27],
    "a quick montage": SCENES[np.minimum(TIME.ravel() // 10, 7)],
    "a quick dissolve": SCENES[0] + (SCENES[1] - SCENES[0]) * np.clip((TIME - 40) / 8, 0, 1),
    "a slow dissolve": SCENES[0] + (SCENES[1] - SCENES[0]) * np.clip((TIME - 40) / 40, 0, 1),
}


@pytest.mark.parametrize("ground", EDITS.values(), ids=EDITS)
def test_edits_leave_the_points_to_the_event(ground):
    assert on_event(points(with_square(ground))) >= 5


def test_coarse_key_frames_leave_the_points_to_the_event(tmp_path, monkeypatch):
    monkeypatch.setitem(CODEC_OPTIONS, "mpeg4", {"qmin": "12", "qmax": "20"})
    video = (with_square(SCENES[0]) + 2 * noise(FRAMES, 64, 96)).astype(np.uint8)[..., None].repeat(3, 3)
    path = write_video(tmp_path / "a.avi", video, "mpeg4", gop=12)
    assert on_event(read_video(Footage(str(path)), EVENTS, {}).points.frame_index) >= 5
    assert on_event(read_video(Footage(str(path)), Sampler("saliency"), {}).points.frame_index) < 5


@pytest.mark.parametrize("trap", ["plain", "fades", "black_first", "letterbox", "repeats"])
def test_reported_events(reported, trap):
    picked = read_video(Footage(str(reported / f"event_{trap}.mp4")), EVENTS, {}).points.frame_index
    assert sum(130 <= frame < 170 for frame in picked) == 6


def test_reported_slides(reported):
    assert set(read_video(Footage(str(reported / "slides.mp4")), EVENTS, {}).points.frame_index // 100) == set(range(6))


def test_neither_points_nor_the_curve_touch_the_frames_that_a_patch_smears(reported):
    found = sample_video(reported / "bad_first_packet.avi", pictures=False)  # its second key frame is 25
    assert found.frame_index.min() >= 25 and not found.saliency[:25].any() and found.saliency[25:].all()


def test_a_pan_is_an_event():
    wide = np.hstack([SCENES[0], SCENES[0][:, ::-1]])
    shifts = 3 * np.clip(TIME.ravel() - EVENT[0], 0, len(EVENT) - 1)
    assert on_event(points([wide[:, shift : shift + 96] for shift in shifts])) >= 5


def test_a_slight_event_gets_points_beside_a_strong_one():
    video = with_square(SCENES[0])
    for number, frame in enumerate(video):
        left = 8 + np.clip(number - 30, 0, 30)
        frame[50:56, left : left + 6] = 20
    assert on_event(points(video), range(30, 61)) >= 1 and on_event(points(video)) >= 3


@pytest.mark.parametrize("ground", [SCENES[0], np.full((64, 96), 90)], ids=["textured", "blank"])
@pytest.mark.parametrize("shown", [range(6), range(100, 104), range(FRAMES - 6, FRAMES)], ids=str)
def test_a_thing_that_shows_briefly_is_caught_though_it_stands_still(ground, shown):
    video = np.tile(ground, (FRAMES, 1, 1))
    video[shown, 20:32, 40:52] = 250
    assert set(points(video)) & set(shown)


def test_every_slide_gets_a_point_however_short():
    slide = np.searchsorted([100, 110, 122, 200, 215], TIME.ravel(), "right")
    assert set(slide[points(SCENES[slide])]) == set(range(6))


def test_steady_motion_is_sampled_evenly():
    assert np.abs(points([np.roll(SCENES[0], 3 * number, 1) for number in range(FRAMES)]) - EVEN).max() <= 1


@settings(max_examples=30)
@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=70)), st.integers(1, 20))
def test_any_video_gives_ordered_frames(video, samples):
    with np.errstate(all="raise"):
        picked = points(video, Sampler("events", samples))
    assert len(picked) == samples and picked[0] >= 0 and (np.diff(picked) >= 0).all() and picked[-1] < len(video)


@pytest.mark.parametrize("frames", [1, 2, 3, 8])
def test_a_very_short_video_shows_all_its_frames(frames):
    assert set(points(with_square(SCENES[0])[EVENT[0] :][:frames])) == set(range(frames))


def test_points_do_not_depend_on_how_many_frames_are_measured_at_once(tmp_path, monkeypatch):
    video = Footage(str(write_video(tmp_path / "a.mp4", footage(0))))
    together = read_video(video, EVENTS, {}).differences
    monkeypatch.setattr(scanning, "BURST_BYTES", 0)
    assert together.any() and read_video(video, EVENTS, {}).differences == pytest.approx(together, rel=1e-4)


def test_sample_video_uses_events_and_gives_the_curve_that_placed_the_points(tmp_path):
    video = LIGHTING["fades"](with_square(SCENES[0])).astype(np.uint8)[..., None].repeat(3, 3)
    found = sample_video(write_video(tmp_path / "a.mp4", video), pictures=False)
    assert on_event(found.frame_index) >= 5
    shares = np.pad(found.saliency.cumsum(), (1, 0)) / found.saliency.sum()
    assert shares[found.frame_index] == pytest.approx((np.arange(8) + 0.5) / 8, abs=0.02)
