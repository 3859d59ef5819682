"""A video is rejected only for its own bytes."""

import http.server
import json
import shutil
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tenacity

from framesift.pipeline import extract, sample_video
from framesift.pipeline.decoding import pool
from framesift.pipeline.inputs.finding.search import find_videos
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.preview import read_picked
from framesift.schemas import FramesiftError, Sampler, open_store
from framesift.schemas.io import files, retries
from framesift.schemas.io.scratch import scratch_folder
from tests import faults
from tests.pipeline.conftest import assert_same
from tests.servers import serving
from tests.videos import footage, write_video

CAPPED = """
import json, resource, sys, psutil
from framesift.pipeline.inputs.footage import Footage
from framesift.pipeline.decoding.reading import Need, read_video
from framesift.schemas import Sampler

def outcome():
    try:
        points = read_video(Footage(sys.argv[1]), Sampler(), {"a": Need((0,), 32)}, budget=0).points
        return points.frames - points.patched_frames
    except Exception as error:
        return type(error).__name__

outcomes = []
for megabytes in [*range(4, 100, 6), 1000]:
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 2**20, -1))
    outcomes.append(outcome())
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(json.dumps(outcomes))
"""


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(tenacity.wait_exponential_jitter, "__call__", lambda self, state: 0)


@pytest.fixture
def web(videos):
    """Serves `videos`. `web.fault(method)` may give a status, or "cut" or "stall" for the body."""

    class Web(http.server.BaseHTTPRequestHandler):
        fault, done = staticmethod(lambda method: None), threading.Event()

        def do_GET(self):
            data, fault = (videos / self.path[1:]).read_bytes(), Web.fault(self.command)
            self.send_response_only(fault if isinstance(fault, int) else 200)
            if fault != "cut":
                self.send_header("Content-Length", len(data))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data[: len(data) // 188 // 2 * 188] if fault in ("cut", "stall") else data)
                self.done.wait(30 if fault == "stall" else 0)

        do_HEAD = do_GET

    with serving(Web) as address:
        Web.url = f"http://{address}"
        yield Web
        Web.done.set()


def test_our_own_faults_leave_a_video_pending(videos, store, expected, monkeypatch):
    monkeypatch.setattr(pool, "COMMAND", faults.COMMAND)
    names = [f"{name}.mp4" for name in ("blip", "bug", "handles", "quits", "stopped")]
    for name in names:
        shutil.copy(videos / "v00.mp4", videos / name)
    monkeypatch.setattr(retries, "LASTING_ERRORS", (OSError,))  # each try would start a decoder
    with pytest.raises(FramesiftError, match=r"(?s)4 of the videos.*bug.mp4: .*TypeError.*Too many open files"):
        extract(videos, store)
    assert open_store(store).info()["rejected"] == []
    monkeypatch.undo()
    assert extract(videos, store).extracted == 4
    assert_same(store, expected | dict.fromkeys(names, expected["v00.mp4"]))


def test_a_blemish_that_is_gone_at_a_second_read_is_not_recorded(videos, monkeypatch):
    whole, read = (videos / "v00.mp4").read_bytes(), pool.Decoder.read
    versions, counts = [whole[:1500] + bytes(200) + whole[1700:], whole], []

    def read_next_version(decoder, arguments):
        (videos / "v00.mp4").write_bytes(versions.pop(0))
        counts.append((reading := read(decoder, arguments)).points.patched_frames)
        return reading

    monkeypatch.setattr(pool.Decoder, "read", read_next_version)
    reading, _ = read_picked(Footage(str(videos / "v00.mp4")), Sampler())
    assert counts[0] > 0 and reading.points.patched_frames == 0


def test_decoders_work_under_a_default_socket_timeout(videos, request):
    request.addfinalizer(lambda: socket.setdefaulttimeout(None))
    socket.setdefaulttimeout(0.001)
    assert sample_video(videos / "v00.mp4").frames == 24


def test_a_lack_of_address_space_never_passes_for_damage_or_drops_frames(tmp_path):
    path = write_video(tmp_path / "4k.mp4", [np.full((2160, 3840, 3), grey, np.uint8) for grey in (0, 90, 180)], gop=2)
    done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True, check=True)
    assert set(json.loads(done.stdout)) - {"OSError"} == {3, "MemoryError"}


def test_a_body_that_ends_early_or_stalls_leaves_a_video_pending(web, videos, store, monkeypatch):
    monkeypatch.setattr(files, "STALL_SECONDS", 0.5)
    write_video(videos / "a.ts", footage(7))
    shutil.copy(videos / "v00.mp4", videos / "b.mp4")
    urls = [f"{web.url}/a.ts", f"{web.url}/b.mp4"]
    for fault, message in (("cut", "ended after"), ("stall", "stopped answering")):
        web.fault = lambda method, fault=fault: fault if method == "GET" else None
        with pytest.raises(FramesiftError, match=f"(?s)2 of the videos.*{message}"):
            extract(urls, store)
        assert open_store(store).info()["rejected"] == []
    monkeypatch.setattr(files, "STALL_SECONDS", 30)
    web.fault = lambda method: None
    assert extract(urls, store).extracted == 2
    assert open_store(store).record("a.ts").frames == 24


def test_a_list_that_ends_early_is_not_taken_for_a_shorter_one(web, videos):
    (videos / "list.txt").write_text("".join(f"{videos}/v00.mp4".ljust(187) + "\n" for _ in range(4)))
    web.fault = lambda method: "cut" if method == "GET" else None
    with pytest.raises((FramesiftError, OSError), match="ended after"):
        find_videos([f"{web.url}/list.txt"])


def test_a_server_in_trouble_is_tried_again_and_never_taken_for_a_missing_file(web, tiny, tmp_path):
    errors = [503] * 4
    web.fault = lambda method: errors.pop() if errors else None
    assert extract(f"{web.url}/v00.mp4", tmp_path / "old", recipe=tiny).extracted == 1
    for status in (503, 403):
        web.fault = lambda method, status=status: status
        with pytest.raises(OSError, match=f"status {status}"):
            extract(None, tmp_path / "new", regenerate_from=tmp_path / "old", skip_missing=True)
    web.fault = lambda method: 404
    with pytest.raises(FramesiftError, match="does not exist"):
        find_videos([f"{web.url}/v00.mp4"])


def test_a_server_that_gives_no_version_is_not_trusted_by_size(web, videos, store):
    pictures = [footage(seed, 2) for seed in (1, 2)]
    for number in (0, 0, 1):
        write_video(videos / "same-size.y4m", pictures[number], "rawvideo")
        is_new = "same-size" not in open_store(store) or number == 1
        assert extract(f"{web.url}/same-size.y4m", store).extracted == is_new


def test_a_killed_process_leaves_its_downloads_only_until_the_next(tmp_path):
    script = "import sys; from framesift.schemas.io.scratch import *\n"
    script += "with scratch_folder(sys.argv[1]) as f: (f / 'a').touch(); input()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE) as other:
        while not list(tmp_path.glob("*/a")):
            assert other.poll() is None
            time.sleep(0.01)
        with scratch_folder(tmp_path):
            assert list(tmp_path.glob("*/a"))
        other.kill()
    with scratch_folder(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []
