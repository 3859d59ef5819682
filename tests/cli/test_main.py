"""What all commands share: help, interruption, and that a flag given twice is used twice or refused."""

import signal
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from framesift.cli.main import app
from framesift.pipeline.beam.options import parse_options
from framesift.schemas import UsageError


def flags_of(command, names=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags_of(inner, (*names, name))
    if names:
        yield from ((names, flag) for flag in command.params if flag.param_type_name == "option")


def test_the_version_and_each_commands_short_help(framesift):
    assert framesift("--version")[:2] == (0, version("framesift") + "\n")
    for names in {names for names, _ in flags_of(typer.main.get_command(app))}:
        status, out, _ = framesift(*names, "-h")
        assert (status, out) == (0, framesift(*names, "--help")[1]) and f" {' '.join(names)} " in out
        usage = out.partition("\n\n")[0]
        assert not any(doubled in usage for doubled in ("{", "[[", "......", "None"))
    assert "search STORE [TEXT] [OPTIONS]" in framesift("search", "-h")[1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_says_how_to_go_on(framesift, monkeypatch, stop):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored
    monkeypatch.setattr("framesift.schemas.open_store", lambda store: signal.raise_signal(stop))
    status, _, err = framesift("info", "store")
    assert status == 130 and "run the same command" in err


def test_every_flag_of_every_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [(names, flag) for names, flag in flags_of(typer.main.get_command(app)) if not flag.multiple]
    assert {("extract",), ("questions", "import"), ("train",)} <= {names for names, _ in flags}
    command = typer.main.get_command(app)
    for names, flag in flags:
        first, other = flag.opts[0], (flag.opts + flag.secondary_opts)[-1]
        twice = [first, other] if flag.is_flag else [first, "1", f"{other}=2"]
        with pytest.raises(UsageError, match=f"{first}.* is given 2 times"):
            command.main([*names, "a", *twice, "b"], standalone_mode=False)


def test_a_list_and_a_value_that_looks_like_a_flag_pass(tmp_path):
    for words in (
        ["ask", tmp_path, "v", "q", "--choices=a", "--choices=b"],
        ["export", tmp_path, "o", "--name", "--name"],
    ):
        error = CliRunner().invoke(app, list(map(str, words))).exception
        assert not isinstance(error, SystemExit) and "Give it once" not in str(error)


@pytest.mark.parametrize(
    "flags",
    [
        ["--direct_num_workers", "1", "--direct_num_workers=2"],
        ["--machine_type=a", "--worker_machine_type=b"],
        ["--use_public_ips", "--no_use_public_ips"],
        ["--dry_run=True", "--dry_run=False"],
    ],
)
def test_two_values_for_one_of_beams_options(flags):
    with pytest.raises(UsageError, match="given twice"):
        parse_options(flags)


def test_beams_lists_add_up_and_the_same_value_may_be_repeated():
    flags = ["--experiments=a", "--experiment", "b", "--job_name=j", "--job_name", "j"]
    options = parse_options(flags).get_all_options()
    assert (options["experiments"], options["job_name"]) == (["a", "b"], "j")
