"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import atexit
import gc
import logging
import signal
import sys

import typer

from framesift.cli import exchange, qa, stores, videos
from framesift.cli.console import messages, printable
from framesift.cli.demo import demo
from framesift.cli.report.command import report
from framesift.schemas.errors import FramesiftError, UsageError

app = typer.Typer(
    help="Turn a video collection into a feature store, and train video question answering on it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)
app.add_typer(videos.app)
app.add_typer(stores.app)
app.add_typer(qa.app)
app.add_typer(exchange.app)
app.command()(report)
app.command()(demo)


def main() -> None:
    # Torch and Beam import a million objects that never die. Searching them for garbage costs over a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's notice is as good as Ctrl-C
    try:
        app()
    except Exception as error:
        from framesift.schemas.storage import explain, is_storage_error

        if not isinstance(error, FramesiftError | MemoryError) and not is_storage_error(error):
            raise
        messages.print(f"Error: {printable(explain(error))}", style="red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
