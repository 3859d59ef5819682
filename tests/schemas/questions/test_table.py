import csv
import io
import json
from collections import Counter

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from framesift.schemas import FramesiftError, UsageError
from framesift.schemas.io import tables
from framesift.schemas.questions import Question, import_questions, read_questions
from framesift.schemas.questions.question import words
from framesift.schemas.questions.table import as_rows
from tests.models.qa.made_up import real_data

CLEAN = 'video,question,answer\na.mp4,"Who, if anyone?",none\nb.mp4,Which agent?,007\n0012,Où est-il?,NA\n'
ROWS = [
    Question("a.mp4", "Who, if anyone?", "none", type="who"),
    Question("b.mp4", "Which agent?", "007", type="which"),
    Question("0012", "Où est-il?", "NA", type="où"),
]
RECORDS = [{"video": q.video, "question": q.question, "answer": q.answer} for q in ROWS]


def separated(separator):
    return "".join(separator.join(row) + "\n" for row in csv.reader(io.StringIO(CLEAN)))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        separated("\t").encode("utf-16"),
        "sep=;\n" + separated(";"),
        separated(" | "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        "Question set 3, final\n\n" + CLEAN,
        CLEAN.replace("video,question,answer", "Video ID, QUESTION ,Answer:"),
        CLEAN.replace("b.mp4", "video,question,answer\nb.mp4"),
        json.dumps(RECORDS, indent=2),
        "\n\n".join(map(json.dumps, RECORDS)),
    ],
    ids=range(13),
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == ROWS


def test_typed_values_become_text(read, tmp_path):
    lines = '{"video": 7, "question": "Is it?", "answer": true}\n{"video": 7, "question": "Cost?", "answer": 1.50}'
    assert [(q.video, q.answer) for q in read(lines)] == [("7", "true"), ("7", "1.50")]
    pq.write_table(pa.table({"video": [7], "question": ["How many?"], "answer": [3.0]}), tmp_path / "own.parquet")
    assert read_questions(tmp_path / "own.parquet") == [Question("7", "How many?", "3", type="how")]


