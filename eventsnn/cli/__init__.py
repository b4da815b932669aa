"""The ``eventsnn`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import io
import json
import signal
import sys
from collections.abc import Sequence

import typer

from eventsnn.cli import comparing, models, report, robustness, scenarios, sweep
from eventsnn.errors import Error

app = typer.Typer(
    help="Train a spiking network, prove that it is simulated right, and export it. Try: eventsnn run digits",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    scenarios.run,
    scenarios.train,
    sweep.sweep,
    scenarios.init,
    report.report,
    models.simulate,
    models.validate,
    comparing.compare,
    robustness.robustness,
    models.quantize,
    models.export,
    models.inspect,
):
    app.command()(command)
app.command("list")(scenarios.list_scenarios)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0, with 1 if a check failed, or with 2 and one message if the job could not be done."""
    if arguments is None:
        arguments = sys.argv[1:]
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A class's name may have letters that the terminal lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        # Being terminated then unwinds as Ctrl-C does, and leaves no scratch files.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(list(arguments), prog_name="eventsnn")
    except (Error, OSError, MemoryError) as error:
        message = str(error)
        if isinstance(error, MemoryError):
            message = f"Out of memory. {message} Use fewer neurons, steps or samples."
        print(f"Error: {message}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        sys.exit(2)
