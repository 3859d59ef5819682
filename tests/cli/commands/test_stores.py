import json
import os
import pty
import subprocess
import sys

import pytest

from framesift.schemas import open_store
from tests.stores import new_writer, random_streams, rejected, start_job, write_store

ODD = "tab\tand\nline.mp4"


@pytest.fixture
def store(tmp_path):
    path = write_store(tmp_path / "store", {name: random_streams(0) for name in ("a.mp4", "b.mp4", ODD)})
    job, (task,) = start_job(writer := new_writer(path), ["b.mp4", "bad.mp4", "waiting.mp4"])
    writer.commit(job, task, [rejected("b.mp4", "gone bad"), rejected("bad.mp4")])
    return path


def test_ls_has_one_entry_for_each_id(framesift, store):
    entries = json.loads(framesift("ls", store, "--json")[1])
    assert [entry["status"] for entry in entries] == ["stored", "stored", "rejected", "stored", "pending"]
    first = {"id": "a.mp4", "status": "stored", "frames": 8, "duration": 1.0, "source": "/videos/a.mp4", "reason": None}
    assert entries[0] == first and entries[3]["id"] == ODD
    lines = [line.split("\t") for line in framesift("ls", store)[1].splitlines()]
    assert lines[0] == ["a.mp4", "stored", "8", "1.000", "/videos/a.mp4"] and list(map(len, lines)) == [5] * 5
    assert framesift("ls", store, "--status", "removed", "--json")[:2] == (0, "[]\n")


def test_remove_says_what_it_will_do_and_asks_no_script(framesift, store):
    assert framesift("remove", store, "a", "--dry-run")[:2] == (0, "1 to remove, 0 already removed\n")
    assert framesift("remove", store, "a", "nothing")[0] == 1 and "a" in open_store(store)
    status, output, messages = framesift("remove", store, "a")
    assert (status, output) == (0, "1 removed, 0 already removed\n") and "a.mp4" in messages and "undone" in messages
    assert framesift("remove", store, "a")[:2] == (0, "0 removed, 1 already removed\n")
    assert "2 stored, 2 rejected, 1 pending, 1 removed" in framesift("copy", store, "new")[1]
    assert framesift("copy", store)[0] == 2


def test_remove_asks_at_a_terminal_a_closed_pipe_is_no_error_and_none_of_them_loads_torch(store, tmp_path):
    script = """if True:
        import sys
        from framesift.cli.main import main
        assert "fsspec" not in sys.modules  # `--help` does without
        statuses = []
        for words in ("ls store", "remove store a", "remove store b", "copy store new"):
            sys.argv[1:] = words.split()
            try:
                main()
            except SystemExit as stop:
                statuses.append(stop.code)
        assert statuses == [0, 1, 0, 0] and not {"torch", "apache_beam"} & sys.modules.keys()
    """
    (keyboard, terminal), (closed, pipe) = pty.openpty(), os.pipe()
    os.close(closed)
    os.write(keyboard, b"\ny\n")
    done = subprocess.run([sys.executable, "-c", script], stdin=terminal, stdout=pipe, stderr=terminal, cwd=tmp_path)
    for descriptor in (keyboard, terminal, pipe):
        os.close(descriptor)
    assert done.returncode == 0 and list(open_store(tmp_path / "new")) == ["a.mp4", ODD]