texts = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters=',;"\t\n|'), min_size=1, max_size=12)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_and_the_import(tmp_path_factory, pairs, separator):
    rows = [(f"v{video}v", "Why?", f"a{answer}a") for video, answer in pairs]
    folder = tmp_path_factory.mktemp("table")
    with (folder / "own.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("video", "question", "answer"), *rows])
    import_questions([folder / "own.csv"], folder / "out.parquet")
    assert [(q.video, q.question, q.answer) for q in read_questions(folder / "out.parquet")] == rows


@pytest.mark.parametrize(
    "content",
    [
        "video,question,answer,choices\nv,What?,Dog,cat | dog|\n",
        'video,question,answer,choices\nv,What?,dog,"[""cat"", ""dog""]"\n',
        "video,question,answer,choices\nv,What?,dog,\"['cat', 'dog']\"\n",
        "video,question,answer,choices\nv,What?,dog,cat; dog\n",
        "video,question,Option B,Option A,Option C,answer\nv,What?,dog,cat,,B\n",
        '{"video": "v", "question": "What?", "answer": "dog", "choices": ["cat", "dog"]}',
    ],
)
def test_ways_to_give_choices(read, content):
    assert read(content) == [Question("v", "What?", "dog", ("cat", "dog"), "choice", type="what")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("video,question,answer\n", "holds no questions"),
        ("video,question,label\nv,Why?,x\n", "no column 'answer', only video, question, label"),
        ("video,question,answer\n\nv,Why?,\n", "line 3: the answer is empty"),
        ("video,question,answer\nv,Who, then?,me\n", "line 2 has more cells"),
        ('video,question,answer\nv,"Who?,me\nw,Why?,so\n', "line 2 has a stray or unclosed quote"),
        ("video,question,answer,Answer\nv,Why?,a,b\n", "two columns named 'answer'"),
        ("video,question,answer\nv,Où?,là\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("video,question,answer\nv,?,x\n", "no words"),
        (f"video,question,answer\nv,{'why ' * 600},x\n", "more than 2,000 characters"),
        ("video,question,answer,split\nv,Why?,x,holdout\n", "split must be train, val, test"),
        ("video,question,answer,task\nv,How many?,few,count\n", "whole number, not 'few'"),
        ("video,question,answer,task\nv,Which?,a,choice\n", "has no choices"),
        ("video,question,answer,choices\nv,Which?,1,cat|dog\n", "not among the choices"),
        ("video,question,answer,choices\nv,Which?,cat,cat dog\n", r"as in red\|green"),
        ('[{"video": "v", "question": "Why?"', "JSON is not valid"),
        ('[{"id": 1, "video_id": 1, "question": "Why?", "answer": "x"}]', "MSVD-QA or MSRVTT-QA"),
        (b"PAR1 and no more", "Parquet file is damaged"),
    ],
    ids=range(18),
)
def test_a_wrong_table_is_refused_with_its_cause(read, content, message):
    with pytest.raises(FramesiftError, match=message):
        read(content)


def test_files_that_are_absent_too_large_or_no_workbooks_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(FramesiftError, match=r"Can't read .*absent\.csv"):
        read_questions(tmp_path / "absent.csv")
    with pytest.raises(FramesiftError, match="CSV UTF-8"):
        read(b"PK", "book.xlsx")
    with pytest.raises(FramesiftError, match=r"as \.xlsx or as"):
        read(b"PK", "book.ods")
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(FramesiftError, match="the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("name", "split"),
    [("Train_set.csv", "train"), ("qa-validation2.csv", "val"), ("latest.csv", None), ("train_and_test.csv", None)],
)
def test_the_split_comes_from_the_name_unless_a_column_gives_it(read, name, split):
    assert read(CLEAN, name)[0].split == split
    assert [q.split for q in read("video,question,answer,split\nv,Why?,x,TEST\nw,Why?,x,\n", name)] == ["test", None]


def test_msvd_and_msrvtt_as_published(read, tmp_path):
    published = '[{"answer":"dog","id":0,"question":"what runs?","video_id":12}]'
    assert read(published, "val_qa.json", "msrvtt") == [
        Question("video12", "what runs?", "dog", (), "open", "val", "what", 12)
    ]
    with pytest.raises(FramesiftError, match=r"needs youtube_mapping\.txt"):
        read(published, format="msvd")
    (tmp_path / "youtube_mapping.txt").write_text("aaa_1_2 vid1\r\n-bb_5_15 vid12\r\n\r\n")
    assert read(published, "val_qa.json")[0].video == "-bb_5_15"


def test_a_video_number_of_zero_survives_the_import(tmp_path):
    (tmp_path / "train_qa.json").write_text('[{"answer":"car","id":0,"question":"what drives?","video_id":0}]')
    import_questions([tmp_path / "train_qa.json"], tmp_path / "out.parquet", "msrvtt")
    assert read_questions(tmp_path / "out.parquet")[0].video_number == 0


def test_tgif_and_nextqa_as_published(read):
    choice = "gif_name\tquestion\ta1\ta2\ta3\ta4\ta5\tanswer\tvid_id\tkey\ng\tWhat ?\ta\tb\tc\td\te\t1\t{}9\t4\n"
    count = "gif_name\tquestion\tanswer\tvid_id\tkey\ng\tHow many ?\t0\tCOUNT1\t4\n"
    frame = "gif_name\tquestion\tanswer\ttype\tvid_id\tkey\tdescription\ng\thow many ?\ttwo\t1\tFRAMEQA1\t4\tx .\n"
    nextqa = "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n77,9,6,4,why,1,0,CW,a,b,c,d,e\n"
    files = (choice.format("ACTION"), choice.format("TRANS"), count, frame, nextqa)
    assert [q.video_number for file in files for q in read(file)] == [4, 4, 4, 4, 77]
    assert [(q.video, q.task, q.type, q.answer) for file in files for q in read(file)] == [
        ("g", "choice", "action", "b"),
        ("g", "choice", "transition", "b"),
        ("g", "count", "count", "0"),
        ("g", "open", "number", "two"),
        ("77", "choice", "CW", "b"),
    ]


def test_import_writes_plain_parquet_and_replaces_only_its_own(tmp_path):
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text(CLEAN, encoding="utf-8")
    files, out = [tmp_path / "train.csv", tmp_path / "test.csv"], tmp_path / "all.parquet"
    import_questions(files[:1], out)
    import_questions(files, out)
    table = pq.read_table(out)
    assert table.column_names == ["video", "question", "answer", "choices", "task", "split", "type", "video_number"]
    assert table["split"].to_pylist() == ["train"] * 3 + ["test"] * 3
    with pytest.raises(UsageError, match=r"ends in \.parquet"):
        import_questions(files[:1], files[1])
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "own.parquet")
    with pytest.raises(FramesiftError, match="didn't write it"):
        import_questions(files, tmp_path / "own.parquet")


