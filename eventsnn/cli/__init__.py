"""The ``eventsnn`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from eventsnn import __version__
from eventsnn.cli import comparing, models, mpi, process, scenarios, sweep
from eventsnn.cli.common import finish, say, tell
from eventsnn.errors import Error

app = typer.Typer(
    help="Train a spiking network, prove that it is simulated right, and export it. Try: eventsnn run digits",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        finish({}, f"eventsnn {__version__}", as_json=False)


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


for command in (
    scenarios.run,
    scenarios.train,
    sweep.sweep,
    scenarios.init,
    scenarios.report,
    models.simulate,
    models.validate,
    comparing.compare,
    models.robustness,
    models.quantize,
    models.export,
    models.inspect,
):
    app.command()(command)
app.command("list")(scenarios.list_scenarios)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit as the command does, or with 2 and one message if its job could not be done."""
    if arguments is None:
        arguments = sys.argv[1:]
        process.take_over()
    try:
        if list(arguments[:1]) == ["simulate"]:
            mpi.launched()  # before a wrong command line is reported by every process
        app(list(arguments), prog_name="eventsnn")
    except SystemExit as ended:
        if ended.code != 2:
            raise
        message = "The command line is wrong. Standard error says how."
    except (Error, OSError, MemoryError) as error:
        message = " ".join([_explained(error), *getattr(error, "__notes__", ())])
        tell(f"Error: {message}")
    if "--json" in arguments:
        with suppress(OSError):
            say(json.dumps({"error": message}))
    sys.exit(2)


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. {error} Use fewer neurons, steps or samples."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
    return str(error)
