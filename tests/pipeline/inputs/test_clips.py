import shutil
from collections import Counter

import numpy as np
import pytest

from framesift.pipeline import extract, extract_video, sample_video
from framesift.pipeline.inputs import files
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.schemas import FramesiftError, open_store
from tests.pipeline.conftest import assert_same
from tests.servers import QuietFiles, serving_files
from tests.videos import footage, write_video

LOSSLESS = ("ffv1", "yuv420p")


def listed(videos, text):
    (videos / "clips.csv").write_text(text)
    return list(dict(find_videos([videos / "clips.csv"])))


@pytest.mark.parametrize(
    "text",
    [
        "path,start,end\nv00.mp4,0,0.5\nv00.mp4,60.25,3723\nv01.mp4,,\n",
        "Video;Time Start;Time End\nv00.mp4;0,00;0,50\nv00.mp4;60,25;3723,0\nv01.mp4;;\n",
        "path,start_time,end_time\nv00.mp4,,0:00:00.5\nv00.mp4,1:00.25,01:02:03\nv01.mp4,,\nv00.mp4,0,.5\n",
        "path;startTime;end_time_sec\nv00.mp4;0E+00;5e-01\nv00.mp4;６０．２５;3,723.0\nv00.mp4;60.25;3.723,0\nv01.mp4;;\n",
        'path\n"v00.mp4#t=,0.50"\n"v00.mp4#t=1:00.25,3723"\nv01.mp4\n',
    ],
)
def test_times_as_people_write_them(videos, text):
    assert listed(videos, text) == ["v00.mp4#t=0,0.5", "v00.mp4#t=60.25,3723", "v01.mp4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,start,end\nv00.mp4,0,1\nv00.mp4,2,2\n", r"line 3: its end \(2\) is not after its start"),
        ("path,start,end\nv00.mp4,3,1\n", "line 2: its end"),
        ("path,start,end\nv00.mp4,-1,1\n", "line 2: '-1' is not a time"),
        ("path,start,end\nv00.mp4,0,nan\n", "not a time"),
        ("path;start;end\nv00.mp4;0;1,500\n", "thousands or a fraction"),
        ("path,start_frame,end_frame\nv00.mp4,0,10\n", "start_frame is not in seconds"),
        ("path,start,duration\nv00.mp4,0,10\n", "Add a column called end"),
        ('path\n"v00.mp4#t=2,1"\n', "line 2"),
        ("path,start,end\ngone.mp4,0,1\n", "do not exist"),
    ],
)
def test_a_bad_range_is_an_error_that_names_its_row(videos, text, message):
    with pytest.raises(FramesiftError, match=message):
        listed(videos, text)


def test_a_file_is_fetched_and_hashed_once_for_all_its_clips(videos, tiny, tmp_path, monkeypatch):
    hashed, fetched, sha256_of, get = [], Counter(), files.sha256_of, QuietFiles.do_GET
    monkeypatch.setattr(files, "sha256_of", lambda path: hashed.append(path) or sha256_of(path))
    monkeypatch.setattr(QuietFiles, "do_GET", lambda self: fetched.update([self.path]) or get(self))
    with serving_files(videos) as address:
        # Their ids take turns among the files, and each file has more clips than a shard holds.
        rows = [f"{n}-{v},http://{address}/v0{v}.mp4?key=SECRET,{n / 10},1" for n in range(5) for v in range(4)]
        (tmp_path / "clips.csv").write_text("\n".join(["id,url,start,end", *rows]))
        assert extract(tmp_path / "clips.csv", tmp_path / "store", recipe=tiny, shard_size=2).extracted == 20
    assert len(hashed) == 4 and list(fetched.values()) == [1] * 4
    record = open_store(tmp_path / "store").record("3-1")
    assert (record.source, record.frames) == (f"http://{address}/v01.mp4#t=0.3,1", 16)


def test_the_life_of_a_store_of_clips(tiny, tmp_path, loaded):
    pictures, videos, store = footage(0, 60), tmp_path / "videos", tmp_path / "store"
    write_video(videos / "long.mkv", pictures, *LOSSLESS)
    clips = [f"{videos}/long.mkv#t={span}" for span in ("0,1", "1.0,2.0", "9,10")]
    report = extract(clips, store, recipe=tiny)
    assert report.extracted == 2 and "the video ends at 2.4 s" in report.rejected["long.mkv#t=9,10"]

    opened = open_store(store)
    own_file = write_video(tmp_path / "own.mkv", pictures[25:50], *LOSSLESS)
    clip, alone = opened["long#t=0:01,2.00"], extract_video(own_file, opened.recipe)
    assert np.array_equal(extract_video(clips[1], opened.recipe).motion, alone.motion)
    assert np.array_equal(clip.frame_index, alone.frame_index) and clip.timestamp == pytest.approx(alone.timestamp + 1)
    assert np.array_equal(sample_video(clips[1], opened.recipe.sampler).timestamp, clip.timestamp)

    before, moved = dict(opened), shutil.move(videos, tmp_path / "moved")
    loaded.clear()
    assert extract([clip.replace("videos", "moved") for clip in clips], store, root=tmp_path).already_stored == 2
    extract(None, tmp_path / "new", regenerate_from=store, root=moved)
    assert not loaded
    assert_same(tmp_path / "new", before)

    write_video(moved / "long.mkv", footage(1, 60), *LOSSLESS)
    assert extract(f"{moved}/long.mkv#t=1,2", store).extracted == 1
    assert not np.array_equal(open_store(store)["long#t=1,2"].motion, clip.motion)
