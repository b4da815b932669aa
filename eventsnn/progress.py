"""Progress bars and notices, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[..., None]

notices = logging.getLogger("eventsnn")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A progress bar replaces sys.stderr while it shows, to keep what is printed above itself.
        print(record.getMessage(), file=sys.stderr)


def print_notices() -> None:
    """Print what eventsnn logs, such as that it is compiling. The command does; a program sets up its own log."""
    notices.addHandler(_Printer())
    notices.setLevel(logging.INFO)


@contextmanager
def progress_bar(title: str, total: float | None, show: bool | None = None) -> Iterator[Advance]:
    """Yield ``advance(amount, note="")``. With ``show=None`` the bar shows in a terminal or a notebook."""
    if show is False:
        yield lambda amount, note="": None
        return

    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        disable=not (show or console.is_terminal or console.is_jupyter),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda amount, note="": bar.update(task, advance=amount, note=note)
