import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from framesift.cli.main import app
from framesift.pipeline import extract, extract_video, sample_video
from framesift.pipeline.decoding.pictures import Need
from framesift.pipeline.decoding.reading import Points, read_video
from framesift.pipeline.inputs.clips import fetched_video
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.frame_folders.order import frames_in_order
from framesift.pipeline.inputs.sources import at_rate
from framesift.pipeline.report.originals import Originals
from framesift.schemas import BadVideoError, FramesiftError, UsageError, open_store
from framesift.schemas.recipe import Sampler
from tests.archives import files_in, write_archive, write_frames
from tests.pipeline.conftest import assert_same
from tests.videos import footage, write_video

PICTURES = footage(0, 12)


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(*inputs, rate=25):
    return list(dict(find_videos(inputs, None, rate)))


def all_frames(folder, rate=25):
    """Each frame's time, and its pixels as (y, x, 3)."""
    with fetched_video(at_rate(str(Path(folder).absolute()), rate)) as (opened, _):
        found = read_video(opened, Sampler(), {}).points
        every = Points(found.frames, found.duration, np.arange(found.frames), np.zeros(found.frames))
        return found, read_video(opened, every, {"all": Need((0,), None)}).pixels["all"][:, 0].transpose(0, 2, 3, 1)


def test_the_life_of_a_store_of_frame_folders(tiny, tmp_path, loaded):
    frames, store = tmp_path / "frames", tmp_path / "store"
    write_frames(frames / "png", PICTURES)
    write_frames(frames / "deep/jpeg", PICTURES, "img_{}.JPG")
    write_video(frames / "png.mov", PICTURES, "png", "rgb24")
    with av.open(frames / "jpeg.mkv", "w") as out:
        stream = out.add_stream("mjpeg", 25, width=96, height=64, pix_fmt="yuvj420p")
        for number in range(12):
            packet = av.Packet((frames / f"deep/jpeg/img_{number + 1}.JPG").read_bytes())
            packet.stream, packet.pts, packet.time_base = stream, number, 1 / stream.codec_context.framerate
            out.mux(packet)
    assert not extract(frames, store, recipe=tiny, frame_folders=25).skipped
    before = dict(open_store(store))
    assert_same(store, before | {"png": before["png.mov"], "deep/jpeg": before["jpeg.mkv"]})

    loaded.clear()
    assert extract(frames, store, frame_folders=25.0).already_stored == 4
    moved = shutil.move(frames, tmp_path / "moved")
    extract(None, tmp_path / "new", regenerate_from=store, root=moved)
    assert_same(tmp_path / "new", before)
    assert extract(moved, store, root=tmp_path, frame_folders=25).already_stored == 4 and not loaded

    (moved / "png/12.png").unlink()
    report = extract(moved, store, frame_folders=12.5)
    opened = open_store(store)
    assert (report.extracted, opened.record("png").frames, opened.record("deep/jpeg").duration) == (2, 11, 0.96)
    assert opened["deep/jpeg"].timestamp == pytest.approx(2 * before["deep/jpeg"].timestamp)
    assert np.array_equal(Originals(opened).sampling("png", 4).pictures[0], PICTURES[opened["png"].frame_index[0]])
    assert np.array_equal(extract_video(moved / "png", opened.recipe, frame_folders=12.5).motion, opened["png"].motion)


def test_the_reported_folders_are_read_or_name_the_flag(reported):
    folders = reported / "frame_folders"
    assert ids(folders) == ids(f"{folders}/*") == ids(f"{folders}/*/*.jpg") == ["v_clip00", "v_clip01"]
    assert ids(folders / "v_clip00") == ids(*(folders / "v_clip00").iterdir()) == ["v_clip00"]
    assert ids(f"{folders}/v_clip00#t=0,1") == ["v_clip00#t=0,1"]
    Path("train.txt").write_text(f"{folders}/v_clip00 20 3\n{folders}/v_clip01 20 4 5")
    assert ids("train.txt") == ["v_clip00", "v_clip01"]
    for named in (folders, folders / "v_clip00", "train.txt", f"{folders}/v_clip00#t=0,1"):
        with pytest.raises(FramesiftError, match="--frame-folders RATE"):
            ids(named, rate=None)
    with pytest.raises(FramesiftError, match="--frame-folders RATE"):
        sample_video(folders / "v_clip00")
    shown = CliRunner().invoke(app, ["sample", f"{folders}/v_clip00#t=1,3", "--frame-folders", "5", "--json"])
    assert json.loads(shown.stdout)["frames"] == 10


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf"), True])
def test_a_rate_must_be_one(rate):
    with pytest.raises(UsageError, match="--frame-folders"):
        extract(".", "store", frame_folders=rate)


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        ("9.jpg 10.JPG 11.png 100.jpeg", "cover.jpg .5.jpg 12.txt"),
        ("img_1.jpg IMG_5.jpg img_0020.jpg img_21.jpg", "thumb2.png img_5(1).jpg Thumbs.db"),
        ("s1_f9.png s1_f10.png s2_f1.png s10_f1.png", ""),
        ("0.0.jpg 0.25.jpg 0.5.jpg 1.0.jpg", ""),
        ("0.25.jpg 0.5.jpg 0.75.jpg", ""),
        ("take2.9.jpg take2.11.jpg take2.12.jpg", ""),
        ("1.9.jpg 1.10.jpg 2.1.jpg", ""),
        ("img_1.jpg img_2.jpg", "flow_x_1.jpg flow_x_2.jpg flow_y_1.jpg flow_y_2.jpg"),
        ("", "v1.mp4 v1.jpg v2.mp4 v2.jpg"),
    ],
)
def test_pictures_sort_by_number(frames, others):
    assert frames_in_order([*others.split(), *reversed(frames.split())]) == frames.split()


