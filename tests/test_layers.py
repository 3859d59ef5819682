"""Imports point one way, among the layers and inside each, and the lower layers do without the heavy libraries."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import takewhile
from operator import eq
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = [path for layer in ("schemas", "models", "pipeline", "cli") for path in (ROOT / layer).rglob("*.py")]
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


def imported_modules(path):
    """As paths below the root, with no suffix."""
    for name in imports(path):
        parts = name.split(".")[1:] if name.startswith("framesift.") else []
        while parts and not (ROOT.joinpath(*parts).is_dir() or ROOT.joinpath(*parts).with_suffix(".py").exists()):
            parts.pop()
        if len(parts) > 1:  # a layer's own list of public names is not a room in it
            yield tuple(parts)


def test_imports_point_one_way_among_the_entries_of_every_folder():
    needs = defaultdict(set)
    for path in SOURCE:
        importer = path.relative_to(ROOT).with_suffix("").parts
        for imported in imported_modules(path):
            depth = len(list(takewhile(bool, map(eq, importer, imported)))) + 1
            if depth <= min(len(importer), len(imported)):
                needs[importer[:depth]].add(imported[:depth])
    assert ("pipeline", "plan") in needs["pipeline", "worker"]
    TopologicalSorter(needs).prepare()  # raises, and names the cycle


def test_a_folder_can_be_seen_at_a_glance_and_has_its_tests():
    for folder in {path.parent for path in SOURCE}:
        entries = [*folder.glob("[a-z]*.py"), *folder.glob("*/__init__.py")]
        assert len(entries) <= 12, folder
    tested = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/*/**/test_*.py")}
    assert tested <= {path.parent.relative_to(ROOT) for path in SOURCE}


def test_tests_and_benchmarks_do_not_import_each_other_both_ways():
    assert [
        name for path in ROOT.glob("tests/**/*.py") for name in imports(path) if name.startswith("benchmarks")
    ] == []


@pytest.mark.parametrize(
    "code",
    [
        "import framesift.pipeline.decoding.process",
        "from framesift.cli.main import app; app(['info', 'tests/fixtures/store-v1.zarr'], standalone_mode=False)",
        "from framesift.cli.main import app; app(['info', 'tests/models/qa/data/run_0_2_0'], standalone_mode=False)",
    ],
)
def test_decoders_and_info_load_nothing_heavy(code):
    check = "import sys; assert not {'torch', 'apache_beam', 'zarr', 'pandas', 'matplotlib'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{code}\n{check}"], check=True, cwd=ROOT)
