import pytest
from hypothesis import given, settings, strategies as st
from msgspec.structs import replace

from framesift.models import evaluate, train
from framesift.schemas import FramesiftError
from framesift.schemas.questions import Question, import_questions, read_questions
from framesift.schemas.questions.groups import families
from framesift.schemas.questions.splits import hold_out
from tests.models.qa.made_up import make_store

VIDEO = st.integers(0, 14).map(str)


def asking(videos, group=lambda number: f"actor {number // 4}"):
    return [Question(f"v{number}", "Who?", "me", group=group(number)) for number in videos]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(VIDEO, st.sampled_from(["", "a", "A", "b", "1"]))),
    st.dictionaries(VIDEO, st.sampled_from("wxyz")),
    st.lists(st.sets(VIDEO, max_size=3), max_size=4),
)
def test_families_are_what_merging_overlapping_sets_gives(rows, files, related):
    sets = [{video, ("group", group.lower())} if group else {video} for video, group in rows]
    merged = []
    for each in [*sets, *({video, ("file", file)} for video, file in files.items()), *related]:
        merged = [m for m in merged if not m & each] + [each.union(*(m for m in merged if m & each))]
    expected = {v: min(w for w in m if isinstance(w, str)) for m in merged for v in m if isinstance(v, str)}
    assert families([Question(video, "Who?", "me", group=group) for video, group in rows], files, related) == expected


@pytest.mark.parametrize("seed", range(5))
def test_groups_copies_and_related_videos_stay_together(seed):
    made = hold_out(asking(range(40)), seed, {"v0": "same", "v4": "same"}, related=[("v7", "v8"), ("v20", "v39")])
    for family in (range(12), range(12, 16), [*range(20, 24), *range(36, 40)]):
        assert len({made[f"v{number}"] for number in family}) == 1
    assert set(made.values()) == {"train", "val", "test"}


def test_a_column_that_ties_all_videos_is_named():
    with pytest.raises(FramesiftError, match="If the group column means something else"):
        hold_out(asking(range(40), lambda number: "all"), 0, {})


def test_an_imported_table_keeps_its_groups(tmp_path):
    (tmp_path / "q.csv").write_text("video,question,answer,Group\na,Who?,me,007\nb,Who?,me,\n")
    import_questions([tmp_path / "q.csv"], tmp_path / "q.parquet")
    assert [row.group for row in read_questions(tmp_path / "q.parquet")] == ["007", ""]


def test_a_run_is_held_out_by_group_or_says_that_it_is_not(tmp_path, caplog):
    store, rows = make_store(tmp_path / "store", 44), asking(range(40))
    run = train(store, rows, tmp_path / "made", model="blind", epochs=1)
    report = evaluate(run, store)
    assert (report.questions, report.groups, report.interval, report.in_seen_groups) == (4, 1, None, 0)
    assert not caplog.text

    trained_on = next(row.group for row in run.read_questions() if row.split == "train")
    later = asking([40], lambda number: trained_on) + asking([41], lambda number: "a newcomer")
    assert [each.video for each in evaluate(run, store, later).predictions] == ["clips/v41.mp4"]

    given = [replace(row, split={0: "test", 4: "val"}.get(number, "train")) for number, row in enumerate(rows)]
    run = train(store, given, tmp_path / "given", model="blind", epochs=1)
    assert "2 groups are in more than one split, such as 'actor 0'" in caplog.text
    assert evaluate(run, store).in_seen_groups == 1
