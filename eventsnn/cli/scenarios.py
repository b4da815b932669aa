"""The commands that take a scenario."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from eventsnn.cli.common import AsJson, Threads, finish


def _command(name: str, description: str) -> Callable[..., None]:
    def command(
        scenario: Annotated[
            str,
            typer.Argument(
                metavar="SCENARIO", help="A built-in scenario (such as digits), a TOML file, or a data file."
            ),
        ],
        output: Annotated[Path, typer.Option("--output", "-o", help="The result's folder.")] = Path("out"),
        data: Annotated[
            Path | None, typer.Option(help="Where the scenario's data lies, or other data in its place.")
        ] = None,
        changes: Annotated[
            list[str] | None,
            typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.epochs=3."),
        ] = None,
        threads: Threads = None,
        as_json: AsJson = False,
    ) -> None:
        from eventsnn.report.text import verdict
        from eventsnn.scenario import load_scenario, run
        from eventsnn.scenario.loading import parse_change

        result = run(
            load_scenario(scenario, dict(map(parse_change, changes or ())), data=data),
            output,
            train_only=name == "train",
            threads=threads,
            announce=lambda news: typer.echo(news, err=True),
        )
        ending = f"Saved {result.folder / 'model.esnn'}."
        if name == "run":
            outcome = "Done" if result.passed else "A check FAILED"
            ending = f"{outcome}. See {result.folder / 'report.html'}."
        ending = "\n".join([*result.summary["problems"], ending])
        facts = result.summary | {"folder": str(result.folder)}
        finish(facts, f"\n{verdict(result.summary)}\n\n{ending}", as_json, result.passed)

    command.__name__, command.__doc__ = name, description
    return command


run = _command("run", "Train, validate, quantise, export, verify and report.")
train = _command("train", "Train a scenario's network and save it.")
