"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import atexit
import gc
import logging
import signal
import sys
from collections import Counter
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from framesift.cli.commands import compare, exchange, extract, qa, report, sample, search, stores, weights
from framesift.cli.console import messages
from framesift.cli.demo.command import demo
from framesift.schemas.errors import UsageError, WrongPlaceError
from framesift.schemas.io import printable

INTERRUPTED = 130


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer would add braces, brackets and dots to those that the metavars have."""
        return [*(str(each.metavar) for each in self.params if each.param_type_name == "argument"), "[OPTIONS]"]


class _Commands(TyperGroup):
    """Refuses a flag that is given twice. Click would keep its last value, and drop the others without a word."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        resolved: Any = super().resolve_command(ctx, args)
        name, command, words = resolved
        # Any other mistake is left for the real parsing to name.
        context = command.context_class(command, ctx, name, resilient_parsing=True, **command.context_settings)
        _, _, given = command.make_parser(context).parse_args(list(words))
        for flag, count in Counter(given).items():
            if count > 1 and not flag.multiple:
                names = " or ".join(flag.opts + flag.secondary_opts)
                raise UsageError(f"{names} is given {count} times. Give it once.")
        return resolved


app = typer.Typer(
    cls=_Commands,
    help="Turn a video collection into a feature store, and train video question answering on it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)
app.add_typer(extract.app)
app.add_typer(others := typer.Typer())  # commands of the app's own would be listed before `extract`
for function in (
    weights.backbones, weights.weights, sample.sample, stores.info, stores.ls, stores.verify, stores.copy,
    stores.remove, search.search, search.duplicates,
    qa.train, qa.evaluate, qa.predict, qa.ask, compare.compare, exchange.export, exchange.import_, report.report, demo,
):  # fmt: skip
    others.command(function.__name__.rstrip("_"))(function)
questions = typer.Typer(cls=_Commands, help="Work with question tables.", no_args_is_help=True)
questions.command("import")(qa.import_)
app.add_typer(questions, name="questions")
for command in (*extract.app.registered_commands, *others.registered_commands, *questions.registered_commands):
    command.short_help = str(command.callback.__doc__).partition(".")[0] + "."  # which the list wraps, and doesn't cut
    command.cls = _Command


@app.callback(invoke_without_command=True)
def _options(wants_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if wants_version:
        print(version("framesift"))
        raise typer.Exit


def main() -> None:
    # Torch and Beam import a million objects that never die. Searching them for garbage costs over a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # This handler looks up standard error each time, so a warning goes above a progress bar and not through it.
    logging.basicConfig(format="%(message)s", handlers=[logging.lastResort or logging.StreamHandler()])
    # Beam warns about BigQuery, which we don't use, whenever it is imported without its cloud extra.
    logging.getLogger().addFilter(lambda record: not str(record.msg).startswith("apitools not found"))
    logging.getLogger("huggingface_hub").propagate = False  # it prints its messages itself
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's notice is as good as Ctrl-C
    try:
        app()
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            messages.print("Stopped. What was finished is kept; run the same command to go on.")
        raise
    except Exception as error:
        from framesift.schemas.io import explain, is_expected

        if not is_expected(error):
            raise
        messages.print(f"Error: {printable(explain(error))}", style="red")
        if isinstance(error, WrongPlaceError):
            messages.print(f"Usage: {_usage(sys.argv[1:])}")
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _usage(words: list[str]) -> str:
    """The command that the words name, with its arguments in order."""
    command: Any = typer.main.get_command(app)
    names = ["framesift"]
    for word in words:
        if word in getattr(command, "commands", ()):
            command, names = command.commands[word], [*names, word]
    return " ".join([*names, *command.collect_usage_pieces(command.context_class(command))])
