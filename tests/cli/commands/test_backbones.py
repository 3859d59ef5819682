from pathlib import Path


def test_the_list_has_every_way_to_name_a_network(framesift):
    status, output, _ = framesift("backbones")
    (siglip,) = (line.split() for line in output.splitlines() if line.startswith("hf:google"))
    assert (status, siglip[1:4]) == (0, ["1×224×224", "768", "siglip"])
    assert all(form in output for form in ("resnet101", "hf:FOLDER", "timm:NAME", "torchvision:NAME", "FILE.py"))


def test_a_file_is_described(framesift, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    Path("net.py").write_text(
        "import torch, framesift.models as m\nm.register_backbone('net', torch.nn.Conv2d(3, 5, 8), size=32)"
    )
    status, output, _ = framesift("backbones", "net.py")
    assert (status, output.splitlines()[1].split()[:3]) == (0, ["net.py", "1×32×32", "4×4×5"])
    assert framesift("backbones", "lost.py")[0] == 1
