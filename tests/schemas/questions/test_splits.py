from collections import Counter

import pytest
from hypothesis import given, settings, strategies as st

from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.questions import Question
from framesift.schemas.questions.splits import RunSplits, assign_splits, choose_splits, hold_out, videos_by_split
from framesift.schemas.questions.tasks import select_task

TGIF = [
    Question("g", "What?", "a", ("a", "b"), "choice", type="action"),
    Question("g", "What?", "a", ("a", "b"), "choice", type="transition"),
    Question("g", "How many?", "2", task="count", type="count"),
    Question("g", "What?", "cat", type="object"),
]


def rows(videos, split=None):
    return [Question(f"{split}{number}", "Why?", "3.0", split=split) for number in range(videos)]


def test_a_run_takes_one_task():
    for name, row in zip(("action", "Transition", "count", "frameqa"), TGIF, strict=True):
        assert select_task(TGIF, name)[1] == [row]
    assert select_task(TGIF[:1], None) == ("action", TGIF[:1])
    with pytest.raises(UsageError, match=r"action, transition\. Pick one with --task"):
        select_task(TGIF[:2], None)


def test_numbers_are_counts_only_when_asked():
    assert select_task(rows(1), None)[1][0].answer == "3.0"
    assert [(row.task, row.answer) for row in select_task(rows(1), "count")[1]] == [("count", "3")]
    with pytest.raises(FramesiftError, match="'cat'"):
        select_task(TGIF[3:], "count")


def test_only_missing_splits_are_made():
    assert Counter(hold_out(rows(100), 0, {}).values()) == {"train": 80, "val": 10, "test": 10}
    assert Counter(hold_out(rows(100, "train") + rows(5, "test"), 0, {}).values()) == {"train": 90, "val": 10}
    assert set(hold_out(rows(9, "train") + rows(5, "test") + rows(5, "val"), 0, {}).values()) == {"train"}
    assert hold_out(rows(100), 0, {}) != hold_out(rows(100), 1, {})


def test_too_little_to_train_on():
    with pytest.raises(FramesiftError, match="Too few training videos"):
        hold_out(rows(2), 0, {})
    with pytest.raises(FramesiftError, match="no training questions"):
        hold_out(rows(9, "val"), 0, {})


def test_an_earlier_runs_splits_follow_its_videos_to_new_ids():
    old, new = rows(10), rows(10, "train")
    made = hold_out(old, 1, {})
    there, here = ({row.video: f"hash {n}" for n, row in enumerate(each)} for each in (old, new))
    earlier = RunSplits(made, videos_by_split(assign_splits(old, made, "train"), there))
    expected = {f"train{n}": made[f"None{n}"] for n in range(10)}
    assert choose_splits(new, 0, here, [earlier]) == expected != choose_splits(new, 0, here, [])


def test_a_row_with_no_split_follows_its_video():
    questions = [*rows(1, "test"), Question("test0", "How?", "so"), *rows(5)]
    assert assign_splits(questions, hold_out(questions, 0, {}), "train")[1].split == "test"


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(3, 40)), st.integers(0, 9))
def test_made_splits_share_no_video_and_ignore_the_order_of_rows(numbers, seed):
    questions = [Question(str(number), "Why?", "so") for number in (0, 1, 2, *numbers)]
    made = hold_out(questions, seed, {})
    pairs = {(row.video, row.split) for row in assign_splits(questions, made, "train")}
    assert len(pairs) == len({row.video for row in questions})
    assert {split for _, split in pairs} == {"train", "val", "test"}
    assert made == hold_out(questions[::-1], seed, {})


def test_copies_of_a_file_stay_in_one_split():
    questions = rows(60)
    contents = {question.video: f"hash {number % 20}" for number, question in enumerate(questions)}
    made = hold_out(questions, 0, contents)
    assert len({(contents[video], split) for video, split in made.items()}) == 20
    assert Counter(made.values()) == {"train": 48, "val": 6, "test": 6}


def test_a_row_with_no_split_follows_a_copy_of_its_video():
    questions = [*rows(1, "test"), *rows(20)]
    made = hold_out(questions, 0, {"test0": "same", "None7": "same"})
    assert [row.video for row in assign_splits(questions, made, "train") if row.split == "test"] == ["test0", "None7"]


def test_validation_is_not_made_of_copies_of_test_videos():
    contents = {f"{split}{number}": f"hash {number}" for split in ("train", "test") for number in range(10)}
    made = hold_out(rows(10, "train") + rows(10, "test")[1:], 0, contents)
    assert [video for video, split in made.items() if split == "val"] == ["train0"]


@pytest.mark.parametrize("content", ["hash{file}#t={start},9", "features [{file}, {start}]"])
def test_clips_of_a_file_stay_in_one_split(content):
    contents = {f"{f}.mp4#t={s},9": content.format(file=f, start=s) for f in range(20) for s in range(3)}
    questions = [Question(video, "Why?", "so", split="test" if video == "7.mp4#t=1,9" else None) for video in contents]
    placed = assign_splits(questions, hold_out(questions, 0, contents), "train")
    of_files = {(row.video.partition("#")[0], row.split) for row in placed}
    assert Counter(split for _, split in of_files) == {"train": 17, "val": 2, "test": 1}
