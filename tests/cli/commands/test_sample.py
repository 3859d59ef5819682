import json

import numpy as np
import pytest
from PIL import Image

from tests.awkward_videos import scene
from tests.videos import footage, write_video


def test_sample(framesift, awkward, tmp_path):
    status, out, _ = framesift("sample", awkward / "rotate_90.mp4", "--json", "--plot", "a/plot.png", "--frames", "f")
    found = json.loads(out)
    assert (status, found["frames"], len(found["saliency"])) == (0, 64, 63)
    assert found["timestamp"] == pytest.approx(np.array(found["frame_index"]) / 25)
    for frame, file in zip(found["frame_index"], sorted((tmp_path / "f").iterdir()), strict=True):
        assert np.abs(np.array(Image.open(file), float) - scene(frame)).mean() < 3
    assert Image.open(tmp_path / "a/plot.png").width > 1000
    assert framesift("sample", awkward / "frames_1.mp4", "--plot", "one.png")[0] == 0
    status, _, err = framesift("sample", awkward / "half.mp4")
    assert status == 1 and "cut short" in err


def test_a_timeline_saves_every_frame_and_plots_a_few(framesift, tmp_path):
    pictures = footage(0, 200, 48, 32)
    path, plot = write_video(tmp_path / "a.mp4", pictures), tmp_path / "plot.svg"
    found = json.loads(framesift("sample", path, "--fps", "5", "--json", "--frames", tmp_path / "frames")[1])
    assert found["frame_index"] == list(range(2, 200, 5))
    for number, file in zip(found["frame_index"], sorted((tmp_path / "frames").iterdir()), strict=True):
        assert np.abs(np.asarray(Image.open(file), int) - pictures[number]).mean() < 5
    framesift("sample", path, "--stride", "2", "--plot", plot)
    assert plot.read_text().count("<image") == 24
