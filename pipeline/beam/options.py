"""Beam's command-line options, checked. Beam itself would ignore a mistyped one, and the first of a repeated one."""

import argparse
import difflib
import os
from collections.abc import Sequence
from importlib import import_module
from itertools import islice

from apache_beam import Pipeline
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, StandardOptions, TestOptions
from apache_beam.runners import PipelineRunner, create_runner

from framesift.schemas import FramesiftError, UsageError

DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"


def parse_options(arguments: Sequence[str]) -> PipelineOptions:
    flags, stray = split_beam_arguments(arguments)
    if stray:
        raise UsageError(f"{stray[0]!r} is not a Beam option.")
    options = PipelineOptions(flags)
    setup, test = options.view_as(SetupOptions), options.view_as(TestOptions)
    setup.save_main_session = bool(setup.save_main_session)  # workers need nothing from the user's script
    test.dry_run = str(test.dry_run).lower() not in ("false", "0", "no", "")  # to Beam, any word is a yes
    return options


def new_pipeline(options: PipelineOptions, runner: PipelineRunner | None = None) -> Pipeline:
    try:
        pipeline = Pipeline(runner, options)
    except ValueError as error:
        raise UsageError(str(error)) from error
    os.rmdir(pipeline.local_tempdir)  # only other languages' transforms use it, and a kill would leave it for ever
    return pipeline


def set_runner(options: PipelineOptions, name: str) -> None:
    options.view_as(StandardOptions).runner = name
    try:
        create_runner(name)
        if "dataflow" in name.lower():
            from apache_beam.runners.dataflow.internal import apiclient  # noqa: F401
    except ImportError as error:
        raise FramesiftError(f"{name} needs another package: install framesift[gcp]") from error
    except ValueError as error:
        raise UsageError(f"Can't use the runner {name}: {error}") from error


def load_dask_runner() -> None:
    """Beam knows that runner's options only once it has been imported."""
    try:
        for module in ("distributed", "dask.bag", DASK_RUNNER.rpartition(".")[0]):
            import_module(module)
    except ImportError as error:
        raise FramesiftError("DaskRunner needs another package: install framesift[dask]") from error


def split_beam_arguments(arguments: Sequence[str], own_flags: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Beam's options, and the plain words among them."""
    if any(word.startswith("--dask") for word in arguments):
        load_dask_runner()
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in {str(group): group for group in PipelineOptions.__subclasses__()}.values():
        group._add_argparse_args(parser)
    actions = parser._option_string_actions
    given: list[list[str]] = []
    plain: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, has_value, _ = word.partition("=")
        if not word.startswith("-"):
            plain.append(word)
        elif flag in actions:
            given.append([word] if has_value or actions[flag].nargs == 0 else [word, *islice(words, 1)])
        else:
            close = difflib.get_close_matches(flag, [*own_flags, *actions], 1)
            raise UsageError(f"No such option: {flag}." + (f" Did you mean {close[0]}?" if close else ""))
    try:
        _refuse_repeats(parser, given)
    except argparse.ArgumentError as error:
        raise UsageError(f"Bad Beam option: {error}") from error
    return [word for option in given for word in option], plain


def _refuse_repeats(parser: argparse.ArgumentParser, given: list[list[str]]) -> None:
    """Lists add up. The same value twice loses nothing, and a template's launcher may repeat what the user gave."""
    values: dict[str, object] = {}
    for option in given:
        flag = option[0].partition("=")[0]
        action = parser._option_string_actions[flag]
        value = getattr(parser.parse_args(option), action.dest)
        is_single = isinstance(action, argparse._StoreAction | argparse._StoreConstAction)
        if is_single and values.setdefault(action.dest, value) != value:
            raise UsageError(f"{flag} is given twice, perhaps under two names, with different values. Give it once.")
