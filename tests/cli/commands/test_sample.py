import json

import numpy as np
import pytest
from PIL import Image

from tests.awkward_videos import scene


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
