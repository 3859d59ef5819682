"""Tables in the forms that benchmarks publish."""

import datetime
import json

import openpyxl
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from framesift.schemas import FramesiftError
from framesift.schemas.questions import Question, import_questions, read_questions, write_questions

SIDES = ("left", "right", "above")
BY_LETTER = dict(zip("ABC", SIDES, strict=True))
ASKED = {"video": "v", "question": "Where?", "answer": "B"}


def essence(questions):
    return {(q.answer, q.choices) for q in questions}


@pytest.mark.parametrize("name", ["qa_options_map.json", "qa_lettered.json", "qa_two_ids.json"])
def test_reported_choices(reported, name, caplog):
    assert essence(read_questions(reported / name)) == {("right", SIDES)}
    assert not caplog.text


def test_a_number_is_a_choices_text_and_the_doubt_is_told(reported, read, caplog):
    assert essence(read("video,question,answer,choices\nv,How many?,1,3|2|1\nv,How many?,7,7|2|1\n"))
    assert not caplog.text
    assert essence(read_questions(reported / "qa_numbered.csv")) == {("1", ("3", "2", "1"))}
    assert "text or its position" in caplog.text


@pytest.mark.parametrize(
    "columns",
    [
        {"choices": dict(reversed(BY_LETTER.items()))},
        {"choices": {"(a)": "A. left", "(b)": "B. right", "(c)": "C. above", "(d)": None}},
        {"choices": {"1": "left", "2": "right", "3": "above"}, "answer": 2},
        {"choices": {"option_a": "left", "option_b": "right", "option_c": "above"}},
        {"choices": [{"choice_id": n, "choice": side, "program": [{}]} for n, side in enumerate(SIDES)]},
        {"choices": [{"label": letter, "text": BY_LETTER[letter]} for letter in "CAB"]},
        {"choices": {"text": SIDES, "label": ["A", "B", "C"]}},
        {"options": ["(A) left", "(B) right", "(C) above"], "answer": "(B)"},
        {"options": ["a) left", "b) right", "c) above"], "answer": "b) right"},
        {"options": ["A.left", "B.right", "C.above"], "answer": "right"},
        {"options": "A. left B. right C. above"},
        {"options": "A: left, B: right, C: above", "answer": "B."},
        {"options": "[left, right, above]"},
        {"options": str(SIDES)},
        {"options": SIDES, "answer": "B. right"},
        {"candidates": SIDES},
        {"Answer Choices": "left|right|above"},
        {"multiple_choice": True, "answerOptions": BY_LETTER},
        BY_LETTER | {"x": 1},
        {f"answer_{letter}": side for letter, side in BY_LETTER.items()},
        {f"candidate{n}": side for n, side in enumerate(SIDES)},
    ],
    ids=range(21),
)
def test_choices_in_json_and_as_pandas_writes_them(read, columns, caplog):
    rows = [ASKED | columns]
    assert essence(read(rows)) == essence(read(pandas.DataFrame(rows).to_csv(index=False))) == {("right", SIDES)}
    assert not caplog.text


@pytest.mark.parametrize("kind", [None, pa.map_(pa.string(), pa.string())])
def test_a_map_of_choices_in_parquet(tmp_path, kind):
    table = pa.Table.from_pylist([ASKED]).append_column("options", pa.array([BY_LETTER], kind))
    pq.write_table(table, tmp_path / "q.parquet")
    assert essence(read_questions(tmp_path / "q.parquet")) == {("right", SIDES)}


@pytest.mark.parametrize(
    ("columns", "answer", "choices"),
    [
        ({"choices": ["J. Smith", "K. Jones"]}, "K. Jones", ("J. Smith", "K. Jones")),
        ({"choices": ["A. Lincoln", "a cat"]}, "a cat", ("A. Lincoln", "a cat")),
        ({"choices": ["B. right", "A. left"]}, "right", ("right", "left")),
        ({"choices": {"A": "B", "B": "A"}}, "A", ("B", "A")),
        ({"choices": "[music]|[noise]"}, "[noise]", ("[music]", "[noise]")),
        ({"choices": "A. red, round B. blue, flat"}, "blue, flat", ("red, round", "blue, flat")),
        ({"choices": "(1), (2)"}, "(2)", ("(1)", "(2)")),
        ({"option": "default", "multiple_choice": False}, "B", ()),
        ({"candidates": SIDES, "task": "open"}, "B", ()),
    ],
    ids=range(9),
)
def test_what_only_looks_like_letters_or_choices(read, columns, answer, choices):
    assert essence(read([ASKED | columns])) == {(answer, choices)}


