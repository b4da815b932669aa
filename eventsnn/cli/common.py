"""The options and the ending that commands share."""

import os
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str, typer.Option(help="Where to train and simulate: cpu, or cuda for an NVIDIA GPU.")]
Dt = Annotated[float | None, typer.Option(help="For a NIR graph: the length of a step, in ms.")]
Method = Annotated[str | None, typer.Option(help="For a NIR graph: exact or euler.")]
Reset = Annotated[str | None, typer.Option(help="For a NIR graph: value, subtract or none.")]
Threads = Annotated[int | None, typer.Option(min=1, help="How many cores to use. By default all.")]


def say(text: str, err: bool = False) -> None:
    """Print a line. A reader that has left, as ``head`` does, changes neither the job nor its exit status."""
    try:
        typer.echo(text, err=err)
    except OSError as error:
        # Otherwise Python would try the line again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
        if not err and not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, "standard output") from error


def tell(news: str) -> None:
    say(news, err=True)


def finish(facts: Mapping[str, Any], text: str, as_json: bool, passed: bool = True) -> None:
    """Print the result, and exit with 1 if a check failed."""
    if as_json:
        from eventsnn.report.text import to_json

        text = to_json(facts)
    say(text)
    raise typer.Exit(0 if passed else 1)
