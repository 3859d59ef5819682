"""Beam's options, and running a planned job on the runner that they name."""

import argparse
import difflib
import logging
from collections.abc import Sequence
from itertools import islice

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, StandardOptions

from framesift.pipeline.jobs import Job
from framesift.pipeline.transforms import RunJobs
from framesift.schemas.errors import UsageError

LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
LOCAL_NAMES = ("", "direct", "directrunner", "fnapi", "fnapirunner")


def split_beam_arguments(arguments: Sequence[str], own_flags: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Beam's options, and the plain words among them. Beam would ignore a mistyped flag; this refuses it."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in {str(group): group for group in PipelineOptions.__subclasses__()}.values():
        group._add_argparse_args(parser)
    actions = parser._option_string_actions
    options: list[str] = []
    plain: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, has_value, _ = word.partition("=")
        if not word.startswith("-"):
            plain.append(word)
        elif flag in actions:
            options += [word] if has_value or actions[flag].nargs == 0 else [word, *islice(words, 1)]
        else:
            close = difflib.get_close_matches(flag, [*own_flags, *actions], 1)
            raise UsageError(f"No such option: {flag}." + (f" Did you mean {close[0]}?" if close else ""))
    try:
        parser.parse_args(options)
    except argparse.ArgumentError as error:
        raise UsageError(f"Bad Beam option: {error}") from error
    return options, plain


def pipeline_options(arguments: Sequence[str]) -> PipelineOptions:
    flags, stray = split_beam_arguments(arguments)
    if stray:
        raise UsageError(f"{stray[0]!r} is not a Beam option.")
    options = PipelineOptions(flags)
    standard = options.view_as(StandardOptions)
    if (standard.runner or "").lower() in LOCAL_NAMES:
        standard.runner = LOCAL_RUNNER  # DirectRunner would first try to download Prism
    setup = options.view_as(SetupOptions)
    setup.save_main_session = bool(setup.save_main_session)  # workers need nothing from the user's script
    try:
        beam.runners.create_runner(standard.runner)
    except (ValueError, ImportError) as error:
        raise UsageError(f"Can't use the runner {standard.runner}: {error}") from error
    return options


def is_local(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == LOCAL_RUNNER


def build_pipeline(job: Job, options: PipelineOptions) -> beam.Pipeline:
    pipeline = beam.Pipeline(options=options)
    pipeline | "Job" >> beam.Create([job]) | RunJobs()
    return pipeline


def run_job(job: Job, options: PipelineOptions) -> None:
    # Beam logs each error with a traceback before raising it, and adds its step's name to the message.
    chatter = logging.getLogger("apache_beam.runners.common")
    chatter.addFilter(silence := lambda record: False)
    try:
        build_pipeline(job, options).run().wait_until_finish()
    except BaseException as error:
        raise _original(error) from None
    finally:
        chatter.removeFilter(silence)


def _original(error: BaseException) -> BaseException:
    while error.__context__ and "[while running " in str(error):
        error = error.__context__
    return error
