import json
import re

import pytest

from tests.videos import write_collection


def test_extract_info_and_verify(framesift, tiny, tmp_path):
    write_collection(tmp_path / "videos", 2)
    for name in ("[red]bad\x1b.mp4", "v00.srt", "._v00.mp4"):
        (tmp_path / "videos" / name).touch()
    status, out, err = framesift("extract", "videos", "--job_name", "mine", "store", "--recipe", tiny)
    assert status == 3 and out.startswith("2 extracted, 0 already stored, 1 rejected")
    assert "Rejected [red]bad\\x1b.mp4: the file is empty" in err and "skipped 2" in err and "networks" in err

    facts = json.loads(framesift("info", "store", "--json")[1])
    assert (facts["videos"], facts["pending"], facts["rejected"][0]["id"]) == (2, 0, "[red]bad\x1b.mp4")
    assert facts["bytes"] == sum(path.stat().st_size for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert "4×2×2×512, resnet18, random weights" in framesift("info", "store")[1]

    assert framesift("extract", "videos/v0*", "store")[0] == 0
    assert framesift("extract", "--from", "store", "new", "--appearance", "none")[0] == 3
    assert framesift("verify", "store")[0] == 0
    (tmp_path / "store/motion/c/0/0/0").unlink()
    status, out, _ = framesift("verify", "store")
    assert status == 1 and "v01.mp4: motion/c/0/0/0 is missing" in out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("extract videos", 2, "VIDEOS... STORE"),
        ("extract videos store --recipie quick", 2, "Did you mean --recipe?"),
        ("extract --from a a", 2, "new one"),
        ("extract nowhere store", 1, "nowhere does not exist"),
        ("extract empty store", 1, "Found no videos"),
        ("extract videos store --recipe quick --device cuda:99", 1, "cuda:99 was asked for"),
        ("extract videos store --appearance none --motion-weights gone.pth", 1, "--recipe quick"),
        ("extract videos store --appearance none --motion-weights videos/v00.mp4", 1, "not a file of weights"),
        ("info videos", 1, "not a framesift store.\nUsage: framesift info STORE"),
        ("evaluate videos store", 1, "Usage: framesift evaluate RUN_DIR STORE [QUESTIONS]"),
        ("extract videos store --skip-missing", 2, "is for --from"),
        ("info store", 1, "no store at"),
        ("sample nowhere.mp4", 1, "does not exist"),
        ("sample videos", 1, "is a folder"),
        ("sample videos/v00.mp4 --plot a.xyz", 2, ".png"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(framesift, tmp_path, arguments, status, message):
    write_collection(tmp_path / "videos", 1)
    (tmp_path / "empty").mkdir()
    result = framesift(*arguments.split())
    assert result[:2] == (status, "") and message in result[2]
    assert not (tmp_path / "store").exists()


def test_regenerating_can_do_without_a_deleted_video(framesift, tiny, tmp_path):
    gone, _ = write_collection(tmp_path / "videos", 2)
    framesift("extract", "videos", "store", "--recipe", tiny)
    gone.unlink()
    status, _, err = framesift("extract", "--from", "store", "new", "--grid", "1")
    assert status == 1 and "1 stored and 0 rejected" in err and "add --skip-missing" in err
    assert framesift("extract", "--from", "store", "new", "--skip-missing")[0] == 0
    facts = json.loads(framesift("info", "new", "--json")[1])
    assert (facts["videos"], facts["pending"]) == (1, 0)


def test_a_dry_run(framesift, tiny, tmp_path):
    write_collection(tmp_path / "videos", 1)
    status, out, _ = framesift("extract", "videos", "store", "--dry-run", "--recipe", tiny, "--motion", "none")
    assert status == 0 and not (tmp_path / "store").exists()
    assert re.fullmatch(r"1 to extract, 0 already.*\n.* about [\d.]+ kB, in about [\d.]+ s on this machine\n", out)
