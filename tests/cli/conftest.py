import sys

import pytest

from framesift.cli.main import main


@pytest.fixture
def framesift(monkeypatch, capsys, tmp_path):
    """Runs the program, and returns its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["framesift", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
