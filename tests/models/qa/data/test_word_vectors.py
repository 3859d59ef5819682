import gzip
import io
import struct
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from framesift.models import train
from framesift.models.qa.data import word_vectors
from framesift.models.qa.data.word_vectors import load_word_vectors
from framesift.schemas import FramesiftError
from tests.models.qa.made_up import SMALL, make_questions, real_data, weights

# The bytes of the first value hold a newline and a space.
TRICKY = struct.unpack("<f", b"\n \n?")[0]
VECTORS = {"the": [TRICKY, 2, 3], "What": [9, 9, 9], "what": [0.5, -1, 4], "Paris": [7, 8, 9], "café": [1, 0, 1]}
TEXT = "".join(f"{word} {' '.join(map(repr, values))}\n" for word, values in VECTORS.items()).encode()


def binary(after=b""):
    return b"5 3\n" + b"".join(w.encode() + b" " + struct.pack("<3f", *v) + after for w, v in VECTORS.items())


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


GLOVE_ZIP = zipped({"glove.1d.txt": b"the 1\n", "glove.3d.txt": TEXT})
FILES = {
    "glove": TEXT,
    "glove from Windows": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n") + b"\r\n",
    "glove with a spaced word": TEXT.replace(b"What", b"what name@example.com 6 6 6\nWhat"),
    "glove zip": GLOVE_ZIP,
    "word2vec text": b"5 3\n" + TEXT,
    "word2vec binary": binary(),
    "word2vec binary with newlines": binary(b"\n"),
    "word2vec binary gzip": gzip.compress(binary()),
}


@pytest.mark.parametrize("kind", FILES)
def test_each_format_gives_the_wanted_words(tmp_path, kind):
    (tmp_path / "vectors").write_bytes(FILES[kind])
    found = load_word_vectors(str(tmp_path / "vectors"), ["the", "what", "paris", "café", "absent"])
    expected = {"the": VECTORS["the"], "what": VECTORS["what"], "paris": VECTORS["Paris"], "café": VECTORS["café"]}
    assert {word: vector.tolist() for word, vector in found.items()} == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "starts neither"),
        (b"<html>Not found</html>", "starts neither"),
        (TEXT[:-3], "'café' doesn't have 3 numbers"),
        (binary()[:-3], "ends before the 5 words"),
        (GLOVE_ZIP[:-30], "not a zip file"),
        ("café nan 1\n".encode(), "not finite"),
        (b"zebra 1 2\n", "no vector for any word"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(FramesiftError, match=message):
        load_word_vectors(str(tmp_path / "vectors"), ["café"])


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for GloVe's address."""
    (folder := tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(word_vectors, "GLOVE_URL", f"http://127.0.0.1:{server.server_port}/glove.zip")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    yield folder
    server.shutdown()
    server.server_close()


def test_glove_is_downloaded_once_by_default_and_starts_the_embedding(served, small_store, tmp_path):
    (served / "glove.zip").write_bytes(GLOVE_ZIP)
    for name in ("first", "cached"):
        run = train(small_store, make_questions(), tmp_path / name, epochs=1, options=SMALL["options"])
        row = weights(run)["embedding.weight"][run.new_model().embedding.numbers["what"]]
        assert row.tolist() == pytest.approx(VECTORS["what"], abs=0.01)
        (served / "glove.zip").unlink(missing_ok=True)


def test_a_failed_download_names_both_ways_out(served, small_store, tmp_path):
    with pytest.raises(FramesiftError, match=r"Can't download.*--word-vectors FILE.*--word-vectors none"):
        train(small_store, make_questions(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "header"), [("test_glove.txt", 0), ("word2vec_pre_kv_c", 1)])
def test_real_text_files_agree_with_numpy(name, header):
    path = real_data(f"embeddings/{name}")
    table = np.loadtxt(path, str, skiprows=header, comments=None, encoding="utf-8")
    found = load_word_vectors(str(path), table[:, 0].tolist())
    np.testing.assert_allclose([found[word] for word in table[:, 0]], table[:, 1:].astype(float), rtol=1e-6)


def test_a_real_binary_file():
    path = real_data("embeddings/euclidean_vectors.bin")
    found = load_word_vectors(str(path), ["the", "people", "absentword"])
    assert found.keys() == {"the", "people"}
    assert found["the"].tobytes() == path.read_bytes()[len(b"2747 10\nthe ") :][:40]