@pytest.mark.parametrize(
    ("names", "reason"),
    [("1.jpg 2.jpg 02.png", "02.png and 2.jpg have the same number"), ("a1.jpg a2.jpg b1.jpg b2.jpg", "one series")],
)
def test_an_order_is_never_guessed(names, reason):
    with pytest.raises(BadVideoError, match=reason):
        frames_in_order(names.split())


@pytest.mark.parametrize("rate", [0.5, 29.97, 1000])
@pytest.mark.parametrize("formats", ["jpg:JPEG", "png:PNG bmp:BMP tif:TIFF jpg:JPEG", "jpg:JPEG jpg:PNG", "webp:WEBP"])
def test_every_picture_is_a_frame_whatever_its_format(formats, rate):
    Path("cat").mkdir()
    kinds = [kind.split(":") for kind in formats.split()] * 5
    paths = [Path(f"cat/{3 * number}.{suffix}") for number, (suffix, _) in enumerate(kinds[:5])]
    for path, picture, (_, format) in zip(paths, PICTURES[::2], kinds, strict=False):
        Image.fromarray(picture).save(path, format, subsampling=0)
    points, pixels = all_frames("cat", rate)
    assert points.duration == pytest.approx(5 / rate) and points.timestamp == pytest.approx(points.frame_index / rate)
    assert np.abs(pixels - np.array([Image.open(path) for path in paths], int)).mean((1, 2, 3)).max() < 0.5


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("number", [1, 7])
@pytest.mark.parametrize("harm", [lambda data: data[:-400], lambda data: b"", lambda data: b"<html>"])
def test_a_bad_picture_is_named(suffix, number, harm):
    bad = write_frames(Path("cat"), PICTURES[:8], "{}." + suffix) / f"{number}.{suffix}"
    bad.write_bytes(harm(bad.read_bytes()))
    with pytest.raises(BadVideoError, match=f"its picture {bad.name} is damaged"):
        all_frames("cat")


def test_damage_inside_a_picture_is_named_or_is_a_patched_frame():
    for suffix in ("png", "jpg"):
        bad = write_frames(Path(suffix), PICTURES, "{}." + suffix) / f"7.{suffix}"
        data = bad.read_bytes()
        bad.write_bytes(data[:-600] + b"\xff\xc4\t\t" * 50 + data[-400:])
    with pytest.raises(BadVideoError, match="its picture 7.png is damaged"):
        all_frames("png")
    assert all_frames("jpg")[0].patched_frames == 1


def test_a_picture_that_is_out_of_reach_or_changes_is_not_the_videos_fault(monkeypatch):
    folder = write_frames(Path("cat"), PICTURES[:3])
    (folder / "4.png").symlink_to("on-another-disk")
    with pytest.raises(FileNotFoundError):
        all_frames(folder)
    (folder / "4.png").unlink()
    load = Image.open
    monkeypatch.setattr(
        Image, "open", lambda *args, **kwargs: write_frames(folder, PICTURES[:4]) and load(*args, **kwargs)
    )
    with pytest.raises(OSError, match="changed while"):
        all_frames(folder)


def test_previews_are_no_videos_and_skipped_frames_are_pointed_out(caplog):
    write_frames(Path("top/cat"), PICTURES[:8])
    write_frames(Path("top"), PICTURES[:1], "preview{}.png")
    Path("top/dog.mp4").touch()
    found = find_videos(["top"], None, 25)
    assert (list(dict(found)), found.skipped) == (["cat", "dog.mp4"], {"stray pictures": 1})
    assert ids("top", rate=None) == ["dog.mp4"] and "--frame-folders" in caplog.text


@pytest.mark.parametrize("suffix", ["tar", "zip"])
def test_frame_folders_in_archives(suffix):
    write_frames(Path("in/cat"), PICTURES)
    many = write_archive(Path(f"top/many.{suffix}"), files_in(Path("in")))
    one = write_archive(Path(f"top/one.{suffix}"), files_in(Path("in/cat")))
    Path("list.txt").write_text(f"{many}/cat 12 0\n{one} 12 1")
    assert ids("top") == ids("list.txt") == ids(many / "cat", one) == [f"{many.name}/cat", one.name]
    assert np.array_equal(all_frames(many / "cat")[1], PICTURES) and np.array_equal(all_frames(one)[1], PICTURES)
    assert dict(find_videos(["top"], None, 25))[one.name] == dict(find_videos(["list.txt"], None, 25))[one.name]
    with pytest.raises(FramesiftError, match="--frame-folders RATE"):
        ids("top", rate=None)
    if suffix == "tar":
        many.write_bytes(many.read_bytes()[:50_000])
        with pytest.raises(BadVideoError, match="pictures may be missing"):
            all_frames(many / "cat")
