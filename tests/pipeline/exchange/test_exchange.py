import multiprocessing
import os
import shutil
import signal
import sys
from functools import partial

import fsspec
import h5py
import numpy as np
import pytest

from framesift.pipeline import export_features, extract, import_features
from framesift.schemas import FramesiftError, UsageError, open_store, verify
from framesift.schemas.questions import Question
from tests.stores import new_writer, random_streams, rejected, start_job, stored, write_store
from tests.videos import footage, write_video

GRID = {"appearance": (2, 2, 8), "motion": (6,)}
FRAMES = {"appearance": (16, 8), "motion": (6,)}


def make_store(path, ids, shapes=GRID):
    videos = {video_id: random_streams(seed, shapes) for seed, video_id in enumerate(ids)}
    write_store(path, videos, shard_size=2)
    return videos


def asking(**numbers):
    return [Question(video, "what?", "this", video_number=number) for video, number in numbers.items()]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_hcrn_loads(folder, number, prefix=""):
    """Each file maps str(id) to a row on its own."""
    for stream, key in (("appearance", "resnet_features"), ("motion", "resnext_features")):
        with h5py.File(folder / f"{prefix}{stream}_feat.h5") as file:
            yield file[key][{str(i): row for row, i in enumerate(file["ids"][()])}[str(number)]]


@pytest.mark.parametrize("shapes", [GRID, FRAMES])
def test_export_and_import_give_back_the_same_numbers(tmp_path, shapes):
    videos = make_store(tmp_path / "store", ["=cmd.mp4", "'quoted'.mp4", "b/a, b\n.mp4", "кот.gif", "z.mp4"], shapes)
    assert export_features(tmp_path / "store", tmp_path / "out", name="mine", ids="rows") == 5
    assert "\n=" not in (text := (tmp_path / "out/mine_ids.csv").read_text()) and ",=" not in text
    back = import_features((tmp_path / "out").iterdir(), tmp_path / "back")
    assert back.recipe == open_store(tmp_path / "store").recipe and set(back) == set(videos)
    assert all(np.array_equal(back[i].streams[name], videos[i][name]) for i in videos for name in shapes)
    assert verify(tmp_path / "back").is_sound


def test_hcrns_shapes_with_and_without_cells(tmp_path):
    video = make_store(tmp_path / "store", ["video7.mp4", "video12.mp4"])["video12.mp4"]
    export = partial(export_features, tmp_path / "store", tmp_path / "out", ids="names")
    export()
    appearance, motion = as_hcrn_loads(tmp_path / "out", 12)
    assert (appearance.shape, appearance.dtype, motion.shape) == ((8, 4, 8), np.float32, (8, 6))
    assert np.array_equal(appearance[:, 1], video["appearance"][:, 0, 1]) and np.array_equal(motion, video["motion"])

    with pytest.raises(FramesiftError, match="--overwrite"):
        export(cells=False)
    export(cells=False, overwrite=True)
    appearance, _ = as_hcrn_loads(tmp_path / "out", 12)
    assert appearance == pytest.approx(video["appearance"].astype("f8").mean((1, 2))[:, None])


def test_ids_are_asked_for_and_never_made_up(tmp_path, caplog):
    videos = make_store(tmp_path / "store", ["a_1_9.avi", "b_1_9.avi", "c_2_5.avi"])
    export = partial(export_features, tmp_path / "store", tmp_path / "out")
    for options, error, message in [
        ({}, UsageError, "--questions TABLE.*--ids rows"),
        ({"ids": "rows", "questions": asking(a_1_9=1)}, UsageError, "one of"),
        ({"ids": "names"}, FramesiftError, "a_1_9.avi doesn't hold just one number"),
        ({"questions": asking(a_1_9=None)}, FramesiftError, "no video numbers"),
        ({"questions": asking(vid1=1)}, FramesiftError, "No question is about"),
        ({"questions": asking(a_1_9=1, of_another_set=1)}, FramesiftError, "give 1 to"),
        ({"questions": asking(a_1_9=1) + asking(a_1_9=2)}, FramesiftError, "both 1 and 2"),
    ]:
        with pytest.raises(error, match=message):
            export(**options)
    assert not (tmp_path / "out").exists()

    assert export(questions=asking(c_2_5=40, a_1_9=3, gone=41)) == 2
    assert np.array_equal(list(as_hcrn_loads(tmp_path / "out", 40))[1], videos["c_2_5.avi"]["motion"])
    with pytest.raises(KeyError):  # HCRN stops, and doesn't get the video that nobody asked about
        list(as_hcrn_loads(tmp_path / "out", 41))
    assert "'b_1_9.avi'" in caplog.text and "'gone'" in caplog.text
    export(ids="rows", overwrite=True)
    assert np.array_equal(list(as_hcrn_loads(tmp_path / "out", 1))[1], videos["b_1_9.avi"]["motion"])

    make_store(tmp_path / "twins", ["cat/1.mp4", "dog/01.mp4"])
    with pytest.raises(FramesiftError, match="same number"):
        export_features(tmp_path / "twins", tmp_path / "none", ids="names")


