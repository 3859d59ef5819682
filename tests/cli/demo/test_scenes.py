import av
import numpy as np
import pytest

from framesift.cli.demo.scenes import COLOURS, SQUARE, random_scenes, write_video


@pytest.mark.parametrize("scene", random_scenes(12), ids=lambda scene: str(scene.seed))
def test_the_answers_can_be_measured_in_the_file(tmp_path, scene):
    write_video(tmp_path / "scene.mp4", scene.frames())
    with av.open(tmp_path / "scene.mp4") as file:
        first, *_, last = (frame.to_ndarray(format="rgb24").astype(int) for frame in file.decode(video=0))
    ball_at_first, ball_at_last = (np.ptp(picture, axis=-1) > 100 for picture in (first, last))
    start, end = (np.argwhere(ball).mean(0) for ball in (ball_at_first, ball_at_last))
    (y, x), (down, right) = (start + end) / 2, end - start
    measured = {
        "colour": min(COLOURS, key=lambda name: abs(first[ball_at_first].mean(0) - COLOURS[name]).sum()),
        "place": f"{'top' if y < 64 else 'bottom'} {'left' if x < 64 else 'right'}",
        "direction": max((down, "down"), (-down, "up"), (right, "right"), (-right, "left"))[1],
        "count": str(round((first.min(-1) > 150).sum() / SQUARE**2)),
    }
    measured["choice"] = f"a {measured['colour']} ball"
    assert {question.type: question.answer for question in scene.questions("scene.mp4")} == measured


def test_a_brief_event_shows_only_in_its_frames():
    frames = random_scenes(1)[0].frames(20, visible=range(5, 8))
    assert [i for i, frame in enumerate(frames) if np.ptp(frame, axis=-1).max() > 100] == [5, 6, 7]
