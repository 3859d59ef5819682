import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from framesift.pipeline.inputs.finding.search import find_videos
from framesift.schemas import FramesiftError

IDS = ["a/007.mp4", "a/b/two, words.MKV", "c/007.mp4"]


@pytest.fixture(autouse=True)
def top(tmp_path, monkeypatch):
    others = [
        "a/007.srt",
        "a/._007.mp4",
        ".trash/x.mp4",
        "notes.txt",
        "LICENSE",
        "old.zarr/zarr.json",
        "old.zarr/x/c/0",
    ]
    for name in IDS + others:
        (tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path / "top"


def ids(*inputs, root=None):
    return list(dict(find_videos(inputs, root)))


def test_a_folder_is_searched_and_the_rest_is_counted(top):
    (top / "a/loop").symlink_to(top)
    os.mkfifo(top / "pipe.mp4")
    found = find_videos(["top/"])
    assert list(dict(found)) == IDS
    assert found.skipped == {"hidden": 2, ".srt": 1, ".txt": 1, "with no extension": 1}


def test_ids_are_paths_below_the_root():
    assert ids("top/a/007.mp4") == ["007.mp4"]
    assert ids("top/a", "top/c", "top/a/007.mp4", "top/a/007.srt") == IDS
    assert ids("top/*/*.mp4") == ["a/007.mp4", "c/007.mp4"]
    assert ids("top/**") == ids("top/*") == IDS
    assert ids("top/c", root=".") == ["top/c/007.mp4"]
    with pytest.raises(FramesiftError, match="not below --root"):
        ids("top/c", root="top/a")
    with pytest.raises(FramesiftError, match="matches no file"):
        ids("top/*.avi")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("top/list.txt", '\ufeff# my clips\r\na/007.mp4\r\n\r\na/b/two, words.MKV \r\n"c/007.mp4"\r\nc/007.mp4'),
        ("top/c/from_here.txt", "top/a/007.mp4\ntop/a/b/two, words.MKV\ntop/c/007.mp4"),
        ("top/list.csv", 'Clips, 2026\n\nLabel,Path\nx,a/007.mp4\n,\ny,"a/b/two, words.MKV"\nz,c/007.mp4\n'),
        ("top/list.csv", "video;label\na/007.mp4;x\na/b/two, words.MKV;y\nc/007.mp4;z\n"),
        ("top/one_column.csv", 'path\na/007.mp4\n"a/b/two, words.MKV"\nc/007.mp4\n'),
        ("top/no_header.csv", 'a/007.mp4\n"a/b/two, words.MKV"\nc/007.mp4\n'),
        ("top/list.jsonl", "\n".join(f'{{"url": "{video}"}}' for video in IDS)),
    ],
)
def test_lists_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert ids(name) == IDS


def test_a_table_may_bring_ids_and_they_stay_text(top):
    pq.write_table(pa.table({"path": IDS[:2], "id": [7, 8]}), top / "list.parquet")
    assert ids("top/list.parquet") == ["7", "8"]
    (top / "list.csv").write_text("ID,path\n007,a/007.mp4\nNA,c/007.mp4\n")
    assert ids("top/list.csv") == ["007", "NA"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,path\nx,a/007.mp4\nx,c/007.mp4\n", "both have the id 'x'"),
        ("id,path\nx,a/007.mp4\ny,a/007.mp4\n", "second id"),
        ("id,path\nx,a/007.mp4\n,c/007.mp4\n", "line 3 has no id"),
        ("path\na/007.mp4\ngone.mp4\n", r"1 of the 2 files .* do not exist, such as .*gone.mp4 \(line 3\)"),
        ("clip,label\na/007.mp4,x\n", "column called path"),
        ("path\n", "lists no videos"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(top, text, message):
    (top / "list.csv").write_text(text)
    with pytest.raises(FramesiftError, match=message):
        ids("top/list.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "a/007.mp4 0\na/b/two, words.MKV 17\nc/007.mp4 3\n"),
        ("list.txt", 'a/007.mp4  1 2 3\n"a/b/two, words.MKV" 4\nc/007.mp4\n'),
        ("list.txt", "path\tlabel\na/007.mp4\tplaying guitar\na/b/two, words.MKV\tpush/pull\nc/007.mp4\t0.75\n"),
        ("list.csv", 'a/007.mp4 0\n"a/b/two, words.MKV 1"\nc/007.mp4 2\n'),
        ("list.csv", 'a/007.mp4,cat\n"a/b/two, words.MKV",dog\nc/007.mp4,2\n'),
    ],
)
def test_labels_after_the_paths_are_passed_over(top, name, text):
    (top / name).write_text(text)
    assert ids(top / name) == IDS


def test_a_path_with_spaces_is_not_taken_for_one_with_a_label(top):
    names = ["007.mp4", "007.mp4 2", "take", "take 2", "take 2 final.mp4"]
    for name in names:
        (top / "c" / name).touch()
    for form in ("{}", "{} 7 5"):
        (top / "c/list.txt").write_text("\n".join(map(form.format, names[2:])))
        assert ids("top/c/list.txt") == names[2:]
    (top / "c/list.txt").write_text("\n".join(names))
    assert ids("top/c/list.txt") == names
    (top / "c/list.txt").write_text("007.mp4#t=1,2 5\n007.mp4#t=3,4 6")
    assert ids("top/c/list.txt") == ["007.mp4#t=1,2", "007.mp4#t=3,4"]


@pytest.mark.parametrize(
    "text",
    [
        "a/007.mp4 0.0 6.9##a person sits",
        "a/007.mp4 0:10 0:20 3",
        "a/007.mp4 0 10\na/007.mp4 10 20",
        "a/007.mp4,0,10",
        "path start end\na/007.mp4 0 10",
    ],
)
def test_times_are_not_taken_for_labels(top, text):
    (top / "list.txt").write_text(text)
    with pytest.raises(FramesiftError, match="path,start,end"):
        ids("top/list.txt")


def test_the_reported_labelled_list_is_read(reported):
    assert ids(reported / "labelled_list.txt") == [f"v_clip{number:02}.mp4" for number in range(12)]


@pytest.mark.parametrize("pattern", ["top", "top/**", "top/**/*.[mM]*", "top/**/**/*"])
def test_links_lead_to_each_folder_once(top, tmp_path, pattern):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/far.mp4").touch()
    (tmp_path / "beside.mp4").touch()
    links = {
        "a/up": "..",
        "c/up": "..",
        "a/b/out": tmp_path,
        "a/to-c": "../c",
        "c/to-a": "../a",
        "d": tmp_path / "disk",
    }
    for name, target in links.items():
        (top / name).symlink_to(target)
    assert ids(pattern) == [*IDS, "d/far.mp4"]


@pytest.mark.parametrize(
    "row", ['"path": "a/007.mp4", "id": "a\\u0000"', '"path": "a\\u0000.mp4"', '"path": "a/007.mp4", "id": "\\ud800"']
)
def test_a_name_that_no_file_or_id_can_have_is_refused(top, row):
    (top / "list.jsonl").write_text(f"{{{row}}}")
    with pytest.raises(FramesiftError, match="record 1"):
        ids("top/list.jsonl")
