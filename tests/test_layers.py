"""Imports point one way, cli → pipeline → models → schemas, and the lower layers do without the heavy libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FORBIDDEN = {
    "schemas": ("framesift.models", "framesift.pipeline", "framesift.cli", "apache_beam", "torch", "timm"),
    "models": ("framesift.pipeline", "framesift.cli", "apache_beam"),
    "pipeline": ("framesift.cli",),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test can't follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_imports_point_one_way(layer):
    files = list((ROOT / layer).rglob("*.py"))
    assert files
    assert [(path.name, name) for path in files for name in imports(path) if name.startswith(FORBIDDEN[layer])] == []


@pytest.mark.parametrize(
    "code",
    [
        "import framesift.pipeline.decoding.process",
        "from framesift.cli.main import app; app(['info', 'tests/fixtures/store-v1.zarr'], standalone_mode=False)",
    ],
)
def test_decoders_and_info_load_nothing_heavy(code):
    check = "import sys; assert not {'torch', 'apache_beam', 'zarr', 'pandas', 'matplotlib'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{code}\n{check}"], check=True, cwd=ROOT)