def test_letters_come_off_only_once(tmp_path):
    rows = [Question("v", "Who?", "B. King", ("A. Milne", "B. King"), "choice", type="who")]
    write_questions(rows, tmp_path / "q.parquet")
    assert read_questions(tmp_path / "q.parquet") == rows


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"choices": {"right": "x", "wrong": "y"}}, "must be letters or numbers, not right, wrong"),
        ({"choices": [[1, 2], [3, 4]]}, "one text"),
        ({"choices": [{"id": 1}, {"id": 2}]}, "a field called text"),
        ({"choices": '[["a", "b", "c"], ["d"]]'}, "one text"),
        ({"choices": "{'A': 'left', 'B': 'rig"}, "not valid JSON"),
        ({"choices": {"1": "2", "2": "3"}, "answer": 2}, "number and another's text"),
        ({"choices": ["A. x", "C. y", "D. z"], "answer": "C"}, "could be 'D. z' or 'C. y'"),
        ({"candidates": SIDES, "answer_options": ["x", "y"]}, "both candidates and answer_options"),
        ({"answer": {"text": "x"}}, "the answer must be one text"),
        ({"question": {"stem": "Why?"}}, "the question must be one text"),
    ],
    ids=range(10),
)
def test_what_has_no_one_meaning_is_refused(read, columns, message):
    with pytest.raises(FramesiftError, match=f"record 1: .*{message}"):
        read([ASKED | columns])


@pytest.mark.parametrize("value", [SIDES, BY_LETTER, "left|right", str(list(SIDES))])
def test_an_unused_column_of_lists_is_named(read, value, caplog):
    assert read([ASKED | {"picks": value, "type": ["x"]}]) == [Question("v", "Where?", "B", type="where")]
    assert "not used: picks, type. If the choices are there" in caplog.text


def test_rows_inside_an_object(read):
    assert read({"version": 1, "data": [ASKED]}) == read([ASKED])


def test_questions_and_answers_in_files_of_their_own(reported, tmp_path):
    pair = [reported / "qa_apart_a.json", reported / "qa_apart_q.json"]
    expected = [Question(f"clip{n:02}", "Where is the square?", "left", type="3") for n in range(12)]
    assert import_questions(pair, tmp_path / "all.parquet") == read_questions(pair[1]) == expected
    with pytest.raises(FramesiftError, match="holds only answers"):
        read_questions(pair[0])


def test_answers_are_joined_by_id_and_pair(tmp_path):
    files = {}
    for split in ("train", "test"):
        files[f"{split}_q.json"] = [{"video_name": "v", "question": f"Q{n}?", "question_id": n} for n in (1, 2)]
        files[f"{split}_a.json"] = [{"answer": f"{split}{n}", "question_id": n} for n in (2, 1)]
    files |= {"asked.json": files["test_q.json"], "short.json": files["test_a.json"][:1]}
    for name, rows in files.items():
        (tmp_path / name).write_text(json.dumps(rows))

    def joined(*names):
        return [(q.split, q.answer) for q in import_questions([tmp_path / n for n in names], tmp_path / "o.parquet")]

    assert joined(*list(files)[:4]) == [(split, f"{split}{n}") for split in ("train", "test") for n in (1, 2)]
    assert joined("asked.json", "test_a.json") == [(None, "test1"), (None, "test2")]
    with pytest.raises(FramesiftError, match="two answers for the question_id '2'"):
        joined("asked.json", "test_a.json", "train_a.json")
    with pytest.raises(FramesiftError, match="record 1 has no answer"):
        joined("asked.json", "short.json")


def test_clips_survive_the_import(reported, read, tmp_path):
    import_questions([reported / "qa_segments.csv"], tmp_path / "q.parquet")
    first = [(q.video, q.answer) for q in read_questions(tmp_path / "q.parquet")[:2]]
    assert first == [("v_clip00#t=0,1", "left"), ("v_clip00#t=3,4", "right")]
    (row,) = read([ASKED | {"video": "v#t=0:01.50,2", "video_id": "w"}])
    assert (row.video, row.names[1]) == ("v#t=1.5,2", ("video_id", "w#t=1.5,2"))


@pytest.mark.parametrize(
    "columns",
    [{"start": 2, "end": 2}, {"start": 3, "end": 1}, {"video": "v#t=3,1"}, {"start": "soon"}, {"start_frame": 5}],
)
def test_a_bad_range_names_its_row(read, columns):
    with pytest.raises(FramesiftError, match="record 2: .*(not after|not a time|not in seconds)"):
        read([ASKED, ASKED | columns])


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the questions"])
    sheet = book.create_sheet("Asked")
    sheet.append(["Round 3"])
    sheet.append(["Video", "Question", "Answer", "Start", "End"])
    sheet.append([12, "How many?", 3.0, 0.5, datetime.time(0, 1, 23, 500000)])
    sheet.append([])
    sheet.append(["b", "Is it?", True, datetime.time(1, 23), datetime.timedelta(hours=1)])
    sheet["A3"].number_format, sheet["D5"].number_format = "0000", "h:mm"
    book.save(file := tmp_path / "q.xlsx")
    assert [(q.video, q.answer) for q in read_questions(file)] == [("0012#t=0.5,83.5", "3"), ("b#t=83,3600", "true")]
    sheet["C5"] = None
    book.save(file)
    with pytest.raises(FramesiftError, match="row 5: the answer is empty"):
        read_questions(file)
    book.copy_worksheet(sheet)
    book.save(file)
    with pytest.raises(FramesiftError, match="Asked and Asked Copy each hold a table"):
        read_questions(file)
