"""The same frames give the same features, whatever holds them."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from framesift.models.recipes.resolver import resolve_recipe
from framesift.pipeline.plan.settings import WorkerSettings
from framesift.pipeline.worker.extractor import Extractor
from tests.archives import write_archive, write_frames
from tests.videos import CODEC_OPTIONS, footage, write_video

# Only a lossless codec lets a part of a file have the very frames of a file of its own.
LOSSLESS = {"mp4": "libx264", "mkv": "ffv1", "avi": "libx264", "ts": "libx264"}
numbers = itertools.count()


@pytest.fixture(scope="module", params=["events", "saliency"])
def features_of(request, tiny):
    recipe = resolve_recipe(tiny, {"sampler": request.param})
    with pytest.MonkeyPatch.context() as patch, Extractor(WorkerSettings(recipe, frame_folders=25)) as extractor:
        patch.setitem(CODEC_OPTIONS, "libx264", {"qp": "0"})
        yield lambda video: extractor.submit_file(video).result().features


def assert_agree(ours, alone, start):
    assert np.array_equal(ours.frame_index, alone.frame_index)
    assert ours.timestamp == pytest.approx(alone.timestamp + start)
    assert all(np.array_equal(ours.streams[name], values) for name, values in alone.streams.items())


@settings(max_examples=6)
@given(
    st.integers(0, 40), st.integers(1, 30), st.integers(0, 9),
    st.sampled_from(sorted(LOSSLESS)), st.sampled_from(["tar", "zip"]),
)  # fmt: skip
def test_a_clip_a_member_and_a_file_agree(features_of, tmp_path, before, length, after, suffix, packing):
    folder, pictures = tmp_path / str(next(numbers)), footage(length, before + length + after)
    whole = write_video(folder / f"whole.{suffix}", pictures, LOSSLESS[suffix])
    own = write_video(folder / "own.mkv", pictures[before : before + length], LOSSLESS[suffix])
    archive = write_archive(folder / f"shard.{packing}", {path.name: path.read_bytes() for path in (whole, own)})
    alone, span = features_of(own), f"#t={before / 25},{(before + length) / 25}"
    assert_agree(features_of(f"{archive}/own.mkv"), alone, 0)
    for clip in (f"{whole}{span}", f"{archive}/{whole.name}{span}"):
        assert_agree(features_of(clip), alone, before / 25)


def test_a_clip_of_a_frame_folder_is_a_folder_of_those_frames(features_of, tmp_path):
    pictures = footage(3, 40)
    whole, own = write_frames(tmp_path / "whole", pictures), write_frames(tmp_path / "own", pictures[10:30])
    assert_agree(features_of(f"{whole}#t=0.4,1.2"), features_of(own), 0.4)
