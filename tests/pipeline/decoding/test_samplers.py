import math
from itertools import accumulate

import numpy as np
from hypothesis import given, strategies as st

from framesift.pipeline.decoding.samplers import frames_around, sample_points
from framesift.schemas import Sampler

curves = st.lists(st.sampled_from([0, 0, 0.5, 1, 3.7, 90]), max_size=120).map(np.array)
samplers = st.builds(Sampler, st.sampled_from(["saliency", "uniform"]), st.integers(1, 20), st.integers(1, 20))


def test_worked_values():
    one_event, two_events = np.zeros(63), np.zeros(199)
    one_event[31:47], two_events[20:40], two_events[150:170] = 1, 1, 3
    assert sample_points(one_event, Sampler()).tolist() == [25, 31, 34, 37, 40, 43, 46, 52]
    assert sample_points(two_events, Sampler()).tolist() == [23, 36, 147, 153, 157, 162, 166, 172]


def test_uniform_and_still_videos():
    expected = [6, 18, 31, 43, 56, 68, 81, 93]
    assert sample_points(np.arange(99.0), Sampler("uniform")).tolist() == expected
    assert sample_points(np.zeros(99), Sampler()).tolist() == expected
    assert sample_points(np.zeros(0), Sampler()).tolist() == [0] * 8


def test_steady_motion_does_not_leave_ties_to_rounding():
    for level in (0.1, 1, 7.3):
        assert sample_points(np.full(64, level), Sampler()).tolist() == [3, 11, 19, 27, 35, 43, 51, 59]


def test_clips_repeat_the_end_frame():
    assert frames_around(np.array([1, 4]), (-2, -1, 0, 1), 5).tolist() == [[0, 0, 1, 2], [2, 3, 4, 4]]


@given(curves, samplers, st.sampled_from([0.01, 7, 1000]))
def test_points_are_ordered_frames_whatever_the_contrast(differences, sampler, scale):
    points = sample_points(differences, sampler)
    assert len(points) == sampler.samples
    assert points[0] >= 0 and (np.diff(points) >= 0).all() and points[-1] <= len(differences)
    assert np.array_equal(points, sample_points(differences * scale, sampler))


@given(curves.filter(np.any), st.integers(1, 12), st.integers(1, 16))
def test_each_point_is_the_first_to_reach_its_share(differences, samples, s):
    def at(j):
        return differences[min(max(j, 0), len(differences) - 1)]

    smoothed = [
        sum(math.sin(k * math.pi / (2 * s)) * at(j + k - s) for k in range(2 * s + 1)) for j in range(len(differences))
    ]
    shares = [0, *(total / sum(smoothed) for total in accumulate(smoothed))]
    for i, point in enumerate(sample_points(differences, Sampler(samples=samples, window=s))):
        assert shares[point] < (i + 0.5) / samples <= shares[point + 1] + 1e-9


def test_hcrns_clips():
    def first_and_last(frames):
        points = sample_points(np.ones(frames - 1), Sampler("hcrn"))
        return frames_around(points, tuple(range(-8, 8)), frames, "hcrn")[[0, -1]].tolist()

    assert first_and_last(100) == [list(range(3, 19)), list(range(80, 96))]
    assert first_and_last(40) == [[0] * 5 + list(range(1, 12)), list(range(27, 39)) + [39] * 4]
    assert first_and_last(10) == [[0] * 8 + list(range(1, 9))] * 2
    assert first_and_last(1) == [[0] * 16] * 2