def test_words_of_other_scripts():
    assert words("What’s the MAN's t-shirt?") == ["what", "'s", "the", "man", "'s", "t", "shirt"]
    assert words("猫は2匹? यह क्या है।") == ["猫", "は", "2", "匹", "यह", "क्या", "है"]


@pytest.mark.parametrize(
    ("pattern", "format", "counts"),
    [
        ("msvd-qa/*", None, {("open", "train"): 30933, ("open", "val"): 6415, ("open", "test"): 13157}),
        ("tgif-qa/Test*", None, {("choice", "test"): 2274, ("count", "test"): 3554, ("open", "test"): 13691}),
        ("next-qa/*.csv", None, {("choice", "val"): 4996}),
        ("msrvtt-qa-altered/*.csv", "msrvtt", {("open", "val"): 12278}),
    ],
)
def test_real_data_sets_have_their_published_sizes(tmp_path, pattern, format, counts):
    questions = import_questions(real_data("annotations").glob(pattern), tmp_path / "out.parquet", format)
    assert Counter((question.task, question.split) for question in questions) == counts


@pytest.mark.parametrize(
    "content",
    [
        "video,question,answer,option_a,option_b,option_c,option_d\nv,What?,C,cat,,dog,bird\n",
        "video,question,answer,option_a,option_c,option_d\nv,What?,C,cat,dog,bird\n",
        "video,question,answer,choice1,choice2,choice3,choice4\nv,What?,c,,cat,dog,bird\n",
        "video,question,answer,a0,a1,a2,a3\nv,What?,C,cat, ,dog,bird\n",
        "video,question,answer,choices\nv,What?,C,cat||dog|bird\n",
        "video,question,answer,choices\nv,What?,C,;cat;dog;bird\n",
        'video,question,answer,choices\nv,What?,C,"[""cat"", null, ""dog"", ""bird""]"\n',
        "video,question,answer,choices\nv,What?,C,\"[None, 'cat', 'dog', 'bird']\"\n",
        "video,question,answer,choices\nv,What?,C,\"['cat', nan, 'dog', 'bird']\"\n",
        '{"video": "v", "question": "What?", "answer": "C", "options": ["cat", null, "dog", "bird"]}',
        '{"video": "v", "question": "What?", "answer": "C", "choice1": "cat", "choice3": "dog", "choice4": "bird"}',
        '{"gif_name": "v", "question": "What?", "answer": 2, "a1": "cat", "a3": "dog", "a4": "bird"}',
        "video,frame_count,qid,question,answer,a0,a2,a3\n7,9,0,What?,2,cat,dog,bird\n",
    ],
    ids=range(13),
)
def test_a_gap_among_the_choices_moves_no_answer(read, content):
    assert [(q.answer, q.choices) for q in read(content)] == [("dog", ("cat", "dog", "bird"))]


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_choices_in_a_data_frame_may_be_any_sequence(kind):
    frame = pandas.DataFrame([{"video": "v", "question": "What?", "answer": "C", "choices": kind(["cat", "", "dog"])}])
    assert [(q.answer, q.choices) for q in as_rows(frame)] == [("dog", ("cat", "dog"))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,question,answer,choices\nv,What?,B,cat||dog\n", "'B', but that choice is empty"),
        ("gif_name,question,answer,a1,a2,a3\nv,What?,1,cat,,dog\n", "a choice that is filled in"),
        ("video,question,answer,a1,option_a,option_b\nv,What?,A,x,cat,dog\n", "not one series of choices"),
        ("video,question,answer\nv\0,Why?,x\n", "line 2 has a NUL"),
        ('{"video": "v", "question": "Why?", "answer": "x", "choices": ["x", "\\u0000"]}', "record 1 has a NUL"),
    ],
    ids=range(5),
)
def test_an_answer_in_a_gap_or_a_nul_is_refused(read, content, message):
    with pytest.raises(FramesiftError, match=message):
        read(content)


def test_an_empty_choices_column_makes_an_open_question(read):
    assert read("\n".join(json.dumps(record | {"choices": []}) for record in RECORDS)) == ROWS


@pytest.mark.parametrize(
    ("fields", "cause"), [({"split": "validation"}, "not 'validation'"), ({"choices": ("a", "b")}, "task is open")]
)
def test_a_question_that_a_program_made_is_not_lost_or_misread(fields, cause):
    with pytest.raises(FramesiftError, match=cause):
        as_rows([Question("cat", "Who?", "a", **fields)])