def export_until_killed(placed, *arguments, **options):
    """Dies when a file is about to get its name, after `placed` others have."""
    moves = iter(range(placed))

    def audit(event, _):
        if event in ("os.rename", "os.link") and next(moves, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    export_features(*arguments, **options)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("options", [{"format": "npy"}, {"format": "hcrn", "questions": asking(a=1, b=2)}])
def test_the_same_command_finishes_a_killed_export(tmp_path, options):
    make_store(store := tmp_path / "store", ["a.mp4", "x/b.mp4"])
    export_features(store, tmp_path / "unbroken", **options)
    for placed in range(3):
        out = tmp_path / str(placed)
        job = multiprocessing.get_context("fork").Process(
            target=export_until_killed, args=(placed, store, out), kwargs=options, daemon=True
        )
        job.start()
        job.join(60)
        assert job.exitcode == -signal.SIGKILL and any(out.rglob(".framesift-*"))
        assert export_features(store, out, **options) == 2
        assert files_in(out) == files_in(tmp_path / "unbroken") and not any(out.rglob(".*"))


@pytest.mark.parametrize("place", ["{}/out", "memory://{}/out"])
@pytest.mark.parametrize("options", [{"format": "npy"}, {"format": "pth"}, {"ids": "rows", "name": ".hidden"}])
def test_another_exports_files_are_neither_replaced_nor_joined(tmp_path, place, options):
    out = place.format(tmp_path)
    filesystem, path = fsspec.url_to_fs(out)
    for name, ids in {"first": ["a", "b"], "other values": ["b", "a", "c"], "other videos": ["c"]}.items():
        make_store(tmp_path / name, ids)
    export_features(tmp_path / "first", out, **options)
    before = filesystem.cat(filesystem.find(path))
    assert export_features(tmp_path / "first", out, **options) == 2
    for name in ("other values", "other videos"):
        with pytest.raises(FramesiftError, match="not from this export.*--overwrite"):
            export_features(tmp_path / name, out, **options)
    assert filesystem.cat(filesystem.find(path)) == before


def test_overwriting_keeps_the_last_copy_of_a_lost_videos_features(tmp_path, caplog):
    videos = make_store(tmp_path / "earlier", ["cat.mp4", "dog.mp4"])
    export_features(tmp_path / "earlier", tmp_path / "out", "npy")
    writer = new_writer(tmp_path / "store")
    job, _ = start_job(writer, list(videos))
    writer.commit(job, 0, [rejected("cat.mp4"), stored("dog.mp4", random_streams(9))])
    export_features(tmp_path / "store", tmp_path / "out", "npy", overwrite=True)
    assert np.array_equal(np.load(tmp_path / "out/motion/dog.npy"), random_streams(9)["motion"])
    assert np.array_equal(np.load(tmp_path / "out/motion/cat.npy"), videos["cat.mp4"]["motion"])
    assert "2 files, such as 'appearance/cat.npy'" in caplog.text
    with pytest.raises(FramesiftError, match="part of one"):
        export_features(tmp_path / "store", tmp_path / "store/log", "npy")


def test_npy(tmp_path):
    videos = make_store(tmp_path / "store", ["a/cat.mp4", "dog.v2.mp4"])
    export_features(tmp_path / "store", tmp_path / "out", "npy")
    assert np.array_equal(np.load(tmp_path / "out/appearance/a/cat.npy"), videos["a/cat.mp4"]["appearance"])
    assert np.array_equal(np.load(tmp_path / "out/motion/dog.v2.npy"), videos["dog.v2.mp4"]["motion"])
    make_store(tmp_path / "twins", ["cat.mp4", "cat.avi"])
    export_features(tmp_path / "twins", tmp_path / "both", "npy")
    assert sorted(path.name for path in (tmp_path / "both/motion").iterdir()) == ["cat.avi.npy", "cat.mp4.npy"]


def test_hcrns_own_files_with_shuffled_rows_and_failed_videos(tmp_path):
    rng = np.random.default_rng(0)
    appearance, motion = rng.random((4, 8, 16, 5), "f4"), rng.random((4, 8, 5), "f4")
    appearance[1], motion[3, 0, 0] = 0, np.nan
    for name, key, values, order in (("a", "resnet", appearance, [2, 0, 1, 3]), ("m", "resnext", motion, [3, 1, 2, 0])):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file[f"{key}_features"], file["ids"] = values[order], np.array(order) + 10
    files, questions = [tmp_path / "a.h5", tmp_path / "m.h5"], [Question("cat", "what?", "this", video_number=12)]
    for _ in range(2):
        store = import_features(files, tmp_path / "store", questions=questions)
    assert list(store) == ["10", "cat"] and len(list((tmp_path / "store/claims").iterdir())) == 1
    assert np.array_equal(store["cat"].appearance, appearance[2].astype("f2"))
    assert np.array_equal(store["cat"].motion, motion[2].astype("f2"))
    zeros, broken = store.info()["rejected"]
    assert (zeros["id"], broken["id"]) == ("11", "13") and "all zero" in zeros["reason"]
    with pytest.raises(FramesiftError, match="were imported"):
        extract(write_video(tmp_path / "new.mp4", footage(0)), tmp_path / "store")
    with pytest.raises(FramesiftError, match="holds other features"):
        import_features(files[:1], tmp_path / "store")


def write_amus_file(path, rows):
    values = 1 + np.arange(rows, dtype="f4")[:, None, None] + np.zeros((20, 2), "f4")
    with h5py.File(path, "w") as file:
        file["vgg"], file["c3d"] = values, -values
    return path


def test_amus_rows_are_numbered_only_as_told_or_as_the_questions_prove(tmp_path):
    file = write_amus_file(tmp_path / "three.h5", 3)
    for path, options, message in [
        (write_amus_file(tmp_path / "as many as msvd.h5", 1970), {}, "no ids.*--first-number"),
        (file, {"questions": asking(a=1, b=2)}, "no ids"),
        (file, {"questions": asking(a=1, c=3), "first_number": 0}, "from 1"),
        (file, {"questions": asking(a=7), "first_number": 0}, "none of them"),
    ]:
        with pytest.raises(FramesiftError, match=message):
            import_features(path, tmp_path / "store", **options)
    for name, options in {"2": {"first_number": 0}, "c": {"questions": asking(a=1, c=3)}}.items():
        video = import_features(file, tmp_path / name, **options)[name]
        assert video.appearance.shape == (20, 2) and (video.appearance == 3).all() and (video.motion == -3).all()


def test_an_import_resumes_only_with_its_own_files_and_numbering(tmp_path):
    file, store = write_amus_file(tmp_path / "amu.h5", 3), tmp_path / "store"
    import_features(file, store, first_number=0)
    moved = shutil.copy(file, tmp_path / "moved.h5")
    for path, options in [
        (file, {"first_number": 1}),
        (moved, {"first_number": 0, "questions": asking(cat=1)}),
        (write_amus_file(tmp_path / "longer.h5", 4), {"first_number": 0}),
    ]:
        with pytest.raises(FramesiftError, match="ame a new store"):
            import_features(path, store, **options)
    assert list(import_features(moved, store, first_number=0)) == ["0", "1", "2"]


def test_exported_files_keep_their_names_beside_another_exports_mapping(tmp_path):
    videos = make_store(tmp_path / "store", ["cat.mp4", "dog.mp4"])
    export_features(tmp_path / "store", out := tmp_path / "out", ids="rows")
    mapping = (out / "ids.csv").read_text()
    (out / "ids.csv").write_text("id,video\n0,dog.mp4\n1,cat.mp4\n")
    assert np.array_equal(import_features(out, tmp_path / "new")["cat"].motion, videos["cat.mp4"]["motion"])

    (out / "ids.csv").write_text(mapping)
    for path in out.glob("*.h5"):  # as version 0.2.0 wrote them
        with h5py.File(path, "a") as file:
            del file["framesift_mapping"]
    assert list(import_features(out, tmp_path / "old")) == list(videos)


def test_numbers_that_could_mean_another_video_are_refused(tmp_path):
    for name, ids in (("one", ["cat.mp4", "dog.mp4"]), ("two", ["ant.mp4", "cat.mp4"])):
        make_store(tmp_path / f"{name}.zarr", ids)
        export_features(tmp_path / f"{name}.zarr", tmp_path / name, ids="rows")
    one, two = (sorted((tmp_path / name).glob("*.h5")) for name in ("one", "two"))
    with pytest.raises(FramesiftError, match="different exports"):
        import_features([one[0], two[1]], tmp_path / "store")
    with pytest.raises(FramesiftError, match="0 is both cat.mp4 and, by the questions, dog"):
        import_features(one, tmp_path / "store", questions=[Question("dog", "what?", "this", video_number=0)])
    import_features(one, tmp_path / "store", questions=[Question("dog", "what?", "this", video_number=1)])
    with pytest.raises(FramesiftError, match="holds other features"):
        import_features(two, tmp_path / "store")


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.h5").write_text("not HDF5")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["features"] = np.ones((2, 2))
    for name, message in {"text.h5": "not a whole HDF5", "other.h5": "only features", "gone.h5": "not a file"}.items():
        with pytest.raises(FramesiftError, match=message):
            import_features([tmp_path / name], tmp_path / "store")
    assert not (tmp_path / "store").exists()
