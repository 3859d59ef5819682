import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from msgspec.structs import replace

from framesift.models import evaluate
from framesift.models.qa.scoring.intervals import Resampling
from tests.models.qa.made_up import make_questions

TRIALS = 500


def videos_of(rng, videos, most_questions):
    return np.repeat(np.arange(videos), rng.integers(1, most_questions + 1, videos))


@pytest.mark.parametrize(("videos", "most_questions"), [(5, 40), (12, 1), (40, 40)])
@pytest.mark.parametrize("truth", [0.3, 0.9])
def test_the_range_of_an_accuracy_holds_the_truth(videos, most_questions, truth):
    rng, held = np.random.default_rng(0), []
    for _ in range(TRIALS):
        video = videos_of(rng, videos, most_questions)
        marks = rng.random(len(video)) < rng.beta(4 * truth, 4 - 4 * truth, videos)[video]
        low, high = Resampling(video).interval(marks.astype(float), "accuracy")
        held.append(low <= truth <= high)
    assert 0.92 < np.mean(held) < 0.998


def test_the_range_of_an_error_holds_the_truth():
    rng, held = np.random.default_rng(0), []
    for _ in range(TRIALS):
        video = videos_of(rng, 40, 4)
        errors = rng.normal(size=40)[video] + rng.normal(size=len(video))
        low, high = Resampling(video).interval(errors**2, "mse")
        held.append(low <= 2 <= high)
    assert 0.91 < np.mean(held) < 0.98


@pytest.mark.parametrize("videos", [5, 40])
def test_equal_models_seldom_differ(videos):
    rng, differs = np.random.default_rng(0), []
    for _ in range(TRIALS):
        video = videos_of(rng, videos, 30)
        first, second = (1.0 * (rng.random(len(video)) < rng.random(videos)[video]) for _ in range(2))
        differs.append(not Resampling(video).difference(first, second).within_interval)
    assert 0.01 < np.mean(differs) < 0.08


def test_with_many_videos_it_is_the_bootstrap_and_pairing_shows_a_small_gain():
    rng = np.random.default_rng(0)
    video = videos_of(rng, 200, 20)
    chance = rng.random(len(video)) - rng.random(200)[video]
    better, worse = 1.0 * (chance < 0.02), 1.0 * (chance < 0)
    draws, resampling = rng.multinomial(200, [1 / 200] * 200, 2000)[:, video], Resampling(video)
    difference = resampling.difference(better, worse)
    for marks, ours in ((better, resampling.interval(better, "accuracy")), (better - worse, difference.interval)):
        assert ours == pytest.approx(np.percentile(draws @ marks / draws.sum(1), [2.5, 97.5]), abs=0.005)
    assert not difference.within_interval and resampling.interval(better, "accuracy")[0] < worse.mean()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1 / 3, 1])), min_size=1, max_size=20))
def test_a_range_is_around_its_figure_and_never_a_point(pairs):
    video, marks = zip(*pairs, strict=True)
    interval = Resampling(video).interval(marks, "accuracy")
    assert (interval is None) == (len(set(video)) == 1)
    assert interval is None or (0 <= interval[0] <= np.mean(marks) <= interval[1] <= 1 and interval[0] < interval[1])
    assert Resampling(video).difference(marks, marks).within_interval


def test_evaluate_goes_by_video_or_group(small_run, small_store):
    rows = [replace(q, answer="red") for q in make_questions() if q.type == "colour"]
    grouped = [replace(q, group=str(number % 3)) for number, q in enumerate(rows)]
    once, repeated, by_group = (evaluate(small_run, small_store, r, split="all") for r in (rows, rows * 5, grouped))
    assert (once.groups, repeated.groups, by_group.groups) == (40, 40, 3)
    assert repeated.summary()["interval"] == pytest.approx(once.interval)
    assert np.ptp(by_group.interval) > 2 * np.ptp(once.interval)
    assert once.difference.value == pytest.approx(once.figure - once.prior)
