"""Crops and filters, against what torchvision makes of the upright picture with Pillow."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import functional

from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import read_video
from framesift.pipeline.inputs.footage import Footage
from framesift.schemas import Sampler
from tests.awkward_videos import encode
from tests.videos import footage

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def ours(path, **fields):
    needs = {"": Need((0,), 32, **fields)}
    return read_video(Footage(str(path)), Sampler("uniform", 1), needs).pixels[""][0, 0].transpose(1, 2, 0).astype(int)


def decoded(path):
    with av.open(path) as file:
        return next(file.decode(video=0)).to_image()


def cropped(picture, resample):
    scaled = functional.resize(picture, 32, FILTERS[resample])
    left, top = (scaled.width - 32) // 2, (scaled.height - 32) // 2
    return np.array(scaled.crop((left, top, left + 32, top + 32)))


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize("shape", [(118, 64), (48, 110), (20, 16), (64, 64)])
def test_a_named_filter_gives_pillows_very_pixels(shape, resample, tmp_path):
    encode(path := tmp_path / "a.mp4", footage(0, 1, *shape))
    assert np.array_equal(ours(path, resample=resample), decoded(path).resize((32, 32), FILTERS[resample]))
    assert np.array_equal(ours(path, resample=resample, crop="center"), cropped(decoded(path), resample))


@pytest.mark.parametrize("resample", [None, "bicubic"])
@pytest.mark.parametrize(("angle", "mirror", "aspect"), [(0, True, 1), (90, False, 2), (180, False, 1), (270, True, 2)])
def test_the_crop_is_of_the_picture_as_it_is_shown(angle, mirror, aspect, resample, tmp_path):
    (upright,) = footage(0, 1, 236, 128)  # which leaves an odd number of columns to drop
    stored = Image.fromarray(np.rot90(upright[:, ::-1] if mirror else upright, -angle // 90))
    stored = np.array(stored.resize((stored.width // aspect, stored.height)))
    encode(path := tmp_path / "a.mov", [stored], rotation=angle, mirror=mirror, sar=Fraction(aspect))
    expected = cropped(Image.fromarray(upright), resample or "bilinear")
    assert np.abs(ours(path, crop="center", resample=resample) - expected).mean() < 3.5
    assert np.abs(np.roll(expected, 1, 1).astype(int) - expected).mean() > 5


def test_a_thin_strip_is_cropped_before_it_is_scaled(tmp_path):
    strip = np.zeros((2, 8000, 3), np.uint8)
    strip[:, 3990:4010] = 200
    encode(path := tmp_path / "a.mkv", [strip], "ffv1", "bgr0")
    assert np.abs(ours(path, crop="center") - 200).max() <= 1
